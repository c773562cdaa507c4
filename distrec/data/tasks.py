"""Running plain functions over many items. Threads do it here, and Ray Data on a cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

from distrec.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 16


class TaskMap(Protocol):
    def __call__(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results in the items' order, computed a bounded distance ahead of the reader."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(
    task: Callable[[Item], Result], items: Iterable[Item], threads: int = 0
) -> Iterator[Result]:
    count = threads or min(usable_cores(), MOST_THREADS)
    pool = ThreadPoolExecutor(count)
    started: deque[Future[Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(task, item))
            if len(started) > count:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_stage(
    name: str, task: Callable[[Item], Result], items: Sequence[Item], task_map: TaskMap, progress: Progress
) -> Iterator[Result]:
    progress.stage(name, len(items))
    for done, result in enumerate(task_map(task, items), 1):
        progress.reached(done)
        yield result
