"""A run's place in a chain of warm starts: what it changed, and what it hands over of its data."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from distrec import storage
from distrec.data.encoding import Written
from distrec.data.fitting import Fitted
from distrec.data.handover import STATE, History, Lineage
from distrec.data.learnt import Learnt
from distrec.data.sources import Sources
from distrec.data.survey import Survey
from distrec.features.drift import find_drift
from distrec.features.encoder import load_layout


def hand_over(sources: Sources, fitted: Fitted, written: Written, folder: str) -> None:
    earlier = sources.earlier
    if earlier and not sources.learns:
        for name in set(storage.names_in(earlier.handover)) - {STATE}:
            storage.copy(f"{earlier.handover}/{name}", f"{folder}/{name}")
        return
    learnt = Learnt.load(earlier.handover) if earlier else Learnt()
    before = earlier.lineage if earlier else Lineage(0, 0, written.labels, {})
    learnt.refuse_repeats(written.marks, earlier.path if earlier else "")
    learnt.plus(sources.parts["train"], written.marks, before.runs + 1).save(folder)
    uses = {
        str(index): np.add(it, fitted.occurrences.get(index, 0), dtype=np.float32)
        for index, it in written.occurrences.items()
    }
    History(fitted.usage, uses).save(folder)
    shares = {name: dict(own) for name, own in fitted.shares.items()}
    for name, own in shares.items():
        if "unknown" in own:  # Held-out rows show best how much of the next run's will be new.
            own["unknown"] = max(own["unknown"], written.unknown_shares.get(name, 0) - own["null"])
    rows = before.rows + sum(block.rows for block in written.parts["train"])
    replace(before, runs=before.runs + 1, rows=rows, shares=shares).save(folder)


def report_changes(survey: Survey, sources: Sources, fitted: Fitted, lineage: Lineage) -> dict[str, Any]:
    """What a warm start changes is said, and returned for metrics.json."""
    if not (earlier := sources.earlier):
        return {}
    added, dropped = {}, {}
    for now, then in zip(
        fitted.encoder.layout.fields, load_layout(f"{earlier.model}/encoder").fields, strict=True
    ):
        if not now.parents:
            origins = fitted.origins[now.index][1:]
            added[now.name] = int((origins <= 0).sum())
            dropped[now.name] = (
                then.size - 1 - np.count_nonzero(np.bincount(np.abs(origins), minlength=1)[1:])
            )
    drift = find_drift(earlier.lineage.shares, lineage.shares, survey.rows["train"])
    carried, ids = survey.rows.get("carried", 0), [field.name for field in fitted.encoder.layout.ids]
    if sources.learns:
        growth = "; ".join(f"{name} +{added[name]:,} -{dropped[name]:,}" for name in ids)
        survey.progress.note(
            f"Going on from {earlier.path}, with {carried:,} rows that it held out. IDs: {growth}."
        )
    if sources.skipped:
        rest = "They are skipped" if sources.learns else "No step is taken"
        survey.progress.note(f"{earlier.path} has learnt from {sources.skipped:,} of these files. {rest}.")
    for it in drift:
        survey.progress.note(str(it))
    return {
        "from": earlier.path,
        "runs": earlier.lineage.runs,
        "learns": sources.learns,
        "earlier_rows": earlier.lineage.rows,
        "carried_rows": carried,
        "skipped_files": sources.skipped,
        "added": {name: count for name, count in added.items() if count},
        "dropped": {name: int(count) for name, count in dropped.items() if count},
        "drift": list(map(asdict, drift)),
    }
