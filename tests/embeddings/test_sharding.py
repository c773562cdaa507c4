"""Several workers with TorchRec tables, over gloo, against one with plain tables."""

import pickle
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
import torch.distributed as dist
from logs import OTHER_KINDS, learner_after, make_rows, prepared_for, write_log
from tastes import choices, write_tastes

import distrec
from distrec.artifacts.paths import JobPaths
from distrec.distributed import Workers, yield_to_senders
from distrec.errors import Stopped
from distrec.models import MODELS
from distrec.parallel import map_in_threads
from distrec.progress import Progress
from distrec.tasks.pipeline import fit
from distrec.tasks.pointwise.evaluate import Evaluator
from distrec.tasks.ranking.loop import AlternatingLoop
from distrec.tasks.ranking.models import RANKERS
from distrec.training.checkpoints import Job, latest_position

EVERYTHING_ON = (
    "sampling={strategy: adaptive, max_ratio: 0.3, cold_ratio: 0.3}",
    "train={l2: 1e-3, batch_size: 250, epochs: 1}",
    "model.dropout=0.2",
    "data.weight=weight",
)
CASES = {
    "click": ("model.name=cccc",),
    "three heads": ("model.gamma=0.5",),
    "rating": ("model.name=cccc", "task=rating", "data.label=stars", "sampling.strategy=random"),
    **{name: (f"model.name={name}", *OTHER_KINDS) for name in MODELS},
}


RANKING_CASES = {
    **{name: (f"model.name={name}",) for name in RANKERS},
    "dha with everything": ("model={dim: 8, history: 4, hidden: [10, 6]}", "sampling.strategy=adaptive"),
}


def ranking_outcome(config, prepared, workers):
    folder = f"{prepared.folder}/weights-of-{workers.count}"
    loop = AlternatingLoop(Job(config, prepared, JobPaths(folder)), workers, map_in_threads, Progress())
    return {"metrics": loop.fit(), "factors": torch.cat([side.all_factors for side in loop.sides])}


def resumed_outcome(config, prepared, workers):
    """Stop in the second epoch, keep a copy of the checkpoint, and go on."""
    folder = f"{prepared.folder}/resumed-on-{workers.count}"
    with pytest.raises(Stopped):
        fit(Job(config, prepared, JobPaths(folder)), workers, map_in_threads, StoppingInEpochTwo())
    if workers.rank == 0:
        shutil.copytree(folder, f"{folder}-stopped")
    return {"resumed": fit(Job(config, prepared, JobPaths(folder)), workers, map_in_threads, Progress())}


class StoppingInEpochTwo(Progress):
    def stage(self, name, total):
        self.name = name

    def asked_to_stop(self):
        return self.name == "Epoch 2"


def outcome(config, prepared, workers):
    if config.train.checkpoint_every == 999:
        return resumed_outcome(config, prepared, workers)
    if config.task == "ranking":
        return ranking_outcome(config, prepared, workers)
    learner = learner_after(10, config, prepared, workers)
    return {
        "dense": learner.optimiser.values,
        "parts": [
            (part.spec.field.name, part.start, part.rows.clone()) for part in learner.tables.local_shards()
        ],
        "held": [part.rows.untyped_storage().nbytes() for part in learner.tables.local_shards()],
        "figures": {
            part: Evaluator(learner.scorer, prepared.layout, config, workers, Progress()).of_part(
                prepared.parts, part, ""
            )
            for part in prepared.parts
            if part != "train"
        },
    }


def work(rank, count, folder, cases):
    torch.set_num_threads(1)
    yield_to_senders()
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=count)
    outcomes = {name: outcome(*case, Workers(rank, count)) for name, case in cases.items()}
    Path(folder, str(rank)).write_bytes(pickle.dumps(outcomes))
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharding")
    log = write_log(folder)
    pq.write_table(make_rows(11, seed=1), folder / "valid.parquet")
    pq.write_table(make_rows(17_000, seed=2), folder / "test.parquet")
    cases = {name: prepared_for(log, *EVERYTHING_ON, *overrides) for name, overrides in CASES.items()}
    stopping = "train={epochs: 2, batch_size: 1500, checkpoint_every: 999}"
    cases["resumed clicks"] = prepared_for(log, stopping, "data.valid=none")
    distrec.train(log, "train.epochs=1", "data.valid=none", "data.test=none", quiet=True)
    pq.write_table(make_rows(3000, seed=3), folder / "next.parquet")
    warm = (f"train.warm_start={log['output']}", f"data.train={folder}/next.parquet", f"output={folder}/next")
    cases["warm start"] = prepared_for(log, *EVERYTHING_ON, *warm, "model.track_records=true")
    log, brief = (
        write_tastes(tmp_path_factory.mktemp("ranking")),
        ("model.dim=8", "train={epochs: 2, steps: 3}"),
    )
    cases |= {name: prepared_for(log, *brief, *overrides) for name, overrides in RANKING_CASES.items()}
    cases["resumed dha"] = prepared_for(log, *brief, "train.checkpoint_every=999")
    pq.write_table(choices(2, 0), folder / "two.parquet")
    return cases | {
        "fewer users than workers": prepared_for(
            log, *brief, f"data.train={folder}/two.parquet", "data.valid=none"
        )
    }


@pytest.fixture(scope="module")
def alone(cases):
    return {name: outcome(*case, Workers()) for name, case in cases.items()}


@pytest.fixture(scope="module", params=[2, 3])
def together(request, cases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    torch.multiprocessing.spawn(work, (request.param, folder, cases), request.param)
    return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(request.param)]


@pytest.mark.parametrize("case", [*CASES, "warm start"])
def test_ten_steps_on_sharded_workers_equal_ten_on_one(cases, alone, together, case):
    tables = {name: rows for name, _, rows in alone[case]["parts"]}
    for worker in together:
        torch.testing.assert_close(worker[case]["dense"], alone[case]["dense"], atol=1e-4, rtol=0)
        for name, start, rows in worker[case]["parts"]:
            torch.testing.assert_close(rows, tables[name][start : start + len(rows)], atol=1e-4, rtol=0)
    for start in learner_after(0, *cases[case]).tables.local_shards():
        assert (start.rows - tables[start.spec.field.name]).abs().max() > 0.005


@pytest.mark.parametrize("case", [*RANKING_CASES, "fewer users than workers"])
def test_ranking_on_several_workers_equals_ranking_on_one(alone, together, case):
    for worker in together:
        torch.testing.assert_close(worker[case]["factors"], alone[case]["factors"], atol=1e-4, rtol=0)
        for name, figures in alone[case]["metrics"]["test"].items():
            assert worker[case]["metrics"]["test"][name] == pytest.approx(figures, abs=2e-3)


@pytest.mark.parametrize("case", ["resumed clicks", "resumed dha"])
def test_a_checkpoint_resumes_on_as_many_workers_or_on_one(cases, alone, together, case):
    config, prepared = cases[case]
    job = Job(config, prepared, JobPaths(f"{prepared.folder}/resumed-on-{len(together)}-stopped"))
    assert latest_position(job.folder).epoch == 2
    on_one = fit(job, Workers(), map_in_threads, Progress())
    for metrics in (on_one, together[0][case]["resumed"]):
        assert metrics["test"]["as_is"] == pytest.approx(alone[case]["resumed"]["test"]["as_is"], abs=5e-4)
        assert [it["rows"] for it in metrics["train"]["history"]] == [prepared.rows("train")] * 2


def test_each_worker_holds_only_its_part_of_each_table(alone, together):
    whole = alone["click"]
    for name, _, table in whole["parts"]:
        spans = [
            range(at, at + len(rows))
            for it in together
            for own, at, rows in it["click"]["parts"]
            if own == name
        ]
        assert [row for span in spans for row in span] == list(range(len(table)))
        assert max(map(len, spans)) == -(-len(table) // len(together))
    for worker in together:  # FBGEMM keeps all of a collection's tables in one allocation.
        assert sum(set(worker["click"]["held"])) < 1.05 * sum(whole["held"]) / len(together)


@pytest.mark.parametrize("case", CASES)
def test_evaluation_counts_every_row_once(alone, together, case):
    for part, rows in {"valid": 11, "test": 17_000}.items():
        for scenario, figures in together[-1][case]["figures"][part].items():
            assert figures == pytest.approx(alone[case]["figures"][part][scenario], abs=1e-4)
        assert together[0][case]["figures"][part]["as_is"]["rows"] == rows
