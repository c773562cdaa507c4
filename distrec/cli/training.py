"""The commands that lead to a run: getting data, inspecting it, training and tuning."""

from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import distrec
from distrec.cli.arguments import ConfigFile, Overrides, Overwrite, with_dialect_options
from distrec.cli.printing import print_run
from distrec.errors import InputError
from distrec.progress import plain_console

app = typer.Typer()

Table = Annotated[str | None, typer.Option(metavar="PATH", help="A side table with the ID and features.")]


class _SingleOptions(TyperCommand):
    """Refuses an option that is given twice, of which Typer would keep the last in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1:
                raise InputError(
                    f"{option.opts[0]} is given {count} times, but it takes one value. Keep one."
                )
        return super().parse_args(ctx, args)


@app.command(cls=_SingleOptions)
@with_dialect_options
def init(
    data: Annotated[str, typer.Argument(help="A file, folder or glob: the log, and any side tables.")],
    user: Annotated[
        str | None, typer.Option(metavar="COL", help="The user's ID, if the log has one.")
    ] = None,
    item: Annotated[
        str | None, typer.Option(metavar="COL", help="The item's ID, if the log has one.")
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COL", help="What to predict; none to rank.")] = None,
    user_table: Table = None,
    item_table: Table = None,
    **dialect: Any,
) -> None:
    """Print a drafted config for a log."""
    tables = {"user_table": user_table, "item_table": item_table}
    draft = distrec.init(data, user=user, item=item, label=label, **tables, **dialect)
    typer.echo(draft.encode(), nl=False)  # A config is UTF-8, whatever the terminal is.


@app.command()
def check(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Say what training would meet, without training. Exit with 2 if it would be stopped."""
    report = distrec.check(config, *overrides or (), overwrite=overwrite)
    print(report)
    if report.problems:
        raise typer.Exit(2)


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
    print_run(distrec.train(checked, overwrite=overwrite))


@app.command()
def tune(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Search settings with Ray Tune, and keep the best model and its config."""
    print_run(distrec.tune(config, *overrides or (), overwrite=overwrite))


@app.command()
def dataset(
    name: Annotated[
        str, typer.Argument(help="ml-100k, ml-1m, ml-10m, kuairand, zhihurec, criteo, avazu, ebnerd or mind.")
    ],
    source: Annotated[str, typer.Argument(help="The download: a folder, a .zip, a .tar.gz or its one file.")],
    out: Annotated[str, typer.Argument(help="The folder to write.")],
) -> None:
    """Convert a downloaded public set to Parquet, with a config that trains on it."""
    config = distrec.dataset(name, source, out)
    plain_console().print(f"Converted {name}. Train on it with: distrec train {config}")


@app.command()
def generate(
    out: Annotated[str, typer.Argument(help="The folder to write.")],
    rows: Annotated[int, typer.Option(help="Rows in the log.")] = 200_000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same log.")] = 0,
) -> None:
    """Write a made-up click log, and a config that trains on it."""
    config = distrec.generate(out, rows, seed)
    plain_console().print(f"Wrote {rows:,} made-up rows. Train on them with: distrec train {config}")
