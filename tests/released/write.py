"""Store what this version writes, on made-up rows, for all later versions to open.

    PYTHONPATH=tests python tests/released/write.py

Run it once for each new format version. An archive that has been released never changes.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from logs import OTHER_KINDS, make_rows, prepared_for, settings_for

import distrec
from distrec.artifacts.paths import BUNDLE_VERSION, JobPaths
from distrec.distributed import Workers
from distrec.errors import Stopped
from distrec.models import MODELS
from distrec.parallel import map_in_threads
from distrec.progress import Progress
from distrec.tasks.pipeline import fit
from distrec.tasks.ranking.models import RANKERS
from distrec.training.checkpoints import Job
from distrec.training.loop import curve_points

SMALL = (
    *OTHER_KINDS,
    "model.dim=3",
    "model.hidden=[4]",
    "data.time=time",
    "train={epochs: 2, batch_size: 32}",
)
CASES = {name: (*SMALL, f"model.name={name}") for name in MODELS}
CASES |= {
    name: (*SMALL, f"model.name={name}", "task=ranking", "crosses=[]", "train.steps=2") for name in RANKERS
}
RESUMED = ("cccc_plus", "dha")


class StoppingInEpochTwo(Progress):
    def stage(self, name, total):
        self.name = name

    def asked_to_stop(self):
        return self.name == "Epoch 2"


def job_of(folder, name):
    config, prepared = prepared_for(settings_for(folder), *CASES[name], f"output={folder}/scratch")
    return Job(config, prepared, JobPaths(f"{folder}/{name}-checkpoints"))


def write(folder):
    pq.write_table(rows := make_rows(150), folder / "train.parquet")
    for name, overrides in CASES.items():
        distrec.train(settings_for(folder), *overrides, f"output={folder}/{name}", quiet=True)
        np.save(folder / f"{name}.npy", distrec.load(folder / name).predict(rows))
        for unneeded in ("_prepared", "tensorboard"):
            shutil.rmtree(folder / name / unneeded)
        (folder / name / "report.html").unlink()
    for name in RESUMED:
        try:
            fit(job_of(folder, name), Workers(), map_in_threads, StoppingInEpochTwo())
        except Stopped:
            shutil.rmtree(folder / "scratch")


def resume_all(folder):
    """By model, the losses and metrics of the epoch that its checkpoint was stopped in."""
    jobs = {name: job_of(folder, name) for name in RESUMED}
    ended = {name: fit(job, Workers(), map_in_threads, Progress()) for name, job in jobs.items()}
    points = {name: curve_points(metrics["train"]["history"][1]) for name, metrics in ended.items()}
    return {
        name: {key: value for key, value in points[name].items() if "_per_" not in key} for name in points
    }


if __name__ == "__main__":
    (folder := Path("/tmp/released")).mkdir()
    write(folder)
    shutil.make_archive(str(target := Path(__file__).with_name(f"format-{BUNDLE_VERSION}")), "xztar", folder)
    target.with_suffix(".json").write_text(json.dumps(resume_all(folder), indent=2))
    shutil.rmtree(folder)
