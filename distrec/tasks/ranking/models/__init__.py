"""The ranking models, one file each, and the parts that they share."""

import torch

from distrec.config import Config, typed_settings
from distrec.errors import InputError, did_you_mean
from distrec.features.layout import Layout
from distrec.hashing import seed_of
from distrec.tasks.ranking.models.asdae import ASDAE
from distrec.tasks.ranking.models.autorec import AutoRec
from distrec.tasks.ranking.models.base import ALS, FactorPrior, RankerSpec
from distrec.tasks.ranking.models.dcf import DCF
from distrec.tasks.ranking.models.dha import CDL, DHA
from distrec.tasks.ranking.models.sources import SideSpec

RANKERS: dict[str, type[RankerSpec]] = {
    "dha": DHA,
    "als": ALS,
    "cdl": CDL,
    "dcf": DCF,
    "asdae": ASDAE,
    "autorec": AutoRec,
}
OTHER_SIDE = {"user": "item", "item": "user"}


def ranker_class(name: str) -> type[RankerSpec]:
    if name not in RANKERS:
        hint = did_you_mean(name, RANKERS) or f" Known: {', '.join(RANKERS)}."
        raise InputError(f"model.name: there is no ranking model {name!r}.{hint}")
    return RANKERS[name]


def build_prior(config: Config, layout: Layout, side: str, others: int) -> FactorPrior:
    """One side's model, whose first weights follow from the seed. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_of("model", side, config.train.seed))
        spec = SideSpec(side, layout.of_side(side), others, config.sampling.cold_ratio)
        ranker = ranker_class(config.model.name)
        return ranker.side(spec, typed_settings(config.model, ranker.Settings))
