"""The command that decides between two runs."""

import json
from typing import Annotated

import typer

import distrec
from distrec.cli.arguments import Absent, AsJson, Decimal, Encoding, Exclude, Quoted, Separator
from distrec.cli.printing import print_comparison

app = typer.Typer()


@app.command()
def compare(
    run: Annotated[str, typer.Argument(help="The candidate: the output folder of a finished run.")],
    other_run: Annotated[str, typer.Argument(help="The run that it would replace.")],
    data: Annotated[str, typer.Argument(help="Labelled rows that neither run was trained on.")],
    tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="The share of a figure that is too small to matter; by default, 0.002."
        ),
    ] = None,
    absent: Absent = None,
    exclude: Exclude = None,
    as_json: AsJson = False,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    quoted: Quoted = None,
) -> None:
    """Score two runs on the same rows. Exit with 1 if RUN is worse."""
    report = distrec.compare(
        run,
        other_run,
        data,
        absent or (),
        tolerance=tolerance,
        exclude=exclude or (),
        separator=separator,
        encoding=encoding,
        decimal=decimal,
        quoted=quoted,
    )
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_comparison(report)
    raise typer.Exit(int(report["worse"]))
