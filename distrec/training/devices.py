"""How a step's inputs reach the device, and how the step is run there."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from distrec.models.blocks.batch import to_device

StepFn = Callable[[list[torch.Tensor]], torch.Tensor]
Shapes = tuple[tuple[tuple[int, ...], torch.dtype], ...]

# A step is captured after it has run this often with the same shapes, by when all that it needs is set up.
WARMUP_STEPS, MAX_GRAPHS = 2, 16
MAX_LOADER_THREADS = 8


class Device(Protocol):
    loader_threads: int
    """The threads that prepare inputs ahead of the step."""

    def send(self, arrays: list[np.ndarray]) -> Any:
        """Any thread may call this. The arrays hold int32 or float32."""

    def run(self, sent: Any) -> torch.Tensor: ...


class Cpu:
    loader_threads = 0  # The step uses every core, and stalls if it is short of one.

    def __init__(self, step: StepFn) -> None:
        self._step = step

    def send(self, arrays: list[np.ndarray]) -> list[torch.Tensor]:
        return [to_device(array, torch.device("cpu")) for array in arrays]

    def run(self, sent: list[torch.Tensor]) -> torch.Tensor:
        return self._step(sent)


@dataclass(frozen=True)
class _PinnedBatch:
    packed: torch.Tensor
    shapes: Shapes
    arrived: torch.cuda.Event


class Gpu:
    """Inputs cross in one pinned buffer, on a stream of their own, while earlier steps compute.

    A step is some hundred small kernels, which take longer to launch than to run. With `replay` it is
    captured as a CUDA graph, and launched as one. Nothing here makes the host wait for the GPU.
    """

    def __init__(self, step: StepFn, device: torch.device, replay: bool) -> None:
        self._step, self._device, self._replay = step, device, replay
        self.loader_threads = min(torch.get_num_threads(), MAX_LOADER_THREADS)
        self._transfers, self._eager_steps = torch.cuda.Stream(device), Counter[Shapes]()
        self._graphs: dict[Shapes, tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]] = {}
        self._pool, self._capturing = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def send(self, arrays: list[np.ndarray]) -> _PinnedBatch:
        # A new thread is on GPU 0, and would open a context there, which takes memory from another worker.
        torch.cuda.set_device(self._transfers.device)
        pinned = torch.empty(sum(array.size for array in arrays), dtype=torch.int32, pin_memory=True)
        np.concatenate([array.view(np.int32).reshape(-1) for array in arrays], out=pinned.numpy())
        shapes = tuple(
            (array.shape, torch.int32 if array.dtype == np.int32 else torch.float32) for array in arrays
        )
        with torch.cuda.stream(self._transfers):
            packed = pinned.to(self._device, non_blocking=True)
            return _PinnedBatch(packed, shapes, self._transfers.record_event())

    def run(self, sent: _PinnedBatch) -> torch.Tensor:
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(sent.arrived)
        sent.packed.record_stream(stream)
        if sent.shapes not in self._graphs:
            self._eager_steps[sent.shapes] += 1
            ready = self._eager_steps[sent.shapes] > WARMUP_STEPS and len(self._graphs) < MAX_GRAPHS
            if not (self._replay and ready):
                return self._step(_unpacked(sent.packed, sent.shapes))
            self._capture(sent)
        graph, inputs, loss = self._graphs[sent.shapes]
        inputs.copy_(sent.packed)
        graph.replay()
        return loss

    def _capture(self, sent: _PinnedBatch) -> None:
        graph, inputs = torch.cuda.CUDAGraph(), torch.empty_like(sent.packed)
        # In the default mode, the loader threads' transfers would spoil the capture.
        with torch.cuda.graph(graph, self._pool, self._capturing, capture_error_mode="thread_local"):
            loss = self._step(_unpacked(inputs, sent.shapes))
        self._graphs[sent.shapes] = (graph, inputs, loss)


def _unpacked(packed: torch.Tensor, shapes: Shapes) -> list[torch.Tensor]:
    parts = packed.split([int(np.prod(shape)) for shape, _ in shapes])
    return [part.view(kind).view(shape) for part, (shape, kind) in zip(parts, shapes, strict=True)]
