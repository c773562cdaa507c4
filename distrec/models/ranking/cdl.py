"""Collaborative deep learning (Wang, Wang and Yeung, 2015): one autoencoder, of the items' content."""

from typing import ClassVar

from distrec.config import ModelSettings
from distrec.models.ranking.base import Ranker, Side
from distrec.models.ranking.dha import Fused
from distrec.models.ranking.sources import Shape


class CDL(Ranker):
    defaults: ClassVar = {"model.hidden": [128]}
    pull_share = 0.9

    @staticmethod
    def side(shape: Shape, settings: ModelSettings) -> Side:
        if shape.side == "user" or not (shape.features and settings.hidden):
            return Side(settings)
        return Fused(shape, dict.fromkeys(shape.content(), settings.hidden), settings)
