"""The model bundle: a folder with all that scoring needs. docs/scoring.md describes its files."""

import os
from dataclasses import asdict

import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError

from distrec import storage
from distrec.config import Config
from distrec.data.prepared import Prepared
from distrec.embeddings.files import join_parts, map_tables
from distrec.errors import InputError
from distrec.features.encoder import Encoder, load_encoder
from distrec.models import build_model
from distrec.models.base import Model
from distrec.models.scorer import Scale, Scorer
from distrec.sampling.imputation import Imputer

FORMAT_VERSION = 1
MANIFEST = "model.json"
_DENSE_WEIGHTS, _IMPUTATION = "weights.safetensors", "imputation.safetensors"


def save_replicated(model: Model, imputer: Imputer, folder: str) -> None:
    """Save what every worker has a copy of."""
    storage.write_bytes(f"{folder}/{_IMPUTATION}", safetensors.numpy.save(imputer.donors))
    weights = {name: value.detach().cpu().clone() for name, value in model.state_dict().items()}
    storage.write_bytes(f"{folder}/{_DENSE_WEIGHTS}", safetensors.torch.save(weights))


def write_bundle(config: Config, prepared: Prepared, weights_folder: str, folder: str) -> None:
    """Gather what preparing and the workers wrote. The manifest comes last, and marks a whole bundle."""
    storage.copy(prepared.encoder_folder, f"{folder}/encoder")
    for name in (_DENSE_WEIGHTS, _IMPUTATION):
        storage.copy(f"{weights_folder}/{name}", f"{folder}/{name}")
    join_parts(build_model(prepared.layout, config.model).table_specs(), weights_folder, f"{folder}/tables")
    scale = asdict(Scale.of(config, prepared.labels))
    manifest = {"format_version": FORMAT_VERSION, "scale": scale, "config": config.model_dump()}
    storage.write_json(f"{folder}/{MANIFEST}", manifest)


def read_bundle(local_folder: str) -> tuple[Encoder, Scorer]:
    try:
        manifest = storage.read_json(os.path.join(local_folder, MANIFEST))
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{local_folder} has format {manifest['format_version']}, and this distrec reads up to "
                f"{FORMAT_VERSION}. Upgrade distrec."
            )
        config = Config.model_validate(manifest["config"])
        encoder = load_encoder(config, f"{local_folder}/encoder")
        model = build_model(encoder.layout, config.model).eval().requires_grad_(False)
        model.load_state_dict(safetensors.torch.load_file(f"{local_folder}/{_DENSE_WEIGHTS}"))
        tables = map_tables(model.table_specs(), f"{local_folder}/tables")
        donors = safetensors.numpy.load_file(f"{local_folder}/{_IMPUTATION}")
    except InputError:
        raise
    except (OSError, EOFError, KeyError, ValueError, SafetensorError) as error:
        raise InputError(f"The model in {local_folder} is damaged or partly copied: {error}") from None
    return encoder, Scorer(
        model, tables, Scale(**manifest["scale"]), torch.device("cpu"), Imputer(encoder.layout, donors)
    )
