"""How a side table is joined to the log."""

import numpy as np
import pandas as pd
import pytest

import distrec


@pytest.fixture
def shop(tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"user": random.integers(0, 30, 400), "product": random.integers(0, 40, 400)})
    log.assign(click=log["product"] % 3 == 0).to_csv(tmp_path / "log.csv", index=False)
    items = pd.DataFrame({"id": range(40), "shelf": np.arange(40) % 3})
    config = {
        "data": {"train": tmp_path / "log.csv", "label": "click"},
        "user": {"id": "user"},
        "item": {"id": "product", "table": tmp_path / "items.csv", "features": {"shelf": "category"}},
        "train": {"epochs": 1},
        "output": tmp_path / "run",
    }
    return config, log, items


@pytest.mark.parametrize("form", ["csv", "parquet", "index"])
def test_a_key_with_another_name_is_joined_once_it_is_named(shop, tmp_path, form):
    config, log, items = shop
    items.rename(columns={"id": "product"}).to_csv(tmp_path / "items.csv", index=False)
    distrec.train(config, f"output={tmp_path}/twin", quiet=True)
    table = tmp_path / ("other.csv" if form == "csv" else "other.parquet")
    if form == "csv":
        items.to_csv(table, index=False)
    else:
        (items.set_index(pd.RangeIndex(40, name="id"))[["shelf"]] if form == "index" else items).to_parquet(
            table
        )

    with pytest.raises(distrec.InputError, match=r"no column 'product'.*item\.table_id"):
        distrec.train(config, f"item.table={table}", quiet=True)
    distrec.train(config, f"item.table={table}", "item.table_id=id", quiet=True)
    assert np.array_equal(*(distrec.load(tmp_path / run).predict(log) for run in ("run", "twin")))


def test_a_table_with_only_a_header_is_named(shop, tmp_path):
    (tmp_path / "items.csv").write_text("product,shelf\n")
    with pytest.raises(distrec.InputError, match=r"item\.table has no rows: .*items\.csv"):
        distrec.train(shop[0], quiet=True)
