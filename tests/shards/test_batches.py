from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import epoch_batches, make_rows, prepared_for, settings_for

from distrec.shards.batches import BatchPlan

ROWS = 1375


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    """Each row's weight is its number, from 1."""
    folder = tmp_path_factory.mktemp("batches")
    pq.write_table(
        make_rows(ROWS).append_column("number", pa.array(range(1, ROWS + 1))), folder / "train.parquet"
    )
    _, prepared = prepared_for(settings_for(folder, weight="number", valid="none", test="none"))
    assert len(prepared.parts["train"]) > 4
    return BatchPlan(prepared.parts["train"], prepared.layout, batch_size=100, seed=0)


def numbers(plan, epoch=0):
    return np.array([batch.weights for batch in epoch_batches(plan, epoch)])


@given(st.integers(5, 3000), st.integers(1, 7), st.integers(0, 3))
def test_workers_batches_are_slices_of_one_global_batch(plan, batch_size, workers, epoch):
    plan = replace(plan, batch_size=batch_size)
    whole = numbers(plan, epoch)
    assert sorted(whole[whole > 0]) == list(range(1, ROWS + 1))
    assert whole.shape == (-(-ROWS // batch_size), batch_size)

    shares = [replace(plan, rank=rank, worker_count=workers) for rank in range(workers)]
    stops = [share.first_position for share in shares[1:]] + [batch_size]
    for share, stop in zip(shares, stops, strict=True):
        own, size = numbers(share, epoch), stop - share.first_position
        assert own.shape[1] == shares[0].local_size
        assert (own[:, :size] == whole[:, share.first_position : stop]).all()
        assert not own[:, size:].any()


def test_the_order_follows_from_the_seed_and_the_epoch(plan):
    first = numbers(plan)
    assert (numbers(plan) == first).all()
    for other in (numbers(plan, epoch=1), numbers(replace(plan, seed=1))):
        assert len(set(other[0]) & set(first[0])) < 25


@pytest.mark.parametrize(("rank", "workers", "first_step"), [(0, 1, 1), (1, 3, 17), (0, 2, 10**6)])
def test_an_epoch_that_resumes_gives_exactly_the_batches_that_are_left(plan, rank, workers, first_step):
    plan = replace(plan, rank=rank, worker_count=workers)
    first_step = min(first_step, plan.steps)
    whole, rest = (list(epoch_batches(plan, 1, it)) for it in (0, first_step))
    assert [it.matrix.tolist() for it in rest] == [it.matrix.tolist() for it in whole[first_step:]]
