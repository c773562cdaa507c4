"""The file of a model's layers and small tables."""

import safetensors.torch
from torch import nn

from distrec import storage

WEIGHTS, TABLES = "weights.safetensors", "tables"


def save_weights(model: nn.Module, folder: str) -> None:
    weights = {name: value.detach().cpu().clone() for name, value in model.state_dict().items()}
    storage.write_bytes(f"{folder}/{WEIGHTS}", safetensors.torch.save(weights))


def load_weights(model: nn.Module, folder: str) -> None:
    model.load_state_dict(safetensors.torch.load(storage.read_bytes(f"{folder}/{WEIGHTS}")))
