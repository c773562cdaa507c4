"""What all sections of the config share: how keys are checked, and how paths are read."""

import os
from collections.abc import Iterable
from enum import Flag, auto
from functools import cache
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from distrec import storage
from distrec.errors import did_you_mean


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not value:
        raise ValueError(f"expected a path, but got {value!r}")
    return storage.absolute(value)


def as_paths(value: Any) -> list[str]:
    if value == []:
        raise ValueError("expected at least one path")
    return [_path(path) for path in (value if isinstance(value, list | tuple) else [value])]


Path = Annotated[str, BeforeValidator(_path)]
Paths = Annotated[list[str], BeforeValidator(as_paths)]


class Key(Flag):
    """What holds for a key, as in `dim: Annotated[int, Key.FIXED_IN_WARM_START]`; or for a whole section."""

    POINTWISE_ONLY = auto()
    RANKING_ONLY = auto()
    SHAPES_DATA = auto()
    """With another value, the rows must be prepared again."""
    INHERITED = auto()
    """A warm start takes its default from the parent run."""
    FIXED_IN_WARM_START = auto()
    FIXED_IN_SWEEP = auto()
    """Trials would be evaluated on different rows, or not run as the sweep planned."""
    INCIDENTAL = auto()
    """It does not change the model, so a run with another value is the same run."""
    FREE_ON_RESUMING = auto()
    FREE_AFTER_DIVERGING = auto()


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        """Refuse unknown keys by name, and let a key with no value take its default."""
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields and cls.model_config["extra"] == "forbid":
                raise ValueError(cls.refusal_of(key))
        return {key: value for key, value in given.items() if value is not None}

    @classmethod
    def refusal_of(cls, key: object) -> str:
        hint = did_you_mean(str(key), cls.model_fields) or f" Known: {', '.join(cls.model_fields)}"
        return f"unknown key {key!r}.{hint}"

    @classmethod
    @cache
    def keys_with(cls, flags: Key) -> tuple[str, ...]:
        """The dotted keys that have any of the flags. That of a section stands for all within it."""
        keys = []
        for name, field in cls.model_fields.items():
            if any(isinstance(mark, Key) and mark & flags for mark in field.metadata):
                keys.append(name)
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Section):
                    keys += [f"{name}.{key}" for key in kind.keys_with(flags)]
        return tuple(keys)


def is_under(key: str, keys: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{other}.") for other in keys)
