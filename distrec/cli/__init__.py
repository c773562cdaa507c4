"""The `distrec` command: a thin shell around the Python interface."""

import atexit
import gc
import io
import sys
from typing import Any

import typer

from distrec.allocator import keep_freed_memory
from distrec.cli import scoring, training
from distrec.errors import InputError
from distrec.progress import plain_console

app = typer.Typer(
    help="Train recommenders on click logs, in one process or on a Ray cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (training, scoring):
    app.add_typer(commands.app)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # The process is ours. Collecting among torch's objects would take a second of it.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        keep_freed_memory()
        sys.unraisablehook = _unless_undecodable
        if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a column's letters.
            sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(_with_lists_spelt_out(sys.argv[1:] if arguments is None else arguments), prog_name="distrec")
    except (InputError, OSError) as error:
        plain_console(stderr=True).print(f"Error: {error}")
        sys.exit(1 if isinstance(error, OSError) else 2)


def _unless_undecodable(event: "sys.UnraisableHookArgs") -> None:
    """Arrow prints a traceback if an uneven row is not UTF-8, and then goes on to name the row."""
    if event.exc_type is not UnicodeDecodeError:
        sys.__unraisablehook__(event)


def _with_lists_spelt_out(arguments: list[str]) -> list[str]:
    """After a command's own arguments, `--keep a b` means `--keep a --keep b`, which is what Typer reads."""
    commands: Any = typer.main.get_group(app).commands
    parameters = commands[arguments[0]].params if arguments and arguments[0] in commands else []
    options = [parameter for parameter in parameters if parameter.param_type_name == "option"]
    takes_many = {name: option.multiple for option in options if not option.is_flag for name in option.opts}
    needed = 1 + len(parameters) - len(options)
    spelt: list[str] = []
    option = None
    for argument in arguments:
        if argument.startswith("-"):
            option = argument if takes_many.get(argument) else None
        elif spelt and spelt[-1] in takes_many:
            pass
        elif needed:
            needed -= 1
        elif option:
            spelt.append(option)
        spelt.append(argument)
    return spelt
