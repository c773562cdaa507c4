"""The page's sections in their order, through the template."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from distrec.config import Config
from distrec.report import accuracy, features, newcomers, training
from distrec.report.run import Run
from distrec.report.summary import findings, subtitle

_SECTIONS = (
    accuracy.missing_values,
    newcomers.new_and_known,
    features.costs,
    accuracy.calibration,
    training.curves,
    training.sampling,
    training.warm_start,
    training.time_spent,
    accuracy.all_figures,
)
_TEMPLATES = Environment(
    loader=PackageLoader("distrec.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_report(config: Config, metrics: dict[str, Any]) -> bytes:
    run = Run(config, metrics)
    page = _TEMPLATES.get_template("page.html").render(
        name=config.output.rsplit("/", 1)[-1],
        subtitle=subtitle(run),
        findings=findings(run),
        sections=[section for build in _SECTIONS if (section := build(run))],
    )
    return page.encode(errors="replace")  # A path can hold bytes that are no text.
