"""Write docs/config.md from the schema. A test checks that it is up to date."""

import re
from pathlib import Path

import yaml

from distrec.config import schema
from distrec.models import MODELS
from distrec.models.ranking import RANKERS
from distrec.training import defaults

PAGE = Path(__file__).with_name("config.md")
SECTIONS = {
    "Top level": schema.Config,
    "`data`": schema.Data,
    "`user` and `item`": schema.Entity,
    "`context`": schema.Context,
    "A feature": schema.Feature,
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
ONLY = {
    (section, key): label
    for label, keys in (("Ranking only. ", schema.RANKING_KEYS), ("Not for ranking. ", schema.ROW_KEYS))
    for section, own in (keys | {"user` and `item": keys.get("user", ())}).items()
    for key in own
}
FROM_ROWS = {
    "epochs": f"{defaults.ROWS_TO_TRAIN_ON:,} / rows, from 1 to {defaults.MOST_EPOCHS}",
    "batch_size": f"a power of two near rows / {defaults.STEPS_PER_EPOCH}, from {defaults.SMALLEST_BATCH} "
    f"to {defaults.LARGEST_BATCH}",
    "learning_rate": ", ".join(f"{rate} with {name}" for name, rate in defaults.LEARNING_RATES.items()),
    "l2": "the model's prior / rows",
}
RANKING = f"""These take the place of the defaults above.

- `model.half_life` is {defaults.HALF_LIFE} if `data.time` is set.
- `model.confidence` is {defaults.CONFIDENCE} over the root of the pairs' density,
  half of that with a `half_life`, and at most {defaults.MOST_CONFIDENCE}.
- `model.ridge` and `model.pull` add up to {defaults.REGULARISATION} (√a + √b) (1 + confidence)^(2/3).
  Here a and b are the pairs of a random pair's user and of its item.
- `train.steps` rises until an epoch meets a quarter of the larger side.
"""


def shown(value) -> str:
    return f"`{yaml.safe_dump(value, default_flow_style=True).removesuffix('...' + chr(10)).strip()}`"


def listed(settings: dict) -> str:
    return ", ".join(f"`{key}={shown(value)[1:]}" for key, value in settings.items())


def page() -> str:
    lines = [INTRODUCTION]
    for title, section in SECTIONS.items():
        lines += [f"## {title}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for name, field in section.model_fields.items():
            if field.description:
                default = (
                    "required"
                    if field.is_required()
                    else ""
                    if field.default is None
                    else shown(field.default)
                )
                default = FROM_ROWS.get(name, default) if section is schema.Train else default
                choices = re.fullmatch(r"typing\.Literal\[(.*)\]", str(field.annotation))
                only = ONLY.get((title.strip("`"), name), "")
                meaning = (
                    only
                    + " ".join(field.description.split())
                    + (f" One of {choices[1]}.".replace("'", "`") if choices else "")
                )
                lines.append(f"| `{name}` | {default} | {meaning} |")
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
    lines.append(f"| all | | {listed(defaults.RANKING)} |")
    lines += [f"| `{name}` | {it.pull_share:g} | {listed(it.defaults)} |" for name, it in RANKERS.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
