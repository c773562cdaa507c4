"""What `check` found, and its tables. A `~` marks a number that is estimated from a sample."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from distrec.config import Config, flattened
from distrec.errors import printable
from distrec.features.encoder import Encoder
from distrec.features.keys import MISSING
from distrec.features.layout import UNKNOWN
from distrec.features.values import SideTable
from distrec.inspection.cells import cell_keys, distinct_keys
from distrec.inspection.check.dry_run import SampledPart
from distrec.inspection.check.size_estimate import SizeEstimate
from distrec.inspection.sample import Sample
from distrec.inspection.value_forms import EPOCH_RANGES
from distrec.readers.files import File

TableRow = dict[str, str]


@dataclass
class CheckReport:
    problems: list[str] = field(default_factory=list)
    """What would stop training."""
    warnings: list[str] = field(default_factory=list)
    """What would not, but may spoil the model."""
    tables: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    """By title, rows of cells by heading."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        blocks = [_aligned(title, rows) for title, rows in self.tables.items() if rows] + [self.notes]
        blocks += [[f"Warning: {it}" for it in self.warnings], [f"Problem: {it}" for it in self.problems]]
        count = len(self.problems)
        blocks.append(
            [f"{count} problem{'s' * (count > 1)} would stop training." if count else "Training would start."]
        )
        lines = [[printable(line) for text in block for line in text.split("\n")] for block in blocks]
        return "\n\n".join("\n".join(block) for block in lines if block)


def _aligned(title: str, rows: list[dict[str, str]]) -> list[str]:
    """The first heading gives way to the title. Columns with nothing in them are left out."""
    headings = [it for it in rows[0] if any(row[it] for row in rows)]
    grid = [[title, *headings[1:]], *([printable(row[it]) for it in headings] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*grid, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in grid]


def file_row(role: str, files: list[File], sample: Sample) -> TableRow:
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
    config: Config, parts: dict[str, SampledPart], samples: dict[str, Sample], before: Encoder | None
) -> list[TableRow]:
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
                new &= before.transforms[entity.id].codes(part.values[entity.id]) == UNKNOWN
            # An ID that the sample of the training rows lacks may yet be in the others.
            bound = about if samples["train"].is_whole or not new.any() else "<"
            row[f"new {side}s"] = f"{bound}{new.mean():.1%}" if seen and name != "train" else ""
        times = np.empty(0) if part.times is None else part.times[np.isfinite(part.times)]
        for heading, end in (("from", np.min), ("to", np.max)):
            row[heading] = about + _time(end(times)) if len(times) else ""
        rows.append(row)
    return rows


def column_rows(config: Config, rows: SampledPart, estimate: SizeEstimate) -> list[TableRow]:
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
            "values": f"{about}{estimate.distinct[it.name]:,}" if estimate.distinct.get(it.name) else "",
            "table rows": f"{about}{it.size:,}" if it.name in estimate.tables else "",
        }
        for it in estimate.shown
        if it.name not in absent
    ]


def coverage_row(side: str, table: SideTable, keys: np.ndarray, whole: bool) -> TableRow:
    distinct, counts = distinct_keys(keys)
    found, about = table.index.find(distinct) >= 0, "~" * (not whole)
    return {
        "": side,
        "of training IDs": f"{about}{found.sum() / max(len(found), 1):.1%}",
        "of training rows": f"{about}{counts[found].sum() / max(len(keys), 1):.1%}",
    }


def default_rows(given: Config, resolved: Config) -> list[TableRow]:
    """The settings that the config leaves to the model and the data."""
    own, filled = (flattened(it.model_dump(exclude_unset=True)) for it in (given, resolved))
    filled.setdefault("model.name", resolved.model.name)
    return [{"": key, "value": str(filled[key])} for key in sorted(filled) if key not in own]


def _time(value: float) -> str:
    """Times have been read as seconds, unless they are a mere count."""
    low, high = EPOCH_RANGES[0]
    return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M}" if low <= value <= high else f"{value:.15g}"
