"""The ranking models, one file each, and the parts that they share."""

import torch

from distrec.config import Config
from distrec.errors import InputError, did_you_mean
from distrec.features.layout import Layout
from distrec.hashing import seed_of
from distrec.models.ranking.als import ALS
from distrec.models.ranking.asdae import ASDAE
from distrec.models.ranking.autorec import AutoRec
from distrec.models.ranking.base import Ranker, Side
from distrec.models.ranking.cdl import CDL
from distrec.models.ranking.dcf import DCF
from distrec.models.ranking.dha import DHA
from distrec.models.ranking.sources import Shape

RANKERS: dict[str, type[Ranker]] = {
    "dha": DHA,
    "als": ALS,
    "cdl": CDL,
    "dcf": DCF,
    "asdae": ASDAE,
    "autorec": AutoRec,
}
OTHER_SIDE = {"user": "item", "item": "user"}


def ranker_class(name: str) -> type[Ranker]:
    if name not in RANKERS:
        hint = did_you_mean(name, RANKERS) or f" Known: {', '.join(RANKERS)}."
        raise InputError(f"model.name: there is no ranking model {name!r}.{hint}")
    return RANKERS[name]


def build_side(config: Config, layout: Layout, side: str, others: int) -> Side:
    """One side's model, whose first weights follow from the seed. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_of("model", side, config.train.seed))
        shape = Shape(side, layout.of_side(side), others, config.sampling.cold_ratio)
        return ranker_class(config.model.name).side(shape, config.model)
