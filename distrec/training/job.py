"""What the workers are given, and what they report."""

from dataclasses import dataclass

from distrec.config import Config
from distrec.data.prepared import Prepared


@dataclass(frozen=True)
class Job:
    config: Config
    prepared: Prepared
    weights_folder: str
    """Where the workers leave the best epoch's weights."""


def speed_figures(rows: int, seconds: float, waited: float) -> dict[str, float]:
    return {"train_s": seconds, "train_rows_per_s": rows / seconds, "data_wait_share": waited / seconds}
