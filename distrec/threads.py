"""Using a CPU's cores for torch.

A model's operations are too small for torch to divide well, and its threads all stall when another program
takes one core. So whole slices of a batch go to threads of our own, in which torch runs alone.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

# More would wait for one another at the GIL, so further cores go to torch's own threads.
MOST_THREADS = 4


class Crew:
    """The calling thread and some helpers."""

    def __init__(self, size: int = 1) -> None:
        self.size, self._helpers = size, ThreadPoolExecutor(max(size - 1, 1))

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Each thread takes the next item as soon as it is free."""
        if self.size == 1:
            return list(map(work, items))
        waiting, results = list(enumerate(items))[::-1], {}

        def drain() -> None:
            while True:
                try:
                    place, item = waiting.pop()
                except IndexError:
                    return
                results[place] = work(item)

        helping = [self._helpers.submit(drain) for _ in range(min(self.size, len(waiting)) - 1)]
        drain()
        for helper in helping:
            helper.result()
        return [results[place] for place in range(len(results))]

    def close(self) -> None:
        self._helpers.shutdown()


@contextmanager
def crew_of(most: int) -> Iterator[Crew]:
    """Shares torch's threads out among the crew, until the block ends."""
    cores = torch.get_num_threads()
    crew = Crew(max(min(most, cores, MOST_THREADS), 1))
    torch.set_num_threads(cores // crew.size)
    try:
        yield crew
    finally:
        crew.close()
        torch.set_num_threads(cores)
