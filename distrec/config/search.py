"""The section that says what a sweep searches."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from distrec.config.section import Section


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high and, with log, above zero")
        return self


def _space(given: Any, prefix: str = "") -> dict[str, Any]:
    """Keys may be dotted or nested."""
    if not isinstance(given, dict):
        raise ValueError(
            f"expected {{low: ..., high: ...}} or a list of choices, but {prefix[:-1] or 'it'} is {given!r}"
        )
    space: dict[str, Any] = {}
    for key, it in given.items():
        if isinstance(it, dict) and {"low", "high"} & set(it):
            space[f"{prefix}{key}"] = Range(**it)
        else:
            space |= (
                {f"{prefix}{key}": it}
                if it and isinstance(it, list | Range)
                else _space(it, f"{prefix}{key}.")
            )
    return space


class Tune(Section):
    trials: int = Field(default=20, ge=1, le=10_000)
    """How many settings are tried. The first trial is the config as given."""
    space: Annotated[dict[str, Range | list], BeforeValidator(lambda it: _space(it))] = {}
    """Config keys, each with {low, high, log} or a list of choices. It replaces the default space."""
    parallel: int | None = Field(default=None, ge=1)
    """The most trials at once. By default up to 4, as far as the cluster has room."""
