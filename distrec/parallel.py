"""Running a function over many items, with the results in order: in threads here, or on Ray Data."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 16


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(
    task: Callable[[Item], Result], items: Iterable[Item], threads: int = 0
) -> Iterator[Result]:
    count = threads or min(usable_cores(), MAX_THREADS)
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


class MapFn(Protocol):
    def __call__(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results in the items' order, computed a bounded distance ahead of the reader."""
