"""What all sections of the config share: how keys are checked, and how paths are read."""

import os
from typing import Annotated, Any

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


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        """Refuse unknown keys by name, and let a key with no value take its default."""
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                hint = did_you_mean(str(key), cls.model_fields)
                raise ValueError(f"unknown key {key!r}.{hint or ' Known: ' + ', '.join(cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}
