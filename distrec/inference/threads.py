"""Scoring batches side by side."""

from collections.abc import Callable, Iterable, Iterator

import torch

from distrec.threads import MOST_THREADS, Item, Result, map_in_threads


def score_in_threads(score: Callable[[Item], Result], batches: Iterable[Item]) -> Iterator[Result]:
    """torch's threads are shared out meanwhile. Its own would stall whenever encoding took a core."""
    cores = torch.get_num_threads()
    threads = min(cores, MOST_THREADS)
    torch.set_num_threads(cores // threads)
    try:
        yield from map_in_threads(score, batches, threads)
    finally:
        torch.set_num_threads(cores)
