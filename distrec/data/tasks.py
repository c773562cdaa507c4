"""Running plain functions over many items. Threads do it here, and Ray Data on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from distrec.progress import Progress
from distrec.threads import Item, Result


class TaskMap(Protocol):
    def __call__(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results in the items' order, computed a bounded distance ahead of the reader."""


def run_stage(
    name: str, task: Callable[[Item], Result], items: Sequence[Item], task_map: TaskMap, progress: Progress
) -> Iterator[Result]:
    progress.stage(name, len(items))
    for done, result in enumerate(task_map(task, items), 1):
        progress.reached(done)
        yield result
