"""ACCM: Shi et al., "Attention-based Adaptive Model to Unify Warm and Cold Starts Recommendation"."""

from typing import Any, ClassVar

from distrec.models.cccc import CCCC


class ACCM(CCCC):
    """CC-CC's forerunner, which has neither the linear module nor the bi-interaction."""

    defaults: ClassVar[dict[str, Any]] = {
        **CCCC.defaults,
        "model.linear": False,
        "model.bi_interaction": False,
    }
