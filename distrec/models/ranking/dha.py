"""Deep Heterogeneous Autoencoders (Li et al., ICDM 2018). docs/ranking.md gives our reading of them."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import nn

from distrec.config import ModelSettings
from distrec.errors import InputError, did_you_mean
from distrec.models.ranking.base import Loss, Network, Ranker, Side
from distrec.models.ranking.feeding import Feed
from distrec.models.ranking.regression import AddUp, Ridge
from distrec.models.ranking.sequence import Recurrent
from distrec.models.ranking.sources import HISTORY, PROFILE, Entities, Shape, Source
from distrec.models.ranking.stacked import Stacked

ALL_FEATURES = "all features"
RIDGE_STRENGTH, RIDGE_SHARE = 15.0, 0.65
_PROFILE_KINDS = ("category", "number")


class Fused(Network):
    """An autoencoder for each source, joined by fusion layers: equation 3."""

    def __init__(self, shape: Shape, sources: dict[Source, list[int]], settings: ModelSettings) -> None:
        super().__init__(shape, settings)
        self.branches: Any = nn.ModuleList()
        for source, widths in sources.items():
            self.add_source(source, widths[0], widths[0])
            ordered = source.length > 0
            self.branches.append(
                Recurrent(source.name, source.size, widths) if ordered else Stacked(source.name, widths)
            )
        self.code_widths = [widths[-1] for widths in sources.values()]
        self.fusion = nn.Linear(sum(self.code_widths), settings.dim)
        self.deeper = nn.ModuleList(
            nn.Linear(settings.dim, settings.dim) for _ in range(settings.fusion_layers - 1)
        )
        self.fission = nn.Linear(settings.dim, sum(self.code_widths))

    def encode(self, feed: Feed) -> torch.Tensor:
        return self.fusion(self._codes(feed))

    def reconstruct(self, feed: Feed) -> tuple[torch.Tensor, torch.Tensor]:
        phi = self.encode(feed)
        codes = self._unfused(phi).split(self.code_widths, 1)
        return phi, sum(it.loss(feed, code) for it, code in zip(self.branches, codes, strict=True))  # type: ignore[return-value]

    def pretraining(self) -> list[Loss]:
        layers = range(max(branch.depth for branch in self.branches))
        return [*(partial(self._layer_loss, layer) for layer in layers), self._fusion_loss]

    def _layer_loss(self, layer: int, feed: Feed) -> torch.Tensor:
        return sum(it.layer_loss(feed, layer) for it in self.branches if layer < it.depth)  # type: ignore[return-value]

    def _fusion_loss(self, feed: Feed) -> torch.Tensor:
        with torch.no_grad():
            codes = self._codes(feed, clean=True)
        return (self._unfused(self.fusion(feed.noised(codes, "fusion"))) - codes).square().mean(1)

    def _codes(self, feed: Feed, clean: bool = False) -> torch.Tensor:
        return torch.cat([branch.encode(feed, clean=clean) for branch in self.branches], 1)

    def _unfused(self, phi: torch.Tensor) -> torch.Tensor:
        for layer in self.deeper:
            phi = torch.tanh(layer(phi))
        return torch.tanh(self.fission(phi))


class Blended(Fused):
    """A new entity goes between its code and a ridge regression on the same features.

    The network finds how features combine, but is slow to learn weak linear effects. A blend beats both.
    """

    def __init__(self, shape: Shape, sources: dict[Source, list[int]], settings: ModelSettings) -> None:
        super().__init__(shape, sources, settings)
        fields = [field for source in sources if not source.of_pairs for field in source.fields]
        self.sources.append(Source.of_features(ALL_FEATURES, fields))
        self.ridge = Ridge(self.sources[-1], settings.dim, RIDGE_STRENGTH)

    def suggest(self, feed: Feed) -> torch.Tensor:
        return super().suggest(feed).lerp(self.ridge(feed.entities), RIDGE_SHARE)

    def learn_to_place(self, entities: Entities, factors: torch.Tensor, add_up: AddUp) -> None:
        super().learn_to_place(entities, factors, add_up)
        self.ridge.fit(entities, factors, add_up)


class DHA(Ranker):
    defaults: ClassVar = {"model.hidden": [64]}
    pull_share = 0.9

    @staticmethod
    def side(shape: Shape, settings: ModelSettings) -> Side:
        given = getattr(settings, f"{shape.side}_sources")
        sources = {source.name: source for source in _sources(shape, settings)}
        for name in given.keys() - sources.keys():
            hint = did_you_mean(name, sources) or f" It has {', '.join(sources)}."
            raise InputError(f"model.{shape.side}_sources: the side has no source {name!r}.{hint}")
        widths = {source: given.get(name, settings.hidden) for name, source in sources.items()}
        kept = {source: own for source, own in widths.items() if own}
        if not kept:
            return Side(settings)
        return (Fused if all(source.of_pairs for source in kept) else Blended)(shape, kept, settings)


def _sources(shape: Shape, settings: ModelSettings) -> list[Source]:
    """Categories and numbers make up the profile. Every other feature is a source of its own."""
    sources = [shape.pairs()]
    if shape.side == "user" and settings.history:
        sources.append(shape.pairs(HISTORY, settings.history))
    if profile := [field for field in shape.features if field.kind in _PROFILE_KINDS]:
        sources.append(Source.of_features(PROFILE, profile))
    taken = {ALL_FEATURES, *(source.name for source in sources)}
    for field in shape.features:
        if field.kind not in _PROFILE_KINDS:
            name = f"{field.name} column" if field.name in taken else field.name
            sources.append(Source.of_features(name, [field], ordered=field.kind == "sequence"))
    return sources
