"""A drafted config, and its YAML text."""

import re
import sys
from dataclasses import dataclass, field

import yaml

from distrec.config import Feature
from distrec.errors import printable

_PLAIN = re.compile(r"(?!(null|true|false|yes|no|on|off)$)[a-z_/]([\w./=*-]|:/)*", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Line:
    key: str
    value: str | list[str] | Feature | None
    remark: str = ""
    active: bool = True
    """If not, it is commented out, and taking away its `# ` is all that it needs."""

    def __str__(self) -> str:
        setting = _quoted(self.key) + (f": {_written(self.value)}" if self.value else "")
        return ("" if self.active else "# ") + setting + (f"  {comment(self.remark)}" if self.remark else "")


@dataclass
class Draft:
    task: Line
    output: Line
    notes: list[str]
    settings: dict[str, list[Line]] = field(default_factory=dict)
    features: dict[str, list[Line]] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [*map(comment, self.notes), str(self.task)]
        for section in ("data", "user", "item", "context"):
            settings, features = self.settings.get(section, []), self.features.get(section, [])
            if settings or features:
                lines += [f"{section}:", *(f"  {line}" for line in settings)]
            if features:
                lines.append("  features:")
            lines += [f"    {line}" for line in sorted(features, key=lambda line: not line.active)]
        return "\n".join([*lines, str(self.output), ""])


def comment(text: str) -> str:
    return f"# {printable(text)}"


def _written(value: str | list[str] | Feature) -> str:
    if isinstance(value, Feature):
        if value.training_only:
            return f"{{kind: {value.kind}, training_only: true}}"
        separator = value.separator
        return f"{{kind: {value.kind}, separator: {_quoted(separator)}}}" if separator else value.kind
    if isinstance(value, list):
        return _quoted(value[0]) if len(value) == 1 else f"[{', '.join(map(_quoted, value))}]"
    return _quoted(value)


def _quoted(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    dumped = yaml.safe_dump(text, default_style='"', allow_unicode=text.isprintable(), width=sys.maxsize)
    return dumped.strip()
