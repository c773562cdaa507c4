"""The command that decides between two runs."""

import typer

app = typer.Typer()
