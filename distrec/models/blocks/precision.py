"""Training in bfloat16. Weights, their sums of gradients and all scoring stay in float32."""

import torch


def in_bfloat16(device: torch.device) -> bool:
    return torch.is_autocast_enabled(device.type)


def lowered(values: torch.Tensor) -> torch.Tensor:
    """Autocast lowers only what is multiplied as a matrix. This halves the bytes of all other passes too."""
    return values.bfloat16() if in_bfloat16(values.device) else values
