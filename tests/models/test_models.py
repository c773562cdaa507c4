"""What every model must do, and what any can be given. test_sharding.py trains each on several workers."""

import re
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import ROOT
from logs import OTHER_KINDS, make_rows, prepared_for, records_of, settings_for, write_log
from sklearn.metrics import log_loss, roc_auc_score

import distrec
from distrec.artifacts.encoder import load_encoder
from distrec.distributed import Workers
from distrec.features.layout import UNKNOWN
from distrec.models import MODELS
from distrec.tasks.pointwise.scorer import Imputer
from distrec.tasks.pointwise.step import TrainStep


@pytest.fixture
def own_model(tmp_path, monkeypatch):
    """The model that the docs show, saved in the working folder."""
    code = re.search(r"```python\n(# my_model.py.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)[1]
    (tmp_path / "my_model.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield "my_model:FieldMixer"
    sys.modules.pop("my_model", None)


@pytest.mark.parametrize("name", [*MODELS, "own"])
def test_it_learns_loads_as_it_was_trained_and_scores_the_unknown(tmp_path, own_model, name):
    log = write_log(tmp_path)
    model = f"model.name={own_model if name == 'own' else name}"
    figures = distrec.train(log, model, *OTHER_KINDS, "train.epochs=3", quiet=True)["test"]
    assert figures["as_is"]["auc"] > 0.8
    assert figures["cold_missing"]["auc"] > 0.78
    rows = pq.read_table(log["data"]["test"])
    loaded = distrec.load(log["output"])
    assert log_loss(rows["click"], loaded.predict(rows)) == pytest.approx(
        figures["as_is"]["logloss"], abs=1e-6
    )

    strangers = rows.to_pandas().assign(user=-1, item="new")
    assert roc_auc_score(rows["click"], loaded.predict(strangers)) > 0.78
    assert 0.1 < loaded.predict([dict.fromkeys(rows.column_names)])[0] < 0.9


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", ["text", "sequence", "vector"])
def test_it_learns_from_each_kind_alone(tmp_path, name, kind):
    rows = make_rows(4000)
    genre, random = rows["genre"].to_numpy(), np.random.default_rng(5)
    columns = {
        "text": rows["title"],
        # Every row has the same two events, so only their order tells the genre.
        "sequence": pa.array([["a", "b"] if it > 2 else ["b", "a"] for it in genre]),
        "vector": pa.array(list(random.normal(size=(4000, 6)) + genre[:, None] * [1, -1, 0, 0, 1, 0])),
    }
    rows = (
        rows.append_column("only", columns[kind]).drop_columns("item").append_column("item", pa.nulls(4000))
    )
    pq.write_table(rows, tmp_path / "train.parquet")
    alone = ("user.features={}", f"item.features={{only: {kind}}}", "context={}", "crosses=[]")
    metrics = distrec.train(
        settings_for(tmp_path), f"model.name={name}", *alone, "train.epochs=4", quiet=True
    )
    assert metrics["test"]["as_is"]["auc"] > 0.75


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere:Net", "cannot import nowhere"),
        ("json:JSONDecoder", "no subclass"),
        ("my.py:Net", "is not a module"),
    ],
)
def test_a_class_that_cannot_be_used_is_named(tmp_path, name, message):
    with pytest.raises(distrec.InputError, match=message):
        distrec.train(write_log(tmp_path), f"model.name={name}")


@pytest.mark.parametrize(
    ("treatment", "shares"),
    [("uniform", [0.5, 0.5]), ("most_frequent", [0, 1]), ("distribution", [0.2, 0.8])],
)
def test_imputation_fills_gaps_as_it_says(tmp_path, treatment, shares):
    rows = make_rows().drop_columns("country")
    countries = np.random.default_rng(5).choice(np.array(["few", "many", None]), len(rows), p=[0.1, 0.4, 0.5])
    pq.write_table(rows.append_column("country", [countries]), tmp_path / "train.parquet")
    config, prepared = prepared_for(
        settings_for(tmp_path), f"sampling={{strategy: none, impute: {treatment}}}"
    )
    codes, imputer = (records_of(prepared).codes, Imputer.fit(config, prepared))
    filled, missing = imputer(codes), codes[:, 2] == UNKNOWN
    by_frequency = np.argsort(np.bincount(codes[~missing, 2]))[1:]
    assert [(filled[missing, 2] == code).mean() for code in by_frequency] == pytest.approx(shares, abs=0.03)
    assert (filled[~missing, 2] == codes[~missing, 2]).all()
    assert (filled[:, prepared.layout.features("cross")[0].start] > UNKNOWN).all()
    assert (imputer(codes[7:20]) == filled[7:20]).all()


def test_the_saved_model_imputes_too(tmp_path):
    log = write_log(tmp_path)
    sampling = "sampling={strategy: none, impute: most_frequent}"
    distrec.train(log, sampling, "model.name=nfm", "train.epochs=1", quiet=True)
    row = pq.read_table(log["data"]["test"])[:1].to_pylist()[0]
    commonest = int(np.bincount(pq.read_table(log["data"]["train"])["genre"]).argmax())
    filled, same, other = distrec.load(log["output"]).predict(
        [row | {"genre": genre} for genre in (None, commonest, (commonest + 3) % 6)]
    )
    assert filled == pytest.approx(same, abs=1e-6)
    assert filled != pytest.approx(other, abs=1e-3)


def test_automatic_crosses_find_the_planted_pair_and_no_other(tmp_path):
    random, rows = np.random.default_rng(5), make_rows(8000)
    a, b = random.integers(0, 4, (2, 8000))
    rows = rows.append_column("a", [a]).append_column("b", [b])
    rows = rows.append_column("y", [random.random(8000) < np.where((a + b) % 2, 0.7, 0.3)])
    pq.write_table(rows, tmp_path / "train.parquet")
    settings = ("crosses=auto", "user.features.a=category", "context.features.b=category", "model.name=cccc")
    metrics = distrec.train(settings_for(tmp_path, label="y"), *settings, "train.epochs=2", quiet=True)
    assert [field.name for field in distrec.load(tmp_path / "run").encoder.layout.features("cross")] == [
        "a x b"
    ]
    assert metrics["test"]["as_is"]["auc"] > 0.64


def test_id_vectors_start_from_pretrained_ones(tmp_path):
    log, vectors = write_log(tmp_path), np.arange(24, dtype=np.float32).reshape(3, 8)
    pq.write_table(
        pa.table({"item": ["i7", "never", "i3"], "vector": list(vectors)}), tmp_path / "vectors.parquet"
    )
    config, prepared = prepared_for(log, f"item.vectors={tmp_path}/vectors.parquet")
    table = next(
        part.rows
        for part in TrainStep(config, prepared, Workers()).tables.local_shards()
        if part.spec.field.name == "item"
    )
    encoder = load_encoder(config, prepared.folder.encoder)
    codes = encoder.encode(encoder.read(pa.table({"item": ["i7", "i3"]})))[:, 1]
    assert (table[codes, :8].numpy() == vectors[[0, 2]]).all()
    assert int((table.abs().max(1).values > 1).sum()) == 2
    with pytest.raises(distrec.InputError, match=r"vectors of 8 numbers\. Set model\.dim"):
        distrec.train(
            log,
            f"item.vectors={tmp_path}/vectors.parquet",
            "model.dim=4",
            "output=" + str(tmp_path / "other"),
        )
