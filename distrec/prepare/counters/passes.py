"""The passes in their order: plan, gather and count."""

from functools import partial
from itertools import accumulate

import numpy as np

from distrec import storage
from distrec.artifacts.counters import CounterFiles
from distrec.artifacts.paths import CounterPaths
from distrec.features.counters import CounterEncoder
from distrec.features.decayed_sums import CounterTable
from distrec.prepare.counters.counting import Answers, RangeCounter
from distrec.prepare.counters.entries import AGED_ROWS, EntryReader
from distrec.prepare.counters.partitioning import NewestRows, partition, spill_chunk
from distrec.prepare.scan import InputScan
from distrec.shards.spills import Spill

MIN_SLICE_ROWS, MAX_SLICE_ROWS = 1 << 17, 1 << 20


def count_rows(
    scan: InputScan, counters: CounterEncoder, parent: CounterPaths | None, learns: bool
) -> Answers:
    """If the run `learns`, its training rows join the `parent` totals, and are stored in its folder."""
    files, total = CounterFiles.open(parent) if parent else None, sum(scan.rows.values())
    first_rows = dict(zip(scan.rows, accumulate(scan.rows.values(), initial=0), strict=False))
    held_out = max(scan.cut_rows, *(scan.rows.get(part, 1) for part in ("valid", "test")))
    known = files.stored(CounterTable([], files.end)) if files and not learns else None
    reading = EntryReader(
        counters, scan.split, first_rows, AGED_ROWS / held_out * learns, known, bool(files and learns)
    )
    slice_rows = int(np.clip(total // 256, MIN_SLICE_ROWS, MAX_SLICE_ROWS))
    reading, plans = partition(scan, reading, files.end if files else -np.inf, slice_rows)

    spills: list[list[Spill]] = [[] for _ in plans]
    newest, end = NewestRows(reading.newest_from), files.end if files else -np.inf
    if files and learns:
        newest.add(*files.newest_rows(), files.learnt_until)
    for spilled in scan.run(
        "Gathering counters", partial(spill_chunk, reading, plans, scan.scratch), scan.chunks
    ):
        for group, spill in spilled.spills:
            spills[group].append(spill)
        newest.add(spilled.newest.fingerprints, spilled.newest.times, spilled.newest.since)
        end = max(end, spilled.end)

    folder = scan.folder.counters if learns else None
    counting = RangeCounter(
        counters,
        plans,
        spills,
        parent=files,
        end=end,
        scratch=scan.scratch,
        folder=folder,
        range_rows=slice_rows,
        ranges=-(-total // slice_rows),
        is_new_run="train" in scan.rows,
        forget_after=scan.config.train.forget_after,
    )
    tasks = [(group, number) for group, plan in enumerate(plans) for number in range(plan.partitions)]
    tasks.sort(key=lambda task: -len(plans[task[0]].edges.get(task[1], ())))  # The longest go first.
    answers: list[list[Spill]] = [[] for _ in plans]
    for (group, _), spilled_answers in zip(tasks, scan.run("Counting", counting, tasks), strict=True):
        answers[group] += spilled_answers
    if folder:
        first_keys = sorted(plans[group].keys(number).start for group, number in tasks)
        CounterFiles(folder, first_keys, end, newest.since).save(newest.fingerprints, newest.times)
    storage.remove_files([spill.path for group in spills for spill in group])
    return Answers(counters, answers, first_rows, slice_rows, reading.aged_share)
