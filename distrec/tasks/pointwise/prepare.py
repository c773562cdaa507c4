"""Preparing for clicks and ratings: fit the encoder on the training rows, and write shuffled shards."""

from dataclasses import replace

from distrec import storage
from distrec.artifacts.encoder import load_encoder, save_encoder
from distrec.artifacts.paths import IN_BUNDLE
from distrec.config import with_settings
from distrec.features.counters import CounterEncoder
from distrec.features.encoder import Encoder
from distrec.prepare.counters.counting import Answers
from distrec.prepare.counters.passes import count_rows
from distrec.prepare.encode import Written, write_shards
from distrec.prepare.entities import ParentInteractions
from distrec.prepare.fit import Fitted, fit_on_rows, keep_parent_encoder
from distrec.prepare.interactions import build_interactions, report_matches
from distrec.prepare.pretrained import read_pretrained, write_pretrained
from distrec.prepare.scan import InputScan
from distrec.prepare.sources import SideIds, SideTables, Sources
from distrec.prepare.warm_start import (
    collapsed_tail,
    refuse_moved_label,
    report_changes,
    save_warm_start_data,
)
from distrec.progress import OneStage
from distrec.readers.files import find_files
from distrec.shards.interactions import InteractionData
from distrec.shards.prepared import Prepared
from distrec.tasks.base import PREPARING_REFIT, Unfinished


def prepare_rows(scan: InputScan, sources: Sources, side_tables: SideTables, side_ids: SideIds) -> Unfinished:
    config, parent, fitted, inherited = scan.config, sources.parent, None, None
    if parent:  # Only its vocabularies say who is kept. A first run fits later, which takes less memory.
        refuse_moved_label(sources, scan.stats_by_part["train"])
        if sources.learns:
            fitted = fit_on_rows(scan, side_tables, parent)
        else:
            fitted = keep_parent_encoder(config, side_tables, parent)
        inherited = ParentInteractions(parent.model, fitted.encoder, sources.learns)
    # These models are not evaluated on pairs, so the cut rows too can give an entity's latest features.
    interactions = build_interactions(scan.uncut(scan.folder), side_tables, side_ids, inherited)
    side_ids.clear()
    report_matches(scan, interactions, side_tables)
    fitted = fitted or fit_on_rows(scan, side_tables, None)

    before = load_encoder(config, parent.model.encoder, {}) if parent and sources.learns else None
    handover = scan.folder.handover if sources.learns else None
    answers = _count(scan, sources, fitted.encoder)
    written = write_shards(scan, fitted.encoder, fitted.fold_sums, handover, before, answers)
    written.labels.check_learnable(config)
    prepared, origins = _store_rows(scan, sources, fitted, written, interactions), fitted.origins
    for side in sources.vectors:
        count = sum(len(codes) for codes, _ in read_pretrained(prepared.folder.pretrained(side)))
        scan.progress.note(f"{count:,} {side} IDs have pre-trained vectors.")
    flattering = scan.split.lowest_ranks if sources.tail_learnt else ()
    parts = {
        part: blocks for part, blocks in written.parts.items() if part.partition("-")[0] not in flattering
    }
    prepared = replace(prepared, parts=parts, parent=parent, changes=report_changes(scan, sources, fitted))
    del fitted, written, before, inherited  # The refit needs as much memory again.
    if config.train.refit and sources.learns and scan.split.lowest_ranks:
        prepared = replace(prepared, refit=_prepare_refit(scan, sources, prepared, side_tables))
    return prepared, origins


def _prepare_refit(
    scan: InputScan, sources: Sources, prepared: Prepared, side_tables: SideTables
) -> Prepared | None:
    """A warm start with no rows of its own, which carries those that were cut. None if they are of no use."""
    settings = {"train.warm_start": str(prepared.folder), "train.forget_after": None}
    config, held_out = with_settings(scan.config, settings), prepared.folder.handover.held_out
    carried = find_files([held_out], config.data)
    if move := collapsed_tail(scan, carried):
        scan.progress.note(
            f"{move} That is in the newest rows, so the cut rows are not learnt. If they were logged "
            "rightly, set train.accept_drift=true."
        )
        storage.remove(held_out)
        return None
    sources = replace(sources, parts={"carried": carried}, parent=prepared.as_parent())
    progress = OneStage(scan.progress, PREPARING_REFIT)
    scan = InputScan(config, sources.parts, prepared.folder.refit, scan.map_fn, progress, scan.cpus)
    fitted = fit_on_rows(scan, side_tables, sources.parent)
    written = write_shards(
        scan, fitted.encoder, fitted.fold_sums, answers=_count(scan, sources, fitted.encoder)
    )
    if not written.labels.weight:
        storage.remove(scan.folder)
        return None
    refit = _store_rows(scan, sources, fitted, written, prepared.interactions)
    for folder in (scan.scratch, held_out):
        storage.remove(folder)
    refit.finish(fitted.origins)
    return refit


def _count(scan: InputScan, sources: Sources, encoder: Encoder) -> Answers | None:
    if not (counters := CounterEncoder.of(encoder)):
        return None
    if (parent := sources.parent) and not sources.learns:
        storage.Checksums.load(parent.model).copy(IN_BUNDLE.counters, scan.folder.counters)
    return count_rows(scan, counters, parent.model.counters if parent else None, sources.learns)


def _store_rows(
    scan: InputScan, sources: Sources, fitted: Fitted, written: Written, interactions: InteractionData
) -> Prepared:
    """Write what goes with the shards, but for the manifest."""
    if fitted.fold_sums:  # The largest arrays of all, and no longer needed.
        fitted.fold_sums.sums.clear()
    encoder = fitted.encoder
    prepared = Prepared(
        scan.folder,
        encoder.layout,
        written.parts,
        written.labels,
        interactions,
        new_shares=written.new_shares,
    )
    save_warm_start_data(scan, sources, fitted, written)
    for side, files in sources.vectors.items():
        write_pretrained(encoder, side, files, prepared.folder)
    save_encoder(encoder, prepared.folder.encoder)
    return prepared
