"""The commands that use a trained model."""

import json
from typing import Annotated, Any

import typer

import distrec
from distrec.cli.arguments import (
    Absent,
    AsJson,
    Decimal,
    Encoding,
    Exclude,
    OnRay,
    Output,
    Quoted,
    Run,
    Separator,
)
from distrec.cli.printing import print_comparison, print_metrics

app = typer.Typer()


@app.command()
def evaluate(
    run: Run,
    data: Annotated[str, typer.Argument(help="Labelled rows: a file, folder or glob.")],
    absent: Absent = None,
    exclude: Exclude = None,
    as_json: AsJson = False,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    quoted: Quoted = None,
) -> None:
    """Report a trained model's metrics on labelled rows."""
    figures = distrec.evaluate(
        run,
        data,
        absent or (),
        exclude=exclude or (),
        separator=separator,
        encoding=encoding,
        decimal=decimal,
        quoted=quoted,
    )
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        print_metrics(figures)


@app.command()
def predict(
    run: Run,
    rows: Annotated[str, typer.Argument(metavar="INPUT", help="Rows to score: a file, folder or glob.")],
    output: Output,
    keep: Annotated[list[str] | None, typer.Option(metavar="COL", help="Columns to pass through.")] = None,
    absent: Absent = None,
    on_ray: OnRay = False,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    quoted: Quoted = None,
) -> None:
    """Score rows, and write their IDs and scores as Parquet."""
    distrec.predict(
        run,
        rows,
        output,
        keep or (),
        absent or (),
        on_ray=on_ray,
        separator=separator,
        encoding=encoding,
        decimal=decimal,
        quoted=quoted,
    )


@app.command()
def recommend(
    run: Run,
    output: Output,
    k: Annotated[int, typer.Option("-k", help="Items for each user.")] = 100,
    users: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="For whom; by default, all.")
    ] = None,
    exclude: Exclude = None,
    history: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Pairs since training.")] = None,
    items: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="From which; by default, all.")
    ] = None,
    on_ray: OnRay = False,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    quoted: Quoted = None,
) -> None:
    """Write each user's best unseen items as Parquet."""
    files: dict[str, Any] = {"users": users, "exclude": exclude, "history": history, "items": items}
    distrec.recommend(
        run,
        output,
        k,
        on_ray=on_ray,
        separator=separator,
        encoding=encoding,
        decimal=decimal,
        quoted=quoted,
        **{name: it for name, it in files.items() if it},
    )


@app.command()
def vectors(run: Run, out: Annotated[str, typer.Argument(help="The folder to write.")]) -> None:
    """Write a ranking model's user and item vectors as Parquet."""
    distrec.export_vectors(run, out)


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
