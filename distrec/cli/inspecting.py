"""The commands that look at data without training on it."""

import typer

app = typer.Typer()
