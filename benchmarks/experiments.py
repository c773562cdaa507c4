"""The runs behind benchmarks/accuracy.md."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml
from peers import SEARCHES

DATASETS = ("ml-100k", "kuairand")
PAPER_MODELS = ("wide_deep", "nfm", "accm", "cccc")
SEEDS = (0, 1, 2)
TREATMENTS = ("unknown", "uniform", "most_frequent", "distribution")
RATIOS = (0.1, 0.2, 0.4)
ABLATIONS = {"no linear module": "model.linear=false", "no bi-interaction": "model.bi_interaction=false"}
ENTITIES = ("data.valid=", "data.test=", "data.holdout=entities")
FEW_NEGATIVES = "data.keep_negatives=0.1"

SETTINGS = yaml.safe_load((Path(__file__).parent / "settings.yaml").read_text())


@dataclass(frozen=True)
class Run:
    dataset: str
    model: str
    changes: tuple[str, ...] = ()
    seed: int = 0

    @property
    def overrides(self) -> list[str]:
        settings = [
            f"model.name={self.model}",
            *SETTINGS[self.dataset].get(self.model, "").split(),
            *self.changes,
        ]
        by_key = {setting.split("=")[0]: setting for setting in [*settings, f"train.seed={self.seed}"]}
        return sorted(by_key.values())

    @property
    def key(self) -> str:
        return re.sub(r"[^\w.=-]+", "_", " ".join([self.dataset, self.model, *self.changes, str(self.seed)]))


def seeded(dataset: str, model: str, *changes: str) -> list[Run]:
    return [Run(dataset, model, changes, seed) for seed in (SEEDS[:1] if model in SEARCHES else SEEDS)]


def own_ratio(dataset: str, model: str) -> float:
    return float(dict(it.split("=") for it in Run(dataset, model).overrides).get("sampling.max_ratio", 0.2))


def sampled(dataset: str, model: str, strategy: str, ratio: float | None = None) -> Run:
    """The model under a strategy, at its own ratio unless another is given."""
    changes = [f"sampling.strategy={strategy}"] if strategy != "adaptive" else []
    if ratio not in (None, own_ratio(dataset, model)):
        changes.append(f"sampling.max_ratio={ratio}")
    return Run(dataset, model, tuple(changes))


def treated(dataset: str, model: str, treatment: str) -> Run:
    impute = () if treatment == "unknown" else (f"sampling.impute={treatment}",)
    return Run(dataset, model, ("sampling.strategy=none", *impute))


def all_runs() -> list[Run]:
    runs = [Run(dataset, peer) for dataset in DATASETS[::-1] for peer in SEARCHES]
    runs += seeded("kuairand", "cccc_plus", FEW_NEGATIVES)
    runs += [run for model in ("cccc_plus", "cccc") for run in seeded("kuairand", model, *ENTITIES)]
    for dataset in DATASETS:
        runs += [run for model in ("cccc_plus", *PAPER_MODELS, "dcn_v2") for run in seeded(dataset, model)]
        runs += [Run(dataset, "cccc", (change,)) for change in ABLATIONS.values()]
        for model in PAPER_MODELS:
            runs += [
                sampled(dataset, model, strategy, ratio)
                for strategy in ("adaptive", "random")
                for ratio in RATIOS
            ]
            runs += [
                treated(dataset, model, it) for it in (TREATMENTS if dataset == "ml-100k" else TREATMENTS[:1])
            ]
    return list(dict.fromkeys(runs))
