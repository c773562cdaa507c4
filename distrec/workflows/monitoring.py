"""Following a job while it trains: its curves for TensorBoard and MLflow, and the user's wish to stop."""

import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from distrec import storage
from distrec.artifacts.paths import CurvePaths, JobPaths
from distrec.config import Config, flattened
from distrec.errors import InputError, Stopped
from distrec.progress import Progress, Relay

Sink = Callable[[int, dict[str, float]], None]

SECONDS_OF_GRACE = 60
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def require_mlflow(config: Config) -> None:
    if config.train.mlflow:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        try:
            import mlflow  # noqa: F401
        except ImportError:
            raise InputError("train.mlflow needs MLflow: pip install mlflow-skinny") from None
        if "MLFLOW_TRACKING_URI" not in os.environ:
            raise InputError("train.mlflow needs the server's address in MLFLOW_TRACKING_URI.")


class Monitor(Relay):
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
def monitoring(
    config: Config, curves_folder: CurvePaths, job_folder: JobPaths, progress: Progress
) -> Iterator[Monitor]:
    with _deferred_interruption() as stop, _tensorboard(curves_folder) as board:
        monitor, status = Monitor(progress, stop), "FAILED"
        monitor.sinks["TensorBoard"] = board
        start = partial(_MlflowRun, config, job_folder.mlflow_id)
        if run := config.train.mlflow and monitor.attempt("MLflow", start):
            monitor.sinks["MLflow"] = run.add
        try:
            yield monitor
            status = "FINISHED"
        except Stopped:
            status = "KILLED"
            progress.note("Stopped. The same command goes on from the last checkpoint.")
            raise
        finally:
            if run:
                monitor.attempt("MLflow", lambda: run.end(status, monitor.metrics))


@contextmanager
def _tensorboard(folder: CurvePaths) -> Iterator[Sink]:
    """Each start of a run adds a file, which tells TensorBoard to forget any steps that it repeats."""
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import scalar

    target, last_step = folder.new_events(), None
    with storage.temporary_folder() as scratch:
        writer = RecordWriter(f"{scratch}/events")

        def add(step: int, points: dict[str, float]) -> None:
            nonlocal last_step
            events = [Event(file_version="brain.Event:2")] if last_step is None else []
            if last_step is None or step < last_step:
                events.append(Event(step=step, session_log=SessionLog(status=SessionLog.START)))
            events += [Event(step=step, summary=scalar(_plain(name), points[name])) for name in points]
            for event in events:
                event.wall_time, last_step = time.time(), step
                writer.write(event.SerializeToString())
            writer.flush()
            with storage.open_file(target, "wb") as file:
                file.write(Path(scratch, "events").read_bytes())

        try:
            yield add
        finally:
            writer.close()


class _MlflowRun:
    def __init__(self, config: Config, note_file: str) -> None:
        """A resumed run finds its ID in the note file, and adds to its curves."""
        from mlflow import MlflowClient
        from mlflow.entities import Param

        assert config.train.mlflow
        self._client = client = MlflowClient()
        if storage.exists(note_file):
            self._id = storage.read_bytes(note_file).decode()
            return
        existing = client.get_experiment_by_name(config.train.mlflow)
        experiment = existing.experiment_id if existing else client.create_experiment(config.train.mlflow)
        self._id = client.create_run(experiment, run_name=config.output).info.run_id
        dump = config.model_dump(include={"task", "model", "sampling", "train"}, exclude=config.unused_keys)
        params = [Param(_plain(key), str(value)) for key, value in flattened(dump).items()]
        client.log_batch(self._id, params=params)
        storage.write_bytes(note_file, self._id.encode())

    def add(self, step: int, points: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self._client.log_batch(self._id, [Metric(_plain(name), points[name], now, step) for name in points])

    def end(self, status: str, metrics: dict[str, Any]) -> None:
        final = flattened(metrics, "final.")
        self.add(0, {key: value for key, value in final.items() if isinstance(value, int | float)})
        self._client.set_terminated(self._id, status)


def _plain(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))


@contextmanager
def _deferred_interruption() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM sets the event, and takes effect when the block ends. A second does so at once."""
    asked, received = threading.Event(), list[int]()
    if threading.current_thread() is not threading.main_thread():
        yield asked
        return
    impatience = threading.Timer(SECONDS_OF_GRACE, lambda: signal.raise_signal(received[0]))
    impatience.daemon = True

    def on_signal(number: int, frame: Any) -> None:
        if received:
            _end_by(number)
        received.append(number)
        asked.set()
        impatience.start()

    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, on_signal) for number in heeded}
    try:
        with suppress(Stopped):
            yield asked
    finally:
        impatience.cancel()
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received:
        _end_by(received[0])


def _end_by(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
