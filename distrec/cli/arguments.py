"""Arguments and options that several commands take."""

from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

ConfigFile = Annotated[str, typer.Argument(help="A YAML config.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="Settings such as train.epochs=3.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the run in the output.")]
Run = Annotated[str, typer.Argument(help="The output folder of a finished run.")]
Absent = Annotated[list[str] | None, typer.Option(metavar="COL", help="A feature to take as missing.")]
Output = Annotated[str, typer.Argument(help="One file if it ends in .parquet, else a folder.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="FILE", help="Pairs to leave out, as seen.")]
History = Annotated[list[str] | None, typer.Option(metavar="FILE", help="The log's rows since training.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")]
OnRay = Annotated[bool, typer.Option("--on-ray", help="Share the work out on Ray.")]
_DIALECT_OPTIONS = {
    "separator": typer.Option(metavar="CHAR", help="Between the cells of text files."),
    "encoding": typer.Option(metavar="NAME", help="Of text files, such as cp1252."),
    "decimal": typer.Option(metavar="CHAR", help="The decimal mark of text files."),
    "quoted": typer.Option(metavar="HOW", help="For text files: true, false or backslash."),
}


def with_dialect_options(command: Any) -> Any:
    """Show Typer the options for text files in place of the command's `**dialect`, which receives them."""
    *parameters, _ = signature(command).parameters.values()
    for name, option in _DIALECT_OPTIONS.items():
        kind = Annotated[str | None, option]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind))
    command.__signature__ = Signature(parameters)
    return command
