"""Learning curves, for TensorBoard and for MLflow. Trouble with either never stops a run."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distrec import storage
from distrec.config import Config, flattened
from distrec.errors import InputError

Sink = Callable[[int, dict[str, float]], None]


@contextmanager
def tensorboard(folder: str) -> Iterator[Sink]:
    """Each start of a run adds a file, which tells TensorBoard to forget any steps that it repeats."""
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import scalar

    target, last_step = f"{folder}/events.out.tfevents.{time.time():.6f}", None
    with storage.temporary_folder() as scratch:
        records = RecordWriter(f"{scratch}/events")

        def add(step: int, points: dict[str, float]) -> None:
            nonlocal last_step
            events = [Event(file_version="brain.Event:2")] if last_step is None else []
            if last_step is None or step < last_step:
                events.append(Event(step=step, session_log=SessionLog(status=SessionLog.START)))
            events += [Event(step=step, summary=scalar(_plain(name), it)) for name, it in points.items()]
            for event in events:
                event.wall_time, last_step = time.time(), step
                records.write(event.SerializeToString())
            records.flush()
            with storage.open_file(target, "wb") as file:
                file.write(Path(scratch, "events").read_bytes())

        try:
            yield add
        finally:
            records.close()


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


class MlflowRun:
    def __init__(self, config: Config, note_file: str) -> None:
        """A resumed run finds its ID in the note file, and adds to its curves."""
        from mlflow import MlflowClient
        from mlflow.entities import Param

        assert config.train.mlflow
        self._client = client = MlflowClient()
        if storage.exists(note_file):
            self._id = storage.read_bytes(note_file).decode()
            return
        found = client.get_experiment_by_name(config.train.mlflow)
        experiment = found.experiment_id if found else client.create_experiment(config.train.mlflow)
        self._id = client.create_run(experiment, run_name=config.output).info.run_id
        settings = flattened(
            config.model_dump(include={"task", "model", "sampling", "train"}, exclude=config.unused_keys)
        )
        client.log_batch(self._id, params=[Param(_plain(key), str(it)) for key, it in settings.items()])
        storage.write_bytes(note_file, self._id.encode())

    def add(self, step: int, points: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self._client.log_batch(self._id, [Metric(_plain(name), it, now, step) for name, it in points.items()])

    def end(self, status: str, metrics: dict[str, Any]) -> None:
        self.add(
            0, {f"final.{key}": it for key, it in flattened(metrics).items() if isinstance(it, int | float)}
        )
        self._client.set_terminated(self._id, status)


def _plain(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))
