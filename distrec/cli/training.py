"""The commands that make a run."""

from typing import Annotated

import typer

import distrec
from distrec.cli.arguments import ConfigFile, Overrides, Overwrite
from distrec.cli.printing import print_run

app = typer.Typer()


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
