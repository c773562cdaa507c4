"""Values as other tools store and print them, against their clean twins."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distrec import InputError
from distrec.config import Feature, load_config
from distrec.features.fitting import Statistics, with_crosses
from distrec.features.keys import MISSING
from distrec.features.parsing.columns import as_categories, as_ids, as_lists, as_numbers, as_times, as_vectors
from distrec.features.values import feature_values, read_values
from distrec.hashing import random_bits
from distrec.inference.inputs import as_table

CONFIG = load_config(
    {
        "data": {"train": "x", "label": "y"},
        "user": {"id": "u", "features": {"c": {"kind": "category", "min_count": 2}, "n": "number"}},
        "item": {"id": "i", "features": {"s": {"kind": "set", "min_count": 1}, "q": "sequence"}},
        "crosses": [["c", "s"]],
        "output": "x",
    }
)
SMALL = st.none() | st.integers(0, 5) | st.integers(0, 127)
LISTS = st.none() | st.lists(SMALL, max_size=4)
ROWS = st.lists(
    st.fixed_dictionaries(dict.fromkeys("uicn", SMALL) | dict.fromkeys("sq", LISTS)), min_size=2, max_size=30
)
WIDTHS = [pa.int8(), pa.uint8(), pa.int16(), pa.int32(), pa.uint32(), pa.uint64()]
OTHER_TYPES = [pa.float16(), pa.float64(), pa.decimal128(38, 9), pa.string(), pa.large_string()]
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def table_of(rows, kind=None):
    kind = kind or pa.int64()
    columns = {name: pa.array([row[name] for row in rows], pa.int64()).cast(kind) for name in "uicn"}
    for name, wrap in (("s", pa.list_), ("q", pa.large_list)):
        columns[name] = pa.array([row[name] for row in rows], pa.list_(pa.int64())).cast(wrap(kind))
    return pa.table(columns)


def codes_of(*files):
    """By an encoder that is fitted on each file apart, as tasks do it."""
    statistics, row = Statistics(CONFIG), 0
    for rows in files:
        own = Statistics(CONFIG)
        own.add(read_values(CONFIG, {}, rows), random_bits(np.arange(row, row := row + len(rows))))
        statistics.merge(own)
    encoder = with_crosses(statistics.encoder({}), row, {}, None)
    return np.concatenate([encoder.encode(encoder.read(rows)) for rows in files]).tolist()


@given(ROWS, st.data())
def test_codes_do_not_depend_on_file_boundaries(rows, data):
    cuts = sorted(data.draw(st.sets(st.integers(1, len(rows) - 1), min_size=1)))
    # Each file's types are inferred from its own rows, so a column may be null-typed in some.
    files = [pa.Table.from_pylist(rows[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    assert codes_of(*files) == codes_of(table_of(rows))


@given(ROWS, st.permutations("uicnsq"))
def test_codes_do_not_depend_on_column_order(rows, order):
    assert codes_of(table_of(rows[:1]), table_of(rows[1:]).select(order)) == codes_of(table_of(rows))


@given(ROWS, st.sampled_from(WIDTHS), st.sampled_from(WIDTHS + OTHER_TYPES))
def test_codes_do_not_depend_on_integer_width_or_type(rows, one, other):
    assert codes_of(table_of(rows[:1], one), table_of(rows[1:], other)) == codes_of(table_of(rows))


@given(ROWS)
def test_values_that_were_read_stay_as_they_are(rows):
    read = pa.table(read_values(CONFIG, {}, table_of(rows, pa.string())))
    assert codes_of(read) == codes_of(table_of(rows))


def test_dictionaries_that_differ_by_file_are_read_by_value():
    one = pa.DictionaryArray.from_arrays([0, 1], ["a", "b"])
    other = pa.DictionaryArray.from_arrays([2, None, 0], ["b", "unused", "a"])
    plain = as_categories(pa.array(["a", "b", "a", None, "b"])).tolist()
    assert as_categories(pa.chunked_array([one, other])).tolist() == plain
    as_in_polars = pa.DictionaryArray.from_arrays([0, 1], pa.array(["a", "b"], pa.string_view()))
    assert as_categories(as_in_polars).tolist() == plain[:2]
    assert as_lists(pa.ListArray.from_arrays([0, 3], other), None).to_pylist() == [plain[2:]]


@pytest.mark.parametrize(
    "labels",
    [
        [True, False],
        [1.0, 0.0],
        ["t", "f"],
        ["Yes", " no"],
        ["Y", "N"],
        [b"1", b"0"],
        [Decimal(1), Decimal(0)],
    ],
)
def test_labels_in_any_spelling(labels):
    assert as_numbers(pa.array(labels)).tolist() == [1, 0]


@pytest.mark.parametrize("kind", [pa.decimal128(5, 2), pa.decimal128(38, 18), pa.decimal256(50, 10)])
def test_decimals_equal_the_floats_that_they_spell(kind):
    texts = ["0", "1.5", "19.99", "100", "0.07", "10.1"]
    decimals, floats = pa.array(map(Decimal, texts), kind), pa.array(map(float, texts))
    assert as_numbers(decimals).tolist() == floats.to_pylist()
    assert as_categories(decimals).tolist() == as_categories(floats).tolist()


def test_words_for_nothing_are_missing_numbers_but_ordinary_categories():
    words = pa.array(["NA", "None", "<NA>", "nan", "N/A"])
    assert np.isnan(as_numbers(words)).all()
    assert len(set(as_ids(words)) | set(as_categories(words)) | {MISSING}) == 6


def test_padding_counts_except_in_parts_of_the_calendar():
    def keys(name):
        return feature_values(name, Feature(kind="category"), pa.array(["07", "7", "00"])).tolist()

    assert keys("hour") == keys("event_month") == [7, 7, 0]
    assert len(set(keys("postcode"))) == 3


@pytest.mark.parametrize(
    "cells",
    [
        ["[1, 20, 3]", "[]", "[4]"],
        ["[ 1 20\n  3]", "[]", "[4]"],
        ["[ 1. 20.  3.]", "[ ]", "[4.]"],
        ["{1,20,3}", "{}", "{4}"],
        ["[\n  1,\n  20,\n  3\n]", "[]", "[\n  4\n]"],
        ["[np.int64(1), np.int64(20), np.int64(3)]", "[]", "[np.int64(4)]"],
        ["['1' '20' '3']", "[]", "['4']"],
    ],
)
@pytest.mark.parametrize("separator", [None, ",", "|"])
def test_printed_lists_need_no_separator(cells, separator):
    lists = as_lists(pa.array([*cells, "", None]), separator)
    assert lists.to_pylist() == [[1, 20, 3], [], [4], None, None]
    assert as_vectors(pa.array(cells), separator).to_pylist() == [[1, 20, 3], [], [4]]


def test_numpys_whole_floats_are_integers():
    assert as_lists(pa.array([str(np.array([1.0, np.nan, 20.0]))]), ",").to_pylist() == [[1, MISSING, 20]]


def test_members_keep_their_spaces_and_quoted_commas():
    twin = as_lists(pa.array([["New York", None, "Paris, TX", "Bob's"], ["Hong Kong"], ["a", "b"]]), None)
    for cells in (
        ["""['New York', None, 'Paris, TX', "Bob's"]""", "[Hong Kong]", "a,b"],
        ["""{"New York",NULL,"Paris, TX",Bob's}""", "Hong Kong", "[a, b]"],
    ):
        assert as_lists(pa.array(cells), ",").equals(twin)


def test_wrapped_lists_are_lists():
    twin = as_lists(pa.array([[1, 2], [], None]), None)
    for member in ("element", "item"):
        lists = [[{member: 1}, {member: 2}], [], None]
        assert as_lists(pa.array(lists), None).equals(twin)
        assert as_lists(pa.array([it if it is None else {"list": it} for it in lists]), None).equals(twin)


def test_spark_vectors_are_vectors():
    dense, sparse = (1, None, None, [1, 2, 3]), (0, 3, [0, 2], [5, 7])
    vectors = pa.array([dense, sparse, None, dense, (0, 3, [], []), sparse], SPARK_VECTOR)[1:]
    assert as_vectors(vectors, None).to_pylist() == [[5, 0, 7], None, [1, 2, 3], [0, 0, 0], [5, 0, 7]]


@pytest.mark.parametrize(
    ("kind", "column", "message"),
    [
        ("set", pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), "a map. Write its keys as a list"),
        ("category", pa.array([{"age": 1, "city": "x"}]), r"adding `\.age`"),
        ("sequence", pa.array([[{"item_id": 1, "at": 5}]]), r"adding `\.item_id`"),
        ("set", pa.array([(1, None, None, [1])], SPARK_VECTOR), "need the kind `vector`"),
        ("vector", pa.array([str(np.arange(2000))]), "NumPy shortened"),
        ("number", pa.array(["2027-01-31", "31/01/2027"]), "'31/01/2027' among ISO times"),
        ("number", pa.array(["01/02/2027"]), "ISO times such as.*01/02/2027"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_hint(kind, column, message):
    with pytest.raises(InputError, match=f"column 'f'.*{message}"):
        feature_values("f", Feature(kind=kind), column)


def test_times_in_any_form_are_on_one_scale():
    second = 1_650_844_800
    forms = [[20220425], ["20220425"], [datetime.date(2022, 4, 25)], [float(second)], [str(second * 1000)]]
    forms += [[second * unit] for unit in (1, 10**3, 10**6, 10**9)]
    forms += [pa.array([second], pa.timestamp("s", zone)) for zone in (None, "Asia/Tokyo")]
    texts = ["2022-04-25", "2022/04/25 00:00", "2022-04-25 00:00:00 UTC", "2022-04-25T00:00:00.000000000Z"]
    texts += ["2022-04-24 16:00:00.000 -0800", "2022-04-25 02:00:00+02", "2022-04-25 00:00:00.000 Z"]
    forms += [texts, [20220425, second, second * 1000], *([text] for text in texts)]
    assert {time for form in forms for time in as_times(pa.array(form))} == {second}


@given(st.lists(st.integers(0, 3 * 10**11), min_size=1))
def test_counts_and_seconds_stay_as_they_are(counts):
    counts = [*counts, 20220425, 5]
    assert as_times(pa.array(counts)).tolist() == counts


def test_a_frames_index_and_structs_are_columns():
    frame = pd.DataFrame({"u": [0, 1], "i": [5, 9], "who": [{"age": 30}, None], "junk": object()})
    for index in (["u"], ["u", "i"]):
        rows = as_table(frame.set_index(index), ["u", "i", "who.age"])
        assert rows.select(["u", "i", "who.age"]).to_pydict() == {
            "u": [0, 1],
            "i": [5, 9],
            "who.age": [30, None],
        }
