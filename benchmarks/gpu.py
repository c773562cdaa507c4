"""Rows a second on one GPU, beside the textbook tower in the same run.

    python benchmarks/gpu.py SETS/zhihu-shaped [--batches 4096 65536] [--models cccc]

The textbook tower is CC-CC as papers write it: look each field's vector up, concatenate them with their
bi-interaction, and multiply. It is the same function, and trains in the same loop, so it too has bfloat16,
CUDA graphs and overlapped transfers. A rate is of the epochs after the first, and counts reading the shards,
sampling and relevance.
"""

import argparse
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F

import distrec
from distrec.models import MODELS
from distrec.models.blocks.lrp import product
from distrec.models.cccc import CCCC


class TextbookLayer(torch.nn.Module):
    """Takes a FoldedLinear's place and weights. It reads fields of one value each."""

    def __init__(self, folded):
        super().__init__()
        self.folded = folded

    def forward(self, lookup):
        source, large = (
            lookup.source,
            torch.stack([it.vector for it in lookup.direct.values()], 1) if lookup.direct else None,
        )
        each = F.embedding(lookup.rows, source.vectors) * lookup.counted[..., None]
        each = each if large is None else each.index_add_(1, source.added_places, large.to(each.dtype))
        pairs = (product(total := each.sum(1), total) - product(each, each).sum(1)) / 2
        weights = torch.cat([self.folded.field_weights.flatten(0, 1), self.folded.pair_weights])
        return torch.addmm(self.folded.bias, torch.cat([each.flatten(1), pairs], 1), weights)


class Textbook(CCCC):
    def __init__(self, layout, settings):
        super().__init__(layout, settings)
        for side in (self.user, self.item):
            side.first_layer = TextbookLayer(side.first_layer)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["cccc", "cccc_plus", "wide_deep"])
    parser.add_argument("--batches", nargs="+", type=int, default=[4096, 16384, 65536])
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    MODELS["textbook"] = Textbook

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Batch | Model | Rows/s | Times the textbook | Waiting | Test AUC |\n|--:|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for batch in arguments.batches:
            rates = {}
            for name in ("textbook", *arguments.models):
                settings = [
                    f"model.name={name}",
                    "model.dim=64",
                    f"train.batch_size={batch}",
                    "data.valid=none",
                ]
                settings += ["train.device=cuda", f"train.epochs={arguments.epochs}"]
                output = f"output={folder}/{name == 'cccc_plus'}"  # Those with the same inputs share shards.
                metrics = distrec.train(
                    arguments.folder / "config.yaml", *settings, output, overwrite=True, quiet=True
                )
                later = metrics["train"]["history"][1:]
                rate = rates[name] = sum(it["rows"] for it in later) / sum(it["seconds"] for it in later)
                waiting, auc = metrics["speed"]["data_wait_share"], metrics["test"]["as_is"]["auc"]
                figures = f"{rate:,.0f} | {rate / rates['textbook']:.1f} | {waiting:.0%} | {auc:.4f}"
                print(f"| {batch:,} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
