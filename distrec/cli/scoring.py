"""The commands that use a trained model."""

import json
from typing import Annotated, Any

import typer

import distrec
from distrec.cli.arguments import Absent, AsJson, Exclude, History, OnRay, Output, Run, with_dialect_options
from distrec.cli.printing import print_comparison, print_metrics

app = typer.Typer()


@app.command()
@with_dialect_options
def evaluate(
    run: Run,
    data: Annotated[str, typer.Argument(help="Labelled rows: a file, folder or glob.")],
    absent: Absent = None,
    exclude: Exclude = None,
    history: History = None,
    by: Annotated[str | None, typer.Option(metavar="COL", help="Also report each value of a column.")] = None,
    as_json: AsJson = False,
    **dialect: Any,
) -> None:
    """Report a trained model's metrics on labelled rows."""
    metrics = distrec.evaluate(
        run, data, absent or (), exclude=exclude or (), history=history or (), by=by, **dialect
    )
    if as_json:
        print(json.dumps(metrics, indent=2))
    else:
        print_metrics(metrics)


@app.command()
@with_dialect_options
def predict(
    run: Run,
    rows: Annotated[str, typer.Argument(metavar="INPUT", help="Rows to score: a file, folder or glob.")],
    output: Output,
    keep: Annotated[list[str] | None, typer.Option(metavar="COL", help="Columns to pass through.")] = None,
    absent: Absent = None,
    history: History = None,
    on_ray: OnRay = False,
    **dialect: Any,
) -> None:
    """Score rows, and write their IDs and scores as Parquet."""
    distrec.predict(
        run, rows, output, keep or (), absent or (), history=history or (), on_ray=on_ray, **dialect
    )


@app.command()
@with_dialect_options
def recommend(
    run: Run,
    output: Output,
    k: Annotated[int, typer.Option("-k", help="Items for each user.")] = 100,
    users: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="For whom; by default, all.")
    ] = None,
    exclude: Exclude = None,
    history: History = None,
    items: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="From which; by default, all.")
    ] = None,
    on_ray: OnRay = False,
    **dialect: Any,
) -> None:
    """Write each user's best unseen items as Parquet."""
    files = {"users": users, "exclude": exclude, "history": history, "items": items}
    given: dict[str, Any] = {name: paths for name, paths in files.items() if paths}
    distrec.recommend(run, output, k, on_ray=on_ray, **given, **dialect)


@app.command()
def vectors(run: Run, out: Annotated[str, typer.Argument(help="The folder to write.")]) -> None:
    """Write a ranking model's user and item vectors as Parquet."""
    distrec.export_vectors(run, out)


@app.command()
@with_dialect_options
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
    history: History = None,
    as_json: AsJson = False,
    **dialect: Any,
) -> None:
    """Score two runs on the same rows. Exit with 1 if RUN is worse."""
    report = distrec.compare(
        run,
        other_run,
        data,
        absent or (),
        tolerance=tolerance,
        exclude=exclude or (),
        history=history or (),
        **dialect,
    )
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_comparison(report)
    raise typer.Exit(int(report["worse"]))
