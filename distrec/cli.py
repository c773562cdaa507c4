"""The `distrec` command: a thin shell around the Python interface."""

import json
import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

import distrec
from distrec.errors import InputError
from distrec.progress import plain_console

app = typer.Typer(
    help="Train recommenders on click logs, in one process or on a Ray cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigFile = Annotated[str, typer.Argument(help="A YAML config.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="Settings such as train.epochs=3.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the run in the output.")]
Run = Annotated[str, typer.Argument(help="The output folder of a finished run.")]
Absent = Annotated[list[str] | None, typer.Option(metavar="COL", help="A feature that the rows lack.")]
Output = Annotated[str, typer.Argument(help="One file if it ends in .parquet, else a folder.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="FILE", help="Pairs to leave out, as seen.")]
OnRay = Annotated[bool, typer.Option("--on-ray", help="Share the work out on Ray.")]
_LISTS = ("--keep", "--absent", "--exclude", "--history", "--users", "--items")
_SINGLES = ("-k",)


@app.command()
def train(
    config: ConfigFile,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    on_ray: Annotated[bool, typer.Option("--on-ray", hidden=True)] = False,
) -> None:
    """Train a model, and report it on held-out rows."""
    from distrec.config import Cluster, load_config

    checked = load_config(config, overrides or ())
    if on_ray and checked.cluster is None:
        checked = checked.model_copy(update={"cluster": Cluster()})
    _print_run(distrec.train(checked, overwrite=overwrite))


@app.command()
def tune(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Search settings with Ray Tune, and keep the best model and its config."""
    _print_run(distrec.tune(config, *overrides or (), overwrite=overwrite))


@app.command()
def evaluate(
    run: Run,
    data: Annotated[str, typer.Argument(help="Labelled rows: a file, folder or glob.")],
    absent: Absent = None,
    exclude: Exclude = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Report a trained model's metrics on labelled rows."""
    figures = distrec.evaluate(run, data, absent or (), exclude=exclude or ())
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        _print_figures(figures)


@app.command()
def predict(
    run: Run,
    rows: Annotated[str, typer.Argument(metavar="INPUT", help="Rows to score: a file, folder or glob.")],
    output: Output,
    keep: Annotated[list[str] | None, typer.Option(metavar="COL", help="Columns to pass through.")] = None,
    absent: Absent = None,
    on_ray: OnRay = False,
) -> None:
    """Score rows, and write their IDs and scores as Parquet."""
    distrec.predict(run, rows, output, keep or (), absent or (), on_ray=on_ray)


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
) -> None:
    """Write each user's best unseen items as Parquet."""
    files: dict[str, Any] = {"users": users, "exclude": exclude, "history": history, "items": items}
    distrec.recommend(run, output, k, on_ray=on_ray, **{name: it for name, it in files.items() if it})


@app.command()
def vectors(run: Run, out: Annotated[str, typer.Argument(help="The folder to write.")]) -> None:
    """Write a ranking model's user and item vectors as Parquet."""
    distrec.export_vectors(run, out)


@app.command()
def generate(
    out: Annotated[str, typer.Argument(help="The folder to write.")],
    rows: Annotated[int, typer.Option(help="Rows in the log.")] = 200_000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same log.")] = 0,
) -> None:
    """Write a made-up click log, and a config that trains on it."""
    config = distrec.generate(out, rows, seed)
    plain_console().print(f"Wrote {rows:,} made-up rows. Train on them with: distrec train {config}")


def main(arguments: list[str] | None = None) -> None:
    try:
        app(_with_lists_spelt_out(sys.argv[1:] if arguments is None else arguments), prog_name="distrec")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


def _with_lists_spelt_out(arguments: list[str]) -> list[str]:
    """After a command's own arguments, `--keep a b` means `--keep a --keep b`, which is what Typer reads."""
    needed = {"evaluate": 3, "predict": 4, "recommend": 3}.get(arguments[0] if arguments else "", 0)
    spelt: list[str] = []
    option = None
    for argument in arguments:
        if argument.startswith("-"):
            option = argument if argument in _LISTS else None
        elif spelt and spelt[-1] in (*_LISTS, *_SINGLES):
            pass
        elif needed:
            needed -= 1
        elif option:
            spelt.append(option)
        spelt.append(argument)
    return spelt


def _print_run(metrics: Mapping[str, Any]) -> None:
    parts = [part for part in ("valid", "test") if part in metrics]
    _print_figures({f"{part} {name}": figures for part in parts for name, figures in metrics[part].items()})
    size, speed = metrics["train"], metrics["speed"]
    plain_console().print(
        f"Epochs: {size['epochs']}, of {size['rows']:,} rows, at {speed['train_rows_per_s']:,.0f} rows/s."
    )


def _print_figures(by_name: Mapping[str, Mapping[str, Any]]) -> None:
    if not by_name:
        return
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for metric in next(iter(by_name.values())):
        table.add_column(metric, justify="right")
    for name, figures in by_name.items():
        cells = (
            "-" if it is None else f"{it:,}" if isinstance(it, int) else f"{it:.4f}"
            for it in figures.values()
        )
        if figures["rows"]:
            table.add_row(name, *cells)
    plain_console().print(table)
