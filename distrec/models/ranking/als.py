"""Implicit-feedback ALS (Hu, Koren and Volinsky, 2008): the shared solver, with no side information."""

from distrec.config import ModelSettings
from distrec.models.ranking.base import Ranker, Side
from distrec.models.ranking.sources import Shape


class ALS(Ranker):
    @staticmethod
    def side(shape: Shape, settings: ModelSettings) -> Side:
        return Side(settings)
