"""The tables of `check`'s report. A `~` marks a figure that is estimated from a sample."""

from datetime import UTC, datetime

import numpy as np

from distrec.config import Config, flattened
from distrec.data.files import File
from distrec.features.encoder import Encoder
from distrec.features.keys import MISSING
from distrec.features.layout import UNKNOWN
from distrec.features.values import SideTable
from distrec.inspection.cell_keys import cell_keys, distinct_keys
from distrec.inspection.forecast import Forecast
from distrec.inspection.rehearsal import Part
from distrec.inspection.sample import Sample
from distrec.inspection.time_forms import EPOCH_RANGES

Row = dict[str, str]


def file_row(role: str, files: list[File], sample: Sample) -> Row:
    megabytes = sum(file.size for file in files) / 1e6
    return {
        "": role,
        "count": f"{len(files):,}",
        "MB": f"{megabytes:,.1f}",
        "rows": f"{'~' * (not sample.counted)}{sample.total:,}",
        "rows checked": "all"
        if sample.counted and sample.rows_read == sample.total
        else f"{sample.rows_read:,}",
    }


def split_rows(
    config: Config, parts: dict[str, Part], samples: dict[str, Sample], before: Encoder | None
) -> list[Row]:
    """`before` is the encoder of the run that a warm start goes on from."""
    rows = []
    for name, part in parts.items():
        sample = samples.get(name, samples["train"])
        about, seen = "~" * (not sample.is_whole or len(part) < part.total), len(part) > 0
        row = {"": name, "rows": f"{'~' * (not sample.counted)}{part.total:,}"}
        labels = part.labels[np.isfinite(part.labels)]
        row["mean label"] = f"{about}{labels.mean():.4g}" if len(labels) and config.data.label else ""
        for side, entity in config.entities.items():
            if not entity.id:
                continue
            new = ~np.isin(part.values[entity.id], distinct_keys(parts["train"].values[entity.id])[0])
            if before:
                new &= before.codings[entity.id].codes(part.values[entity.id]) == UNKNOWN
            # An ID that the sample of the training rows lacks may yet be in the others.
            bound = about if samples["train"].is_whole or not new.any() else "<"
            row[f"new {side}s"] = f"{bound}{new.mean():.1%}" if seen and name != "train" else ""
        times = np.empty(0) if part.times is None else part.times[np.isfinite(part.times)]
        for heading, end in (("from", np.min), ("to", np.max)):
            row[heading] = about + _time(end(times)) if len(times) else ""
        rows.append(row)
    return rows


def column_rows(config: Config, rows: Part, forecast: Forecast) -> list[Row]:
    about = "~" * (len(rows) < rows.total)
    absent = {config.id_fields[side] for side, entity in config.entities.items() if not entity.id}
    return [
        {
            "": it.name,
            "of": it.side,
            "kind": it.kind,
            "missing": ""
            if it.parents
            else f"{about}{(cell_keys(rows.values[it.name]) == MISSING).mean():.1%}",
            "values": f"{about}{forecast.distinct[it.name]:,}" if forecast.distinct.get(it.name) else "",
            "table rows": ""
            if it.is_vector or (config.task == "ranking" and it.kind == "id")
            else f"{about}{it.size:,}",
        }
        for it in forecast.layout.fields
        if not (config.task == "ranking" and it.side == "context") and it.name not in absent
    ]


def coverage_row(side: str, table: SideTable, keys: np.ndarray, whole: bool) -> Row:
    distinct, counts = distinct_keys(keys)
    found, about = table.index.find(distinct) >= 0, "~" * (not whole)
    return {
        "": side,
        "of training IDs": f"{about}{found.sum() / max(len(found), 1):.1%}",
        "of training rows": f"{about}{counts[found].sum() / max(len(keys), 1):.1%}",
    }


def default_rows(given: Config, resolved: Config) -> list[Row]:
    """The settings that the config leaves to the model and the data."""
    own, filled = (flattened(it.model_dump(exclude_unset=True)) for it in (given, resolved))
    filled.setdefault("model.name", resolved.model.name)
    return [{"": key, "value": str(filled[key])} for key in sorted(filled) if key not in own]


def _time(value: float) -> str:
    """Times have been read as seconds, unless they are a mere count."""
    low, high = EPOCH_RANGES[0]
    return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M}" if low <= value <= high else f"{value:.15g}"
