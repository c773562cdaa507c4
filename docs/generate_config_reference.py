"""Write docs/config.md from the schema. A test checks that it is up to date."""

import re
from pathlib import Path

import yaml

from distrec.config import Key, schema
from distrec.models import MODELS
from distrec.tasks.base import STEPS_PER_EPOCH
from distrec.tasks.pointwise import task as pointwise
from distrec.tasks.ranking import task as ranking
from distrec.tasks.ranking.models import RANKERS
from distrec.tasks.settings import LEARNING_RATES

PAGE = Path(__file__).with_name("config.md")
SECTIONS = {
    "Top level": schema.Config,
    "`data`": schema.Data,
    "`user` and `item`": schema.Entity,
    "`context`": schema.Context,
    "A feature": schema.Feature,
    "`counters`": schema.Counters,
    "`model`": schema.ModelSettings,
    "`sampling`": schema.Sampling,
    "`train`": schema.Train,
    "`cluster`": schema.Cluster,
    "`tune`": schema.Tune,
}
INTRODUCTION = """# Config reference

One YAML file describes a run. `key=value` arguments override it, as in `train.epochs=3` or
`'model.hidden=[64, 32]'`. An unknown key is refused, and a key with no value takes its default. Relative
paths start at the working folder. `<output>/config.yaml` has every setting that a run used.

This page is written by `python docs/generate_config_reference.py`.
"""
ONLY = {Key.RANKING_ONLY: "Ranking only. ", Key.POINTWISE_ONLY: "Not for ranking. "}
FROM_ROWS = {
    "epochs": f"{pointwise.ROWS_TO_TRAIN_ON:,} / rows, from 1 to {pointwise.MAX_EPOCHS}",
    "batch_size": f"a power of two near rows / {STEPS_PER_EPOCH}, from {pointwise.SMALLEST_BATCH} "
    f"to {pointwise.LARGEST_BATCH}",
    "learning_rate": ", ".join(f"{rate} with {name}" for name, rate in LEARNING_RATES.items()),
    "l2": f"the model's prior / rows, times {pointwise.COUNTERS_PRIOR} for clicks with counters",
}
RANKING = f"""These take the place of the defaults above.

- `model.half_life` is {ranking.HALF_LIFE} if `data.time` is set.
- `model.confidence` is {ranking.CONFIDENCE} over the root of the pairs' density,
  half of that with a `half_life`, and at most {ranking.MAX_CONFIDENCE}.
- `model.ridge` and `model.pull` add up to {ranking.REGULARISATION} (√a + √b) (1 + confidence)^(2/3).
  Here a and b are the pairs of a random pair's user and of its item.
- `train.steps` rises until an epoch meets a quarter of the larger side.
"""


def shown(value) -> str:
    return f"`{yaml.safe_dump(value, default_flow_style=True).removesuffix('...' + chr(10)).strip()}`"


def listed(settings: dict) -> str:
    return ", ".join(f"`{key}={shown(value)[1:]}" for key, value in settings.items())


def rows_of(section: type) -> list[str]:
    rows = []
    for name, field in section.model_fields.items():
        if field.description and name in section.__annotations__:
            default = (
                "" if field.default is None else "required" if field.is_required() else shown(field.default)
            )
            default = FROM_ROWS.get(name, default) if section is schema.Train else default
            choices = re.fullmatch(r"typing\.Literal\[(.*)\]", str(field.annotation))
            meaning = "".join(label for flag, label in ONLY.items() if name in section.keys_with(flag))
            meaning += " ".join(field.description.split())
            meaning += f" One of {choices[1]}.".replace("'", "`") if choices else ""
            rows.append(f"| `{name}` | {default} | {meaning} |")
    return rows


def page() -> str:
    lines = [INTRODUCTION]
    declared = dict.fromkeys(
        kind
        for model in (MODELS | RANKERS).values()
        for kind in reversed(model.Settings.__mro__)
        if issubclass(kind, schema.ModelSettings)
    )
    for title, section in SECTIONS.items():
        lines += [f"## {title}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [
            row
            for kind in (declared if section is schema.ModelSettings else [section])
            for row in rows_of(kind)
        ]
        lines.append("")
    lines += [
        "## Each model's own defaults\n",
        "| Model | Prior | Defaults that differ from the above |",
        "|---|--:|---|",
    ]
    for name, model in MODELS.items():
        lines.append(f"| `{name}` | {model.prior:g} | {listed(model.defaults)} |")
    lines += [
        "\n## Defaults for ranking\n",
        RANKING,
        "| Model | Share of `pull` | Defaults |",
        "|---|--:|---|",
    ]
    lines.append(f"| all | | {listed(ranking.DEFAULTS)} |")
    lines += [f"| `{name}` | {it.pull_share:g} | {listed(it.defaults)} |" for name, it in RANKERS.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
