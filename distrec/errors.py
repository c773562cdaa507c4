"""The errors that are shown to users as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

_KEPT_AT_EACH_END = 2000


class InputError(ValueError):
    """A mistake in a config, a file or a command. The message names the cause and gives a hint."""

    def __str__(self) -> str:
        return _shortened(super().__str__())


class Refused(InputError, OSError):
    """The disk or S3 would not give an input, which may itself be sound."""


class Diverged(InputError):
    def __init__(self, epoch: int) -> None:
        super().__init__(epoch)

    def __str__(self) -> str:
        return (
            f"The loss stopped being finite in epoch {self.args[0]}. Lower train.learning_rate and run "
            "again, which goes on from the last checkpoint if there is one."
        )


class TakenOver(InputError):
    """Another job now holds this one's `output`."""


class Stopped(Exception):
    """Training was asked to stop, and has saved a checkpoint."""


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, with a space before it; or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.6)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def _shortened(message: str) -> str:
    """A message may quote a cell of any length. Its ends have the place and the hint."""
    if len(message) <= 2 * _KEPT_AT_EACH_END:
        return message
    return f"{message[:_KEPT_AT_EACH_END]} ... {message[-_KEPT_AT_EACH_END:]}"
