"""From the runs' scores to the tables and plots of benchmarks/accuracy.md."""

import re
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from experiments import (
    ABLATIONS,
    DATASETS,
    ENTITIES,
    FEW_NEGATIVES,
    PAPER_MODELS,
    RATIOS,
    TREATMENTS,
    Run,
    sampled,
    seeded,
    treated,
)
from held_out import COLUMNS, MISSING_SHARES, HeldOut
from peers import SEARCHES

# The paper's Table 2, on ML-100k and on its ZhiHu set, and its Table 4.
TABLE_2 = {
    "ml-100k": {
        "wide_deep": (0.9097, 0.9909, 0.9877),
        "nfm": (0.9118, 0.9822, 0.9967),
        "accm": (0.9018, 0.9727, 0.9739),
        "cccc": (0.9012, 0.9599, 0.9664),
    },
    "kuairand": {
        "wide_deep": (0.6963, 0.6757, 0.6651),
        "nfm": (0.7264, 0.6877, 0.6873),
        "accm": (0.7314, 0.6885, 0.6890),
        "cccc": (0.7403, 0.6983, 0.6962),
    },
}
TABLE_4 = {
    "unknown": (1.0410, 1.0127, 0.9796, 1.0006),
    "uniform": (1.0126, 1.0112, 0.9882, 0.9909),
    "most_frequent": (1.0077, 1.0034, 0.9821, 0.9721),
    "distribution": (1.0037, 0.9999, 0.9827, 0.9735),
    "adaptive sampling": (0.9877, 0.9967, 0.9739, 0.9664),
}
METRICS = {"ml-100k": "RMSE, lower is better", "kuairand": "AUC, higher is better"}
STRATEGIES = ("none", "random", "adaptive")


class Results:
    def __init__(self, held_out: Callable[[str], HeldOut], load: Callable):
        self.held_out, self.load = held_out, load

    def scores(self, runs: list[Run], scenario: str) -> np.ndarray:
        return np.stack([self.load(run)[scenario] for run in runs])

    def figure(self, runs: list[Run], scenario: str = "missing10") -> float:
        return self.held_out(runs[0].dataset).figure(self.scores(runs, scenario))

    def gain(self, runs: list[Run], others: list[Run], scenario: str = "missing10") -> str:
        gain, low, high = self.held_out(runs[0].dataset).gain(
            self.scores(runs, scenario), self.scores(others, scenario)
        )
        return f"{gain:+.4f} [{low:+.4f}, {high:+.4f}]"


def table(header: list[str], rows: list[list]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(
        "| " + " | ".join(f"{it:.4f}" if isinstance(it, float) else it for it in line) + " |"
        for line in lines
    )


def overall(results: Results, dataset: str) -> str:
    rows = []
    for model in ("cccc_plus", "cccc", "accm", "nfm", "wide_deep", "dcn_v2", *SEARCHES):
        figures = [results.figure(seeded(dataset, model), scenario) for scenario in COLUMNS]
        paper = " / ".join(f"{it:.4f}" for it in TABLE_2[dataset].get(model, ()))
        rows.append([model if model in SEARCHES else f"`{model}`", *figures, paper])
    return table(
        [METRICS[dataset], *COLUMNS.values(), "The paper" + ", on ZhiHu" * (dataset == "kuairand")], rows
    )


def leads(results: Results, dataset: str) -> str:
    pairs = [("cccc_plus", other) for other in (*SEARCHES, "dcn_v2", "cccc")]
    pairs += [("cccc", other) for other in PAPER_MODELS[:-1]]
    rows = [
        [
            f"{one} over {other}",
            *(results.gain(seeded(dataset, one), seeded(dataset, other), it) for it in COLUMNS),
        ]
        for one, other in pairs
    ]
    return table([f"Gain on {dataset}", *COLUMNS.values()], rows)


def treatments(results: Results) -> str:
    runs = {it: [treated("ml-100k", model, it) for model in PAPER_MODELS] for it in TREATMENTS}
    runs["adaptive sampling"] = [Run("ml-100k", model) for model in PAPER_MODELS]
    rows = [
        [
            name,
            *(
                f"{results.figure([run]):.4f} ({paper:.4f})"
                for run, paper in zip(own, TABLE_4[name], strict=True)
            ),
        ]
        for name, own in runs.items()
    ]
    gains = []
    for place, adaptive in enumerate(runs["adaptive sampling"]):
        best = min((runs[it][place] for it in TREATMENTS), key=lambda run: results.figure([run]))
        gains.append(results.gain([adaptive], [best]))
    return table(["RMSE (the paper's)", *PAPER_MODELS], [*rows, ["its gain over the best other", *gains]])


def strategies(results: Results) -> str:
    rows = []
    for dataset in DATASETS:
        for model in PAPER_MODELS:
            none, random, adaptive = ([sampled(dataset, model, strategy)] for strategy in STRATEGIES)
            gains = results.gain(adaptive, none), results.gain(adaptive, random)
            rows.append([f"{dataset}, `{model}`", *map(results.figure, (none, random, adaptive)), *gains])
    return table(["", *STRATEGIES, "adaptive over none", "adaptive over random"], rows)


def ablations(results: Results) -> str:
    rows = []
    for dataset in DATASETS:
        for name, change in ABLATIONS.items():
            whole, without = [Run(dataset, "cccc")], [Run(dataset, "cccc", (change,))]
            rows.append(
                [f"{dataset}, {name}", *map(results.figure, (without, whole)), results.gain(whole, without)]
            )
    return table(["", "without the part", "with it", "its gain"], rows)


def honest(results: Results) -> str:
    labels = results.held_out("kuairand").labels
    rows = [
        [
            f"AUC on held-out users and items, `{model}`",
            results.scores(seeded("kuairand", model, *ENTITIES), "own_test").mean(),
        ]
        for model in ("cccc_plus", "cccc")
    ]
    for name, changes in {"all rows": (), "one negative in ten": (FEW_NEGATIVES,)}.items():
        scores = results.scores(seeded("kuairand", "cccc_plus", *changes), "as_is")
        rows.append([f"Calibration of `cccc_plus`, trained on {name}", scores.mean() / labels.mean()])
    return table(["kuairand", ""], rows)


def plot_missing(results: Results, dataset: str, axes) -> None:
    for model in (*PAPER_MODELS, "cccc_plus", *SEARCHES):
        figures = [
            results.figure(seeded(dataset, model), f"missing{it}" if it else "cold") for it in MISSING_SHARES
        ]
        axes.plot(MISSING_SHARES, figures, ":" if model in SEARCHES else "o-", label=model, markersize=3)
    axes.set_xlabel("Values missing, %")


def plot_ratios(results: Results, dataset: str, axes) -> None:
    for colour, model in enumerate(PAPER_MODELS):
        for strategy, style in {"adaptive": "o-", "random": "o--"}.items():
            runs = [
                sampled(dataset, model, "none"),
                *(sampled(dataset, model, strategy, it) for it in RATIOS),
            ]
            figures = [results.figure([run]) for run in runs]
            axes.plot((0, *RATIOS), figures, f"C{colour}{style}", label=f"{model}, {strategy}", markersize=3)
    axes.set_xlabel("Sampling ratio")


def plot_strategies(results: Results, dataset: str, axes) -> None:
    for model in PAPER_MODELS:
        axes.plot(
            STRATEGIES,
            [results.figure([sampled(dataset, model, it)]) for it in STRATEGIES],
            "o-",
            label=model,
        )


def plot_ablations(results: Results, dataset: str, axes) -> None:
    runs = {name: Run(dataset, "cccc", (it,)) for name, it in ABLATIONS.items()} | {
        "whole": Run(dataset, "cccc")
    }
    axes.plot(list(runs), [results.figure([run]) for run in runs.values()], "C3o", label="cccc")
    axes.margins(0.2)


def write_report(pages: Path, held_out: Callable[[str], HeldOut], load: Callable) -> None:
    results = Results(held_out, load)
    tables = {
        f"{it.__name__} {dataset}": it(results, dataset) for it in (overall, leads) for dataset in DATASETS
    }
    tables |= {it.__name__: it(results) for it in (treatments, strategies, ablations, honest)}
    page = (pages / "accuracy.md").read_text()
    for name, text in tables.items():
        page = re.sub(f"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1{text}\n\2", page, flags=re.DOTALL)
    (pages / "accuracy.md").write_text(page)

    (pages / "figures").mkdir(exist_ok=True)
    for plot in (plot_missing, plot_strategies, plot_ablations, plot_ratios):
        figure, panels = plt.subplots(1, 2, figsize=(11, 3.6), layout="constrained")
        for dataset, axes in zip(DATASETS, panels, strict=True):
            plot(results, dataset, axes)
            axes.set_title(f"{dataset}: {METRICS[dataset]}")
            axes.grid(alpha=0.3)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
        figure.savefig(pages / f"figures/{plot.__name__.removeprefix('plot_')}.png", dpi=85)
