"""What `check` found, and its text."""

from dataclasses import dataclass, field

from distrec.errors import printable


@dataclass
class Report:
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
