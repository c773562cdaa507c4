"""Regenerate the DHA paper's tables and recall curves, and the cold-start comparison.

python benchmarks/dha_paper.py SETS [--ml-10m ml-10M100K]

It prints Markdown and draws benchmarks/figures/recall.png. Each run's figures are kept in SETS/dha, so a
second call repeats nothing.
"""

import argparse
import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from cold_start import cold_start_table
from ranking_runs import Runs, Split, markdown
from ranking_scores import CUTS
from ranking_sets import ml_10m, read_set

DIMS, FOLDS = (50, 100, 150), 5
MODELS = ("popularity", "implicit", "autorec", "als", "cdl", "dcf", "asdae", "dha")
NO_PAIRS = "model.user_sources.interactions=[]", "model.item_sources.interactions=[]"
NO_PROFILES = "model.user_sources.profile=[]", "model.item_sources.profile=[]"
NO_TEXT = ("model.item_sources.Description=[]",)
ABLATIONS = {
    "dha, sequences of 5": (
        *NO_PAIRS,
        *NO_PROFILES,
        *NO_TEXT,
        "user.features.recent={kind: sequence, max_length: 5}",
    ),
    "dha, sequences of 10": (*NO_PAIRS, *NO_PROFILES, *NO_TEXT),
    "dha, sequences and item text": (*NO_PAIRS, *NO_PROFILES),
    "dha, all features": NO_PAIRS,
    "dha, all features and interactions": (),
}


def table_one(runs: Runs, name: str, tables: dict, settings: dict) -> pd.DataFrame:
    """Five 80/20 folds. Settings are searched within the first fold's training rows."""
    rows = pd.concat([tables[part] for part in ("test", "valid", "train")])
    folds = np.arange(len(rows)) * FOLDS // len(rows)
    known = rows[folds > 0].sample(frac=1, random_state=0)
    search = Split(f"{name}-search", tables, settings, known[len(known) // 8 :], known[: len(known) // 8])
    best = {model: runs.best_settings(search, model) for model in MODELS}
    splits = [
        Split(f"{name}-{it}", tables, settings, rows[folds != it], rows[folds == it]) for it in range(FOLDS)
    ]
    cases = list(itertools.product(MODELS, DIMS, splits))
    figures = runs.all((split, model, dim, best[model]) for model, dim, split in cases)
    return pd.DataFrame(
        [{"model": model, "d": dim} | it for (model, dim, _), it in zip(cases, figures, strict=True)]
    )


def table_two(runs: Runs, tables: dict, settings: dict) -> pd.DataFrame:
    """The set's own parts. Every variant of `dha` takes the settings that were best for the whole model."""
    search = Split("retail-search", tables, settings, tables["train"], tables["valid"], tables["valid"])
    final = Split("retail", tables, settings, tables["train"], tables["test"], tables["valid"])
    variants = {model: (model, ()) for model in ("popularity", "implicit", "als", "cdl", "dcf")}
    variants |= {name: ("dha", overrides) for name, overrides in ABLATIONS.items()}
    best = {model: runs.best_settings(search, model) for model in dict(variants.values())}
    cases = [(name, model, dim, own) for name, (model, own) in variants.items() for dim in DIMS]
    figures = runs.all((final, model, dim, (*best[model], *own)) for _, model, dim, own in cases)
    return pd.DataFrame(
        [{"model": case[0], "d": case[2]} | it for case, it in zip(cases, figures, strict=True)]
    )


def draw_recall(results: dict[str, pd.DataFrame], path: Path) -> None:
    figure, rows = plt.subplots(
        len(results), 3, figsize=(13, 3.4 * len(results)), sharey="row", squeeze=False
    )
    for (name, figures), axes in zip(results.items(), rows, strict=True):
        for dim, axis in zip(DIMS, axes, strict=True):
            for model, own in figures[figures["d"] == dim].groupby("model", sort=False):
                axis.plot(CUTS, [own[f"recall@{cut}"].mean() for cut in CUTS], marker=".", label=model)
            axis.set(title=f"{name}, d = {dim}", xlabel="M")
        axes[0].set_ylabel("Recall@M")
        axes[-1].legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.tight_layout()
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", type=Path)
    parser.add_argument("--ml-10m", type=Path, help="The folder of GroupLens' download.")
    parser.add_argument("--figure", type=Path, default=Path(__file__).parent / "figures/recall.png")
    arguments = parser.parse_args()
    movies, runs = read_set(arguments.sets / "ml-100k-ranking"), Runs(arguments.sets.resolve() / "dha")

    results = {"ML-100k": table_one(runs, "ml-100k", *movies)}
    if arguments.ml_10m:
        results["ML-10M"] = table_one(runs, "ml-10m", *ml_10m(arguments.ml_10m))
    results["retail"] = table_two(runs, *read_set(arguments.sets / "retail"))
    for name, figures in results.items():
        print(f"\nMAP@100 on {name}\n")
        print(markdown(figures.pivot_table("map@100", "model", "d", sort=False).add_prefix("d = ")))
    draw_recall(results, arguments.figure)
    print("\nMAP@100 for users and items held out of ML-100k\n")
    print(markdown(cold_start_table(runs, *movies)))


if __name__ == "__main__":
    main()
