"""Each user's top items as Parquet, or the vectors from which an index can find them."""

from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa

from distrec import storage
from distrec.config.schema import id_columns, input_columns, needed_columns
from distrec.errors import InputError
from distrec.features.parsing.columns import naming, plain_values
from distrec.inference import outputs
from distrec.inference.inputs import described_by
from distrec.inference.model import TrainedModel
from distrec.inference.recommender import RANK, Recommender, Request, require_both_ids
from distrec.prepare.pretrained import VECTOR_COLUMN
from distrec.progress import Progress, show_progress
from distrec.readers.chunks import read_files
from distrec.readers.files import File
from distrec.readers.formats import Dialect
from distrec.runtime.start import check_output_outlives_job, start_tasks
from distrec.workflows.frames import Paths, taking_rows
from distrec.workflows.load import load
from distrec.workflows.predict import files_with

ROWS_PER_BATCH = 1 << 16


@taking_rows("users", "exclude", "history", "items")
def recommend(
    run: storage.PathLike,
    output: storage.PathLike,
    k: int = 100,
    *,
    users: Paths = (),
    exclude: Paths = (),
    history: Paths = (),
    items: Paths = (),
    on_ray: bool = False,
    quiet: bool = False,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    quoted: bool | str | None = None,
) -> int:
    """Write both IDs, `rank` and `score` for each user's k best unseen items. Returns how many rows."""
    model, target = load(run), storage.absolute(output)
    require_both_ids(config := model.config)
    dialect = Dialect.to_score(config, separator=separator, encoding=encoding, decimal=decimal, quoted=quoted)
    files = {
        "user": files_with(config, users, [config.user.id], dialect),
        "item": files_with(config, items, [config.item.id], dialect),
        "exclude": files_with(config, exclude, id_columns(config), dialect),
        "history": files_with(config, history, id_columns(config), dialect),
    }
    check_output_outlives_job(target)
    outputs.check_replaceable(target, [file.path for group in files.values() for file in group])
    ids = [_id_field(model, side, files[side]) for side in config.entities]
    schema = pa.schema([*ids, (RANK, pa.int32()), (outputs.SCORE, pa.float64())])

    excluded = read_files(config, files["exclude"], id_columns(config))
    recent = read_files(config, files["history"], needed_columns(config, "train"))
    candidates = _entity_rows(model, "item", files["item"], ids[1]) if files["item"] else None
    model = model.after(
        read_files(config, files["history"], input_columns(config) + needed_columns(config, "train"))
    )
    recommender = Recommender(model, Request.of(config, k, excluded, recent, candidates))
    tally = Counter[str]()
    batches = _tallied(model, recommender.batches(_entity_rows(model, "user", files["user"], ids[0])), tally)
    with show_progress(quiet) as progress, start_tasks(on_ray, [model.folder], progress) as ray_map:
        count = sum(sum(file.row_groups) for file in files["user"]) or len(model.catalogues["user"])
        progress.stage("Recommending", count * min(k, recommender.candidates))
        results = (ray_map or map)(recommender, batches)
        written = outputs.write_output(target, schema, _counted(results, progress))
        progress.note(
            f"Wrote {written:,} recommendations for {tally['all']:,} users, of whom {tally['new']:,} are new."
        )
    return written


def export_vectors(run: storage.PathLike, output: storage.PathLike) -> None:
    """Write users.parquet and items.parquet into a folder. A score is the dot product of two vectors."""
    model, folder = load(run), storage.absolute(output)
    vectors_by_side = model.factors
    outputs.refuse_other_formats(folder)
    if storage.is_file(folder):
        raise InputError(f"{folder} is a file. Give a folder.")
    if VECTOR_COLUMN in id_columns(model.config):
        raise InputError(f"An ID column is named {VECTOR_COLUMN!r}, which is what the vectors are called.")
    targets = {side: f"{folder}/{side}s.parquet" for side in model.catalogues}
    for target in targets.values():
        outputs.check_replaceable(target, [])
    for side, target in targets.items():
        ids, factors = model.catalogues[side].rows.select([0]), vectors_by_side[side]
        vectors = pa.FixedSizeListArray.from_arrays(factors.reshape(-1), factors.shape[1])
        table = ids.append_column(VECTOR_COLUMN, vectors)
        batches = (table.slice(at, ROWS_PER_BATCH) for at in range(0, len(ids), ROWS_PER_BATCH))
        outputs.write_output(target, table.schema, batches)


def _id_field(model: TrainedModel, side: str, files: list[File]) -> pa.Field:
    """IDs go out as they came in. A text file has no types, so its IDs take the model's if that is text."""
    stored = model.catalogues[side].rows.schema.field(0)
    untyped = not any(file.parquet for file in files)
    if not files or (untyped and stored.type in (pa.string(), pa.large_string())):
        return stored
    given = outputs.passed_schema(files, [stored.name], model.config).field(0)
    return given.with_type(plain_values(pa.nulls(0, given.type)).type)


def _entity_rows(model: TrainedModel, side: str, files: list[File], id_field: pa.Field) -> Iterator[pa.Table]:
    if not files:
        yield model.catalogues[side].rows.select([0])
    for rows in read_files(model.config, files, described_by(model.config, side)):
        with naming(f"The ID {id_field.name!r} differs in type between files, and"):
            ids = plain_values(rows[id_field.name]).cast(id_field.type)
        yield rows.set_column(rows.schema.get_field_index(id_field.name), id_field, ids)


def _tallied(model: TrainedModel, batches: Iterable[pa.Table], tally: Counter[str]) -> Iterator[pa.Table]:
    catalogue = model.catalogues["user"]
    for rows in batches:
        numbers = catalogue.numbers_of(rows)
        tally.update(all=len(numbers), new=int(((numbers < 0) | (numbers >= catalogue.trained)).sum()))
        yield rows


def _counted(tables: Iterable[pa.Table], progress: Progress) -> Iterator[pa.Table]:
    done = 0
    for table in tables:
        yield table
        progress.reached(done := done + table.num_rows)
