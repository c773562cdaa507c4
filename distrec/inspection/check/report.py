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
    tables: dict[str, list[TableRow]] = field(default_factory=dict)
    """By title, rows of cells by heading."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        blocks = [_aligned(title, rows) for title, rows in self.tables.items() if rows] + [self.notes]
        blocks.append([f"Warning: {warning}" for warning in self.warnings])
        blocks.append([f"Problem: {problem}" for problem in self.problems])
        count = "1 problem" if len(self.problems) == 1 else f"{len(self.problems)} problems"
        blocks.append([f"{count} would stop training." if self.problems else "Training would start."])
        lines = [[printable(line) for text in block for line in text.split("\n")] for block in blocks]
        return "\n\n".join("\n".join(block) for block in lines if block)


def file_row(role: str, files: list[File], sample: Sample) -> TableRow:
    all_read = sample.counted and sample.rows_read == sample.total
    return {
        "": role,
        "count": f"{len(files):,}",
        "MB": f"{sum(file.size for file in files) / 1e6:,.1f}",
        "rows": f"{_about(not sample.counted)}{sample.total:,}",
        "rows checked": "all" if all_read else f"{sample.rows_read:,}",
    }


def split_rows(
    config: Config, parts: dict[str, SampledPart], samples: dict[str, Sample], parent: Encoder | None
) -> list[TableRow]:
    """`parent` is the parent run's encoder, in a warm start."""
    rows = []
    for name, part in parts.items():
        sample = samples.get(name, samples["train"])
        about, seen = _about(not sample.is_whole or len(part) < part.total), len(part) > 0
        row = {"": name, "rows": f"{_about(not sample.counted)}{part.total:,}"}
        labels = part.labels[np.isfinite(part.labels)]
        row["mean label"] = f"{about}{labels.mean():.4g}" if len(labels) and config.data.label else ""
        for side, entity in config.entities.items():
            if not entity.id:
                continue
            new = ~np.isin(part.values[entity.id], distinct_keys(parts["train"].values[entity.id])[0])
            if parent:
                new &= parent.transforms[entity.id].codes(part.values[entity.id]) == UNKNOWN
            # An ID that the sample of the training rows lacks may yet be in the others.
            bound = about if samples["train"].is_whole or not new.any() else "<"
            row[f"new {side}s"] = f"{bound}{new.mean():.1%}" if seen and name != "train" else ""
        times = np.empty(0) if part.times is None else part.times[np.isfinite(part.times)]
        for heading, end in (("from", np.min), ("to", np.max)):
            row[heading] = about + _time(end(times)) if len(times) else ""
        rows.append(row)
    return rows


def column_rows(config: Config, rows: SampledPart, estimate: SizeEstimate) -> list[TableRow]:
    about, values = _about(len(rows) < rows.total), rows.values
    absent = {config.id_fields[side] for side, entity in config.entities.items() if not entity.id}
    return [
        {
            "": field.name,
            "of": field.side,
            "kind": field.kind,
            "missing": ""
            if field.parents
            else f"{about}{np.mean(cell_keys(values[field.name]) == MISSING):.1%}",
            "values": f"{about}{estimate.distinct[field.name]:,}"
            if estimate.distinct.get(field.name)
            else "",
            "table rows": f"{about}{field.size:,}" if field.name in estimate.tables else "",
        }
        for field in estimate.shown
        if field.name not in absent
    ]


def coverage_row(side: str, table: SideTable, keys: np.ndarray, whole: bool) -> TableRow:
    distinct, counts = distinct_keys(keys)
    covered, about = table.index.find(distinct) >= 0, _about(not whole)
    return {
        "": side,
        "of training IDs": f"{about}{covered.sum() / max(len(covered), 1):.1%}",
        "of training rows": f"{about}{counts[covered].sum() / max(len(keys), 1):.1%}",
    }


def default_rows(given: Config, resolved: Config) -> list[TableRow]:
    """The settings that the config leaves to the model and the data."""
    explicit, filled = (flattened(config.model_dump(exclude_unset=True)) for config in (given, resolved))
    filled.setdefault("model.name", resolved.model.name)
    return [{"": key, "value": str(filled[key])} for key in sorted(filled) if key not in explicit]


def _aligned(title: str, rows: list[TableRow]) -> list[str]:
    """The first heading gives way to the title. Columns with nothing in them are left out."""
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    grid = [[title, *headings[1:]], *([printable(row[heading]) for heading in headings] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*grid, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in grid]


def _about(estimated: bool) -> str:
    return "~" if estimated else ""


def _time(value: float) -> str:
    """Times have been read as seconds, unless they are a mere count."""
    low, high = EPOCH_RANGES[0]
    return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M}" if low <= value <= high else f"{value:.15g}"
