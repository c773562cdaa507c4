"""How text files are written, and how the user says so."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from distrec.config import Config, Data
from distrec.config.loading import with_settings
from distrec.errors import InputError

# Not NA or None, which are also a country's code and an ordinary category.
NULLS = ["", "\\N", "NULL", "null", "nan", "NaN", "NaT", "<NA>", "#N/A"]


@dataclass(frozen=True)
class Dialect:
    separator: str | None
    encoding: str
    decimal: str | None
    quoted: bool | Literal["backslash"] | None
    by_options: bool = False
    """Whether the command's options describe it. Otherwise the config does."""

    @classmethod
    def of(cls, data: Data, by_options: bool = False) -> Self:
        return cls(data.separator, data.encoding, data.decimal, data.quoted, by_options)

    @classmethod
    def to_score(cls, config: Config, **options: Any) -> Self:
        """The training files' dialect, but for the options that are given."""
        given = {f"data.{key}": value for key, value in options.items() if value is not None}
        # A file with another separator has another origin, in which 1.234 may mean something else.
        inherited = {"data.decimal": None} if "data.separator" in given else {}
        try:
            return cls.of(with_settings(config, inherited | given).data if given else config.data, True)
        except InputError as error:
            raise InputError(str(error).replace("data.", "--")) from None

    def cure(self, key: str, value: str) -> str:
        return f"give --{key} {value}" if self.by_options else f"set data.{key}={value}"
