"""CC-CC: Shi et al., "Adaptive Feature Sampling for Recommendation with Missing Content Feature Values".

Equation numbers are the paper's. benchmarks/papers.md lists where this departs from it.
"""

from typing import Annotated, Any, ClassVar

import torch
from torch import nn

from distrec.config import Key, ModelSettings
from distrec.embeddings.tables import INITIAL_DEVIATION
from distrec.errors import InputError
from distrec.features.layout import UNKNOWN, Field, Layout
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.field_embeddings import LargeField
from distrec.models.blocks.fields import Fields
from distrec.models.blocks.layers import MLP, FoldedLinear
from distrec.models.blocks.lrp import LayerNorm, dot, gate

ATTENTION_WIDTH = 16


class CCCCSettings(ModelSettings):
    linear: Annotated[bool, Key.FIXED_IN_WARM_START] = True
    """Whether `cccc` has its linear module."""
    bi_interaction: Annotated[bool, Key.FIXED_IN_WARM_START] = True
    """Whether the towers of `cccc` have their bi-interaction layer."""


class Tower(nn.Module):
    """The user's or the item's half: a CF vector from its ID, and a content vector from its features."""

    def __init__(self, id_field: Field, features: list[Field], settings: CCCCSettings) -> None:
        super().__init__()
        self.dropout, self.linear = settings.dropout, settings.linear
        self.id = LargeField(id_field, settings.dim)
        self.features = Fields(features, settings.dim)
        widths = [*settings.hidden, settings.dim]
        self.first_layer = FoldedLinear(self.features, widths[0], pairs=settings.bi_interaction)
        self.later_layers = MLP(widths, settings.dropout)
        self.norm = LayerNorm(settings.dim)
        # At unit scale, the product of two content vectors would start far larger than any label.
        nn.init.constant_(self.norm.weight, 1.6 / settings.dim**0.5)

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The CF vector [B, k], the content vector [B, k], and the ID's bias plus linear weights [B]."""
        identity, features = self.id(batch), self.features(batch)
        collaborative = identity.vector
        if batch.noise:  # Cold sampling shows attention what an untrained vector looks like.
            cold = batch.codes[:, self.id.spec.field.slots] == UNKNOWN
            deviation = (cold * INITIAL_DEVIATION).to(collaborative.dtype)
            collaborative = torch.addcmul(collaborative, deviation, batch.noise.normal(collaborative))

        content = self.later_layers(self.first_layer(features), batch)  # Eq. 5, and the layers above it.
        content = self.norm(batch.dropout(content, self.dropout))
        linear = identity.weight + features.linear if self.linear else identity.weight
        return batch.dropout(collaborative, self.dropout), content, linear


class Attention(nn.Module):
    """Gives a CF vector's share [B] against a content vector's. Users and items share it."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.dropout = settings.dropout
        self.layer = nn.Linear(settings.dim, ATTENTION_WIDTH)
        self.head = nn.Parameter(torch.empty(ATTENTION_WIDTH))
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=INITIAL_DEVIATION)

    def forward(self, collaborative: torch.Tensor, content: torch.Tensor, batch: Batch) -> torch.Tensor:
        vectors = (collaborative, content)
        first, second = (batch.dropout(self.layer(vector).tanh(), self.dropout) for vector in vectors)
        return gate(torch.sigmoid((first - second) @ self.head)).float()  # Eq. 6: a softmax of two.


class CCCC(Model):
    Settings = CCCCSettings
    defaults: ClassVar[dict[str, Any]] = {
        "train.optimizer": "adagrad",
        "train.table_learning_rate": 0.1,
        "train.patience": 5,
    }
    prior = 5.6
    layers_share_of_l2 = 1.0

    def __init__(self, layout: Layout, settings: CCCCSettings) -> None:
        super().__init__()
        if not (settings.linear or layout.logged_ids or layout.features("user", "item")):
            raise InputError(
                f"Without model.linear, {settings.name} reads no context features, and this log has "
                "nothing else. Set model.linear=true, or leave model.name out."
            )
        self.user, self.item = (Tower(field, layout.features(field.side), settings) for field in layout.ids)
        self.attention = Attention(settings)
        self.context = Fields(layout.features("context", "cross") if settings.linear else [], dim=0)
        self.bias = nn.Parameter(torch.zeros(()))
        self.head_weights = (1.0, settings.gamma, settings.gamma) if settings.gamma else (1.0,)  # Eq. 12

    def forward(self, batch: Batch) -> torch.Tensor:
        user_cf, user_content, user_linear = self.user(batch)
        item_cf, item_content, item_linear = self.item(batch)
        user_share = self.attention(user_cf, user_content, batch)
        item_share = self.attention(item_cf, item_content, batch)
        linear = self.bias + user_linear + item_linear + self.context(batch).linear  # Eq. 8, 9 and 11

        # Eq. 7 blends each side's vectors. Blending their four products is the same, at half the cost.
        both_cf, both_content = dot(user_cf, item_cf), dot(user_content, item_content)
        with_user_cf = torch.lerp(dot(user_cf, item_content), both_cf, item_share)
        with_user_content = torch.lerp(both_content, dot(user_content, item_cf), item_share)
        heads = [torch.lerp(with_user_content, with_user_cf, user_share)]
        if self.training and len(self.head_weights) > 1:
            heads += [both_cf, both_content]
        return linear + torch.stack(heads)  # Eq. 10


class ACCM(CCCC):
    """Shi et al., "Attention-based Adaptive Model to Unify Warm and Cold Starts Recommendation".

    It is CC-CC's forerunner, with neither the linear module nor the bi-interaction.
    """

    defaults = CCCC.defaults | {"model.linear": False, "model.bi_interaction": False}
