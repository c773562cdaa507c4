"""The file of a model's layers and small tables."""

import safetensors.torch
from torch import nn

from distrec import storage

WEIGHTS, TABLES = "weights.safetensors", "tables"


def save_weights(model: nn.Module, folder: str) -> None:
    weights = {name: value.detach().cpu().clone() for name, value in model.state_dict().items()}
    storage.write_bytes(f"{folder}/{WEIGHTS}", safetensors.torch.save(weights))


def load_weights(model: nn.Module, folder: str) -> None:
    """A buffer that the file is too old to have keeps its first value, which must then change nothing."""
    stored = model.state_dict()
    buffers = {name: it for name, it in model.named_buffers() if name in stored}
    model.load_state_dict(buffers | safetensors.torch.load(storage.read_bytes(f"{folder}/{WEIGHTS}")))
