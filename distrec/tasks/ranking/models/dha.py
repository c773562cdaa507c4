"""Deep Heterogeneous Autoencoders (Li et al., ICDM 2018). benchmarks/papers.md gives our reading of them."""

from functools import partial
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import nn

from distrec.config import Config, ModelSettings, typed_settings
from distrec.config.learning import Widths
from distrec.errors import InputError, did_you_mean
from distrec.tasks.ranking.models.autoencoders import SequenceAutoencoder, StackedAutoencoder
from distrec.tasks.ranking.models.base import AutoencoderPrior, FactorPrior, Loss, RankerSpec
from distrec.tasks.ranking.models.batch import AutoencoderBatch
from distrec.tasks.ranking.models.regression import AllReduce, Ridge
from distrec.tasks.ranking.models.sources import HISTORY, PROFILE, Entities, SideSpec, Source

ALL_FEATURES = "all features"
RIDGE_STRENGTH, RIDGE_SHARE = 15.0, 0.65
HISTORY_LENGTH = 10
_PROFILE_KINDS = ("category", "number")


class FusionSettings(ModelSettings):
    fusion_layers: int = Field(default=1, ge=1, le=8)
    """The layers that join the sources of `dha` and `cdl`."""


class DHASettings(FusionSettings):
    history: int = Field(default=0, ge=0, le=4096)
    """The length of the sequence that `dha` builds from each user's latest items. It needs `data.time`."""
    user_sources: dict[str, Widths] = Field(default={})
    """For `dha`, a source's own widths, by its name, in place of `hidden`. `[]` leaves the source out."""
    item_sources: dict[str, Widths] = Field(default={})
    """The same for items."""


class DHANetwork(AutoencoderPrior):
    """An autoencoder for each source, joined by fusion layers: equation 3."""

    def __init__(self, spec: SideSpec, sources: dict[Source, list[int]], settings: FusionSettings) -> None:
        super().__init__(spec, settings)
        self.branches: Any = nn.ModuleList()
        for source, widths in sources.items():
            self.add_source(source, widths[0], widths[0])
            if source.length:
                self.branches.append(SequenceAutoencoder(source.name, source.size, widths))
            else:
                self.branches.append(StackedAutoencoder(source.name, widths))
        self.code_widths = [widths[-1] for widths in sources.values()]
        self.fusion = nn.Linear(sum(self.code_widths), settings.dim)
        self.deeper = nn.ModuleList(
            nn.Linear(settings.dim, settings.dim) for _ in range(settings.fusion_layers - 1)
        )
        self.fission = nn.Linear(settings.dim, sum(self.code_widths))

    def encode(self, batch: AutoencoderBatch) -> torch.Tensor:
        return self.fusion(self._codes(batch))

    def reconstruct(self, batch: AutoencoderBatch) -> tuple[torch.Tensor, torch.Tensor]:
        phi = self.encode(batch)
        codes = self._unfused(phi).split(self.code_widths, 1)
        return phi, sum(branch.loss(batch, code) for branch, code in zip(self.branches, codes, strict=True))  # type: ignore[return-value]

    def pretraining(self) -> list[Loss]:
        layers = range(max(branch.depth for branch in self.branches))
        return [*(partial(self._layer_loss, layer) for layer in layers), self._fusion_loss]

    def _layer_loss(self, layer: int, batch: AutoencoderBatch) -> torch.Tensor:
        return sum(branch.layer_loss(batch, layer) for branch in self.branches if layer < branch.depth)  # type: ignore[return-value]

    def _fusion_loss(self, batch: AutoencoderBatch) -> torch.Tensor:
        with torch.no_grad():
            codes = self._codes(batch, clean=True)
        return (self._unfused(self.fusion(batch.noised(codes, "fusion"))) - codes).square().mean(1)

    def _codes(self, batch: AutoencoderBatch, clean: bool = False) -> torch.Tensor:
        return torch.cat([branch.encode(batch, clean=clean) for branch in self.branches], 1)

    def _unfused(self, phi: torch.Tensor) -> torch.Tensor:
        for layer in self.deeper:
            phi = torch.tanh(layer(phi))
        return torch.tanh(self.fission(phi))


class DHAWithRidge(DHANetwork):
    """A new entity goes between its code and a ridge regression on the same features.

    The network finds how features combine, but is slow to learn weak linear effects. A blend beats both.
    """

    def __init__(self, spec: SideSpec, sources: dict[Source, list[int]], settings: FusionSettings) -> None:
        super().__init__(spec, sources, settings)
        fields = [field for source in sources if not source.of_pairs for field in source.fields]
        self.sources.append(Source.of_features(ALL_FEATURES, fields))
        self.ridge = Ridge(self.sources[-1], settings.dim, RIDGE_STRENGTH)

    def suggest(self, batch: AutoencoderBatch) -> torch.Tensor:
        return super().suggest(batch).lerp(self.ridge(batch.entities), RIDGE_SHARE)

    def fit_cold_start(self, entities: Entities, factors: torch.Tensor, all_reduce: AllReduce) -> None:
        super().fit_cold_start(entities, factors, all_reduce)
        self.ridge.fit(entities, factors, all_reduce)


class DHA(RankerSpec):
    Settings = DHASettings
    defaults: ClassVar = {"model.hidden": [64]}
    pull_share = 0.9

    @staticmethod
    def defaults_from_columns(config: Config) -> dict[str, Any]:
        if typed_settings(config.model, DHASettings).history and not config.data.time:
            raise InputError("model.history needs data.time.")
        has_sequence = any(feature.kind == "sequence" for feature in config.user.features.values())
        return {"model.history": HISTORY_LENGTH} if config.data.time and not has_sequence else {}

    @staticmethod
    def side(spec: SideSpec, settings: DHASettings) -> FactorPrior:
        given = getattr(settings, f"{spec.side}_sources")
        sources = {source.name: source for source in _sources(spec, settings)}
        for name in given.keys() - sources.keys():
            hint = did_you_mean(name, sources) or f" It has {', '.join(sources)}."
            raise InputError(f"model.{spec.side}_sources: the side has no source {name!r}.{hint}")
        asked = {source: given.get(name, settings.hidden) for name, source in sources.items()}
        kept = {source: widths for source, widths in asked.items() if widths}
        if not kept:
            return FactorPrior(settings)
        network = DHANetwork if all(source.of_pairs for source in kept) else DHAWithRidge
        return network(spec, kept, settings)


class CDL(RankerSpec):
    """Collaborative deep learning (Wang, Wang and Yeung, 2015): one autoencoder, of the items' content."""

    Settings = FusionSettings
    defaults: ClassVar = {"model.hidden": [128]}
    pull_share = 0.9

    @staticmethod
    def side(spec: SideSpec, settings: FusionSettings) -> FactorPrior:
        if spec.side == "user" or not (spec.features and settings.hidden):
            return FactorPrior(settings)
        return DHANetwork(spec, dict.fromkeys(spec.content(), settings.hidden), settings)


def _sources(spec: SideSpec, settings: DHASettings) -> list[Source]:
    """Categories and numbers make up the profile. Every other feature is a source of its own."""
    sources = [spec.pairs()]
    if spec.side == "user" and settings.history:
        sources.append(spec.pairs(HISTORY, settings.history))
    if profile := [field for field in spec.features if field.kind in _PROFILE_KINDS]:
        sources.append(Source.of_features(PROFILE, profile))
    taken = {ALL_FEATURES, *(source.name for source in sources)}
    for field in spec.features:
        if field.kind not in _PROFILE_KINDS:
            name = f"{field.name} column" if field.name in taken else field.name
            sources.append(Source.of_features(name, [field], ordered=field.kind == "sequence"))
    return sources
