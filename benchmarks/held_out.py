"""Scoring a set's test rows under the paper's conditions, and paired intervals between two models."""

from pathlib import Path

import numpy as np
import pandas as pd

from distrec.config import load_config

MISSING_SHARES = (0, 10, 20, 30, 40, 50)
COLUMNS = {
    "as_is": "As it is",
    "cold": "30% cold",
    "missing10": "+ 10% missing",
    "missing50": "+ 50% missing",
}
RESAMPLES = 200


class HeldOut:
    """A set's test rows in each scenario, which are the same for every model."""

    def __init__(self, folder: Path):
        self.config = load_config(folder / "config.yaml")
        files = {
            "as_is": "test",
            "cold": "test_cold",
            "missing10": "test_cold_missing",
            "missing50": "test_cold_missing50",
        }
        self.frames = {name: pd.read_parquet(folder / f"{file}.parquet") for name, file in files.items()}
        random = np.random.default_rng(0)
        for share in (20, 30, 40):
            self.frames[f"missing{share}"] = with_holes(self.frames["cold"], self.config, share / 100, random)
        self.labels = self.frames["as_is"][self.config.data.label].to_numpy(float)
        self.clicks = self.config.task == "click"
        # A user's rows are not independent, so whole users are resampled.
        users = pd.factorize(self.frames["as_is"][self.config.user.id])[0]
        count = users.max() + 1
        self.resamples = random.multinomial(count, np.full(count, 1 / count), RESAMPLES).astype(np.float32)[
            :, users
        ]

    def figure(self, runs: np.ndarray) -> float:
        """The mean AUC or RMSE of several seeds' scores [seeds, rows]."""
        return float(self._figures(runs, np.ones((1, len(self.labels))))[0])

    def gain(self, runs: np.ndarray, other_runs: np.ndarray) -> tuple[float, float, float]:
        """By how much the first model is better, and the 95% interval of that."""
        sign = 1 if self.clicks else -1
        resampled = sign * (self._figures(runs, self.resamples) - self._figures(other_runs, self.resamples))
        return sign * (self.figure(runs) - self.figure(other_runs)), *np.quantile(resampled, [0.025, 0.975])

    def _figures(self, runs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.clicks:
            return np.mean([_weighted_auc(scores, self.labels, weights) for scores in runs], axis=0)
        return np.sqrt((runs - self.labels) ** 2 @ weights.T / weights.sum(1)).mean(0)


def with_holes(rows: pd.DataFrame, config, share: float, random: np.random.Generator) -> pd.DataFrame:
    names = [*config.user.features, *config.item.features]
    return rows.assign(**{name: rows[name].mask(random.random(len(rows)) < share) for name in names})


def _weighted_auc(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(scores)
    ties = np.flatnonzero(np.diff(scores[order], prepend=-np.inf))
    clicks, skips = (
        np.add.reduceat(weights[:, order] * it[order], ties, axis=1) for it in (labels, 1 - labels)
    )
    return (clicks * (skips.cumsum(1) - skips / 2)).sum(1) / clicks.sum(1) / skips.sum(1)
