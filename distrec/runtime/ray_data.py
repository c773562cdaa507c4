"""The task map on Ray Data."""

import logging
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
import ray
import ray.data

from distrec.errors import InputError
from distrec.parallel import Item, Result, map_in_threads
from distrec.runtime.ray_compat import block_references

# Starting an execution takes a moment, and planning one takes time for each item.
ITEMS_PER_EXECUTION = 1024
READS_PER_EXECUTION = 16
SECONDS_TO_STAY = 60
_timers: list[threading.Timer] = []


def map_on_ray(task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """For preparing: as many tasks at once as the cluster has free CPUs."""
    for dataset in _datasets(task, items, ITEMS_PER_EXECUTION, num_cpus=1):
        yield from _results(dataset)


def stream_to_worker(task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """For feeding a training worker. These tasks reserve no CPU, since the workers may hold them all.

    While Ray Data's executor is held back by a slow reader it spins, and takes the GIL from the training
    step. So short executions run to their end instead, one ahead of the one that is being read.
    """
    one_at_a_time = ray.data.TaskPoolStrategy(size=1)
    # Ray Data would spread the tasks over the cluster, and every row would cross the network twice.
    this_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    datasets = _datasets(
        task, items, READS_PER_EXECUTION, num_cpus=0, compute=one_at_a_time, label_selector=this_node
    )
    for dataset in map_in_threads(ray.data.Dataset.materialize, datasets, threads=1):
        yield from _results(dataset)


def _datasets(task: Callable, items: Iterable, items_each: int, **options: Any) -> Iterator[ray.data.Dataset]:
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    # In the object store once, an encoder's arrays are shared by all of a node's tasks without a copy.
    shared, remaining = [ray.put(task), not options["num_cpus"]], iter(items)
    while chunk := list(islice(remaining, items_each)):
        with ray.data.DataContext.current(context):
            # Not from_arrow, whose helper tasks would wait for ever for a free CPU.
            dataset = ray.data.from_blocks([_pack(item) for item in chunk]).map_batches(
                _run, fn_args=shared, batch_size=None, batch_format="pyarrow", **options
            )
        yield dataset


def _results(dataset: ray.data.Dataset) -> Iterator:
    for references in block_references(dataset):
        for block in ray.get(references):
            result = _unpack(block)
            if isinstance(result, InputError | OSError):
                raise result
            yield result


def _run(block: pa.Table, task: ray.ObjectRef, stay: bool) -> pa.Table:
    if stay:
        _stay_alive()
    try:
        return _pack(ray.get(task)(_unpack(block)))
    except (InputError, OSError) as error:  # Returned, because Ray would log it and wrap it in a traceback.
        return _pack(error)


def _stay_alive() -> None:
    """Ray ends an idle process after a second, unless it owns an object. Another takes seconds to start."""
    while _timers:
        _timers.pop().cancel()
    _timers.append(threading.Timer(SECONDS_TO_STAY, list.clear, [[ray.put(None)]]))
    _timers[0].daemon = True
    _timers[0].start()


def _pack(value: Any) -> pa.Table:
    """One row. Arrays go beside the pickle, so that the reader uses them where they lie."""
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    parts = [head, *(buffer.raw() for buffer in buffers)]
    padded = [piece for part in parts for piece in (part, bytes(-len(part) % 64))]  # Keeps arrays aligned.
    return pa.table({"parts": pa.array([padded], pa.list_(pa.large_binary()))})


def _unpack(block: pa.Table) -> Any:
    parts = block["parts"][0].values
    head, *buffers = (parts[index].as_buffer() for index in range(0, len(parts), 2))
    return pickle.loads(head, buffers=buffers)
