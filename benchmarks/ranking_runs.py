"""Training one ranking model or peer on one split, and the search that each of them gets."""

import hashlib
import json
import multiprocessing
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from ranking_scores import CUTS, implicit_als, judged, popular, top_of
from ranking_sets import Tables, write_set
from threadpoolctl import threadpool_limits

import distrec
from distrec.config import load_config


@dataclass(frozen=True)
class Split:
    name: str
    tables: Tables
    settings: dict
    train: pd.DataFrame
    chosen: pd.DataFrame
    valid: pd.DataFrame | None = None

    @property
    def seen(self) -> pd.DataFrame:
        return pd.concat(
            [self.train, *([] if self.valid is None or self.valid.equals(self.chosen) else [self.valid])]
        )

    def trained(self, folder: str, *overrides: str):
        parts = {"train": self.train} | ({} if self.valid is None else {"valid": self.valid})
        sides = {name: self.tables[name] for name in ("users", "items")}
        distrec.train(write_set(Path(folder), parts | sides, self.settings), *overrides, quiet=True)
        return distrec.load(f"{folder}/run")


class Runs:
    """Runs go side by side, one on each core, and their figures are kept."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pool = ProcessPoolExecutor(torch.get_num_threads(), multiprocessing.get_context("spawn"))
        folder.mkdir(exist_ok=True)

    def all(self, cases: Iterable[tuple], work: Callable | None = None) -> list[dict]:
        return list(self._pool.map(partial(_kept, self._folder, work or _run), cases))

    def best_settings(self, split: Split, model: str) -> tuple[str, ...]:
        """Six settings for each of distrec's models, around its defaults, and twelve for implicit."""
        if model == "popularity":
            return ()
        if model == "implicit":
            grid = [(f"alpha={a}", f"regularization={r}") for a in (2, 4, 8) for r in (20, 30, 45, 70)]
        elif model == "autorec":
            grid = [
                (f"train.l2={l2}", f"model.dropout={noise}") for l2 in (0.2, 0.6, 2) for noise in (0.2, 0.5)
            ]
        else:
            grid = []
            for confidence in ("model.confidence=2", "model.confidence=5"):
                usual = self.all([(split, model, 100, (confidence,))])[0]
                grid += [(confidence,)] + [
                    (confidence, *(f"model.{key}={usual[key] * factor:.3g}" for key in ("ridge", "pull")))
                    for factor in (0.85, 1.2)
                ]
        figures = self.all((split, model, 100, settings) for settings in grid)
        best = max(zip(figures, grid, strict=True), key=lambda it: it[0]["map@100"])[1]
        print(f"{split.name}, {model}: {' '.join(best)}", flush=True)
        return best


def markdown(table: pd.DataFrame) -> str:
    lines = ["| | " + " | ".join(table.columns) + " |", "|---" + "|--:" * len(table.columns) + "|"]
    lines += [f"| {name} | " + " | ".join(f"{it:.4f}" for it in row) + " |" for name, row in table.iterrows()]
    return "\n".join(lines)


def _kept(folder: Path, work: Callable, case: tuple) -> dict:
    path = folder / f"{hashlib.sha256(repr((case[0].name, *case[1:])).encode()).hexdigest()[:16]}.json"
    if not path.exists():
        torch.set_num_threads(1)
        with threadpool_limits(1):
            path.write_text(json.dumps(work(*case)))
    return json.loads(path.read_text())


def _run(split: Split, model: str, dim: int, settings: tuple[str, ...]) -> dict:
    users, k = pd.Index(split.chosen.iloc[:, 0].unique()), max(CUTS)
    if model == "popularity":
        return judged(popular(split.train, users, split.seen, k), split.chosen)
    if model == "implicit":  # It has nothing for a new user, who gets the popular items.
        given = {key: float(value) for key, value in (it.split("=") for it in settings)}
        known, items = implicit_als(split.train, factors=dim, num_threads=1, **given)
        tops = [top_of(known, items, split.seen, k)]
        if len(new := users.difference(known.index)):
            tops.append(popular(split.train, new, split.seen, k))
        return judged(pd.concat(tops), split.chosen)
    with tempfile.TemporaryDirectory() as folder:
        trained = split.trained(folder, f"model.name={model}", f"model.dim={dim}", *settings)
        resolved = load_config(f"{folder}/run/config.yaml").model
        top = trained.recommend(users.to_numpy(), k, exclude=split.seen).to_pandas()
    return judged(top, split.chosen) | {"ridge": resolved.ridge, "pull": resolved.pull}
