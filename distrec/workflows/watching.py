"""Following a job while it trains: its progress, its curves, and the user's wish to stop."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from distrec.config import Config
from distrec.errors import Stopped
from distrec.progress import Progress, Relay
from distrec.workflows.curves import MlflowRun, Sink, tensorboard
from distrec.workflows.interruptions import deferred_interruption


class Watch(Relay):
    def __init__(self, shown: Progress, stop: threading.Event) -> None:
        super().__init__(shown)
        self.sinks: dict[str, Sink] = {}
        self.metrics: dict[str, Any] = {}
        self._stop, self._failed = stop, set[str]()

    def curves(self, step: int, points: dict[str, float]) -> None:
        for name, sink in list(self.sinks.items()):
            if not self.attempt(name, lambda sink=sink: sink(step, points) or True) and name == "MLflow":  # type: ignore[misc]
                del self.sinks[name]  # Each further try would hold training up.

    def asked_to_stop(self) -> bool:
        return self._stop.is_set()

    def attempt(self, name: str, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Exception as error:
            if name not in self._failed:  # Its text can hold a server's address, password and all.
                self.note(f"Cannot write to {name} ({type(error).__name__}). Training goes on.")
            self._failed.add(name)
            return None


@contextmanager
def watching(config: Config, curves_folder: str, job_folder: str, progress: Progress) -> Iterator[Watch]:
    with deferred_interruption() as stop, tensorboard(curves_folder) as board:
        watch, status = Watch(progress, stop), "FAILED"
        watch.sinks["TensorBoard"] = board
        run = config.train.mlflow and watch.attempt(
            "MLflow", lambda: MlflowRun(config, f"{job_folder}/mlflow")
        )
        if run:
            watch.sinks["MLflow"] = run.add
        try:
            yield watch
            status = "FINISHED"
        except Stopped:
            status = "KILLED"
            progress.note("Stopped. The same command goes on from the last checkpoint.")
            raise
        finally:
            if run:
                watch.attempt("MLflow", lambda: run.end(status, watch.metrics))
