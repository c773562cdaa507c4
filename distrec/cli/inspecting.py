"""The commands that look at data without training on it."""

from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import distrec
from distrec.cli.arguments import ConfigFile, Decimal, Encoding, Overrides, Overwrite, Quoted, Separator
from distrec.errors import InputError

app = typer.Typer()

Table = Annotated[str | None, typer.Option(metavar="PATH", help="A side table with the ID and features.")]


class SingleOptions(TyperCommand):
    """Refuses an option that is given twice, of which Typer would keep the last in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1:
                raise InputError(
                    f"{option.opts[0]} is given {count} times, but it takes one value. Keep one."
                )
        return super().parse_args(ctx, args)


@app.command(cls=SingleOptions)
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
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    quoted: Quoted = None,
) -> None:
    """Print a drafted config for a log."""
    options = {"separator": separator, "encoding": encoding, "decimal": decimal, "quoted": quoted}
    draft = distrec.init(
        data, user=user, item=item, label=label, user_table=user_table, item_table=item_table, **options
    )
    typer.echo(draft.encode(), nl=False)  # A config is UTF-8, whatever the terminal is.


@app.command()
def check(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Say what training would meet, without training. Exit with 2 if it would be stopped."""
    report = distrec.check(config, *overrides or (), overwrite=overwrite)
    print(report)
    if report.problems:
        raise typer.Exit(2)
