"""The default model, in a process that dies on order.

An order is an empty file in $SABOTAGE, named `STEP-MOMENT-VICTIM`. The moment is `step`, before that
training step, or `checkpoint`, when the first table has been written after it. The victim is this `worker`,
its `node`, the `job` whose process ID is in the file `job`, or the `disk`, which then seems full.
"""

import errno
import os
import signal
import time
from pathlib import Path

import psutil

from distrec.artifacts import tables as files
from distrec.models import MODELS
from distrec.tasks.pointwise.step import TrainStep

reached = -1


def obey(moment):
    folder = Path(os.environ["SABOTAGE"])
    for order in folder.glob(f"{reached}-{moment}-*"):
        victim = order.name.split("-")[-1]
        pids = [int((folder / "job").read_text())] if victim == "job" else []
        if victim == "node":
            raylet = next(it for it in psutil.Process().parents() if it.name() == "raylet")
            if any("--head" in it for it in raylet.cmdline()):
                return
            pids = [raylet.pid]
        try:
            order.unlink()
        except FileNotFoundError:  # Another worker was first.
            return
        if victim == "disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        for pid in (*pids, os.getpid()):
            os.kill(pid, signal.SIGKILL)
            time.sleep(0.1)


def step_or_die(self, rows, step, original=TrainStep.step):
    global reached
    reached = step
    obey("step")
    return original(self, rows, step)


def save_or_die(*arguments, original=files.save_rows):
    finite = original(*arguments)
    obey("checkpoint")
    return finite


class Doomed(MODELS["cccc_plus"]):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        if "SABOTAGE" in os.environ:
            TrainStep.step, files.save_rows = step_or_die, save_or_die
