import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distrec import InputError
from distrec.config import load_config
from distrec.features.fitting import Statistics, with_crosses
from distrec.features.keys import MISSING, KeyIndex
from distrec.features.layout import EMPTY, UNKNOWN
from distrec.features.numeric import NumberSample
from distrec.features.parsing.columns import as_categories, as_ids, as_numbers, as_times
from distrec.features.values import read_values
from distrec.features.vocabulary import Counts
from distrec.hashing import random_bits

INT64 = st.integers(-(2**63), 2**63 - 1)


def fitted(columns, features, **settings):
    """A function that encodes columns by an encoder fitted on these, and the encoder's layout."""
    base = {"data": {"train": "x", "label": "y"}, "user": {"id": "u"}, "item": {"id": "i"}, "output": "x"}
    config = load_config({**base, "context": {"features": features}, **settings})
    rows, statistics = pa.table(columns), Statistics(config)
    statistics.add(read_values(config, {}, rows), random_bits(np.arange(len(rows))))
    encoder = with_crosses(statistics.encoder({}), len(rows), {}, None)
    return lambda columns: encoder.encode(encoder.read(pa.table(columns))), encoder.layout


def test_an_id_is_the_same_in_any_type():
    forms = [pa.array([7, None], kind) for kind in (pa.int8(), pa.uint64(), pa.float32(), pa.float64())]
    forms += [pa.array(["7", None]), pa.array(["7.0", ""], pa.large_string()), pa.array([7.0, float("nan")])]
    forms += [pa.array([Decimal("7.00"), None]), pa.array(["7", None]).dictionary_encode()]
    assert {tuple(as_ids(form)) for form in forms} == {(7, MISSING)}


def test_uuids_decimals_and_timestamps_do_not_depend_on_their_type():
    names = [uuid.UUID(int=5), uuid.UUID(int=2**127 + 99), None]
    typed = pa.array([it and it.bytes for it in names], pa.uuid())
    assert as_ids(typed[1:]).tolist() == as_ids(pa.array([str(names[1]), None])).tolist()
    assert as_ids(pa.array([Decimal(0)], pa.decimal128(38, 10))).tolist() == [0]
    assert as_ids(pa.array([5000], pa.timestamp("ms"))) == as_ids(pa.array([5_000_000], pa.timestamp("us")))


def test_ids_that_differ_stay_apart():
    texts = [
        "7",
        "007",
        "+7",
        " 7",
        "7.",
        "7.5",
        "-7",
        "0",
        "-0",
        "-",
        "true",
        "1",
        str(2**63),
        str(2**64 + 7),
    ]
    assert len(set(as_ids(pa.array(texts)))) == len(texts)
    assert len(set(as_ids(pa.array([2**53, 2**53 + 1, None])))) == 3


@given(st.lists(INT64) | st.lists(st.integers(0, 2**64 - 1)))
def test_integers_and_their_text_agree(numbers):
    kind = pa.uint64() if min(numbers, default=0) >= 0 else pa.int64()
    keys = as_ids(pa.array(numbers, kind))
    assert keys.tolist() == as_ids(pa.array(["x", *map(str, numbers)])[1:]).tolist()
    assert len(set(keys)) == len(set(numbers))


def test_a_million_similar_strings_get_distinct_keys():
    names = pa.array(np.char.add("user-", np.arange(1_000_000).astype(str)))
    assert len(np.unique(as_ids(names))) == len(names)


def test_booleans_are_the_same_as_text():
    assert (
        as_categories(pa.array(["True", "false"])).tolist() == as_categories(pa.array([True, False])).tolist()
    )
    assert as_numbers(pa.array(["TRUE", " 0 "])).tolist() == [1, 0]


@given(st.lists(INT64), st.lists(INT64))
def test_the_index_finds_first_positions(keys, others):
    found = KeyIndex(np.array(keys, np.int64)).find(np.array(keys + others, np.int64))
    assert found.tolist() == [keys.index(key) if key in keys else -1 for key in keys + others]


def test_rare_and_unknown_values_are_different_things():
    encode, _ = fitted({"f": ["a"] * 5 + ["b"] * 5 + ["rare", "scarce"]}, {"f": "category"})
    a, b, rare, scarce, new, null = encode({"f": ["a", "b", "rare", "scarce", "new", None]})[:, 2]
    assert new == null == UNKNOWN
    assert rare == scarce
    assert len({a, b, rare, UNKNOWN}) == 4


def test_past_the_size_limit_the_less_frequent_values_are_hashed():
    values = np.concatenate([np.arange(5000), np.repeat(np.arange(4990, 5000), 20)])
    encode, layout = fitted({"f": values}, {"f": {"kind": "category", "min_count": 1, "max_size": 100}})
    codes = encode({"f": np.arange(5001)})[:, 2]
    assert layout.fields[2].size == 100
    assert set(codes[:5000]) == set(range(1, 100))
    assert all((codes == code).sum() == 1 for code in codes[4990:5000])
    assert codes[5000] == UNKNOWN


def test_counting_a_column_that_never_repeats_takes_bounded_memory():
    counts = Counts(min_count=2, max_size=100)
    for start in range(0, 4_000_000, 500_000):
        counts.add(np.concatenate([np.arange(start, start + 500_000), [-5, -5]]))
    vocabulary = counts.vocabulary()[0]
    assert len(vocabulary.keys) <= 1 << 20
    assert vocabulary.codes(np.array([-5, MISSING])).tolist() == [1, UNKNOWN]
    assert vocabulary.codes(np.array([3_999_999]))[0] > 1


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(0, 50))
def test_statistics_of_parts_merge_into_those_of_the_whole(values, cut):
    values, random_keys = np.array(values), random_bits(np.arange(len(values)))
    counts, samples = [Counts(2, 10) for _ in range(3)], [NumberSample() for _ in range(3)]
    for counted, sample, part in zip(
        counts, samples, (slice(None), slice(cut), slice(cut, None)), strict=True
    ):
        counted.add(values[part])
        sample.add(values[part].astype(float), random_keys[part])
    counts[2].merge(counts[1])
    samples[2].merge(samples[1])
    assert (
        counts[2].vocabulary()[0].codes(values).tolist() == counts[0].vocabulary()[0].codes(values).tolist()
    )
    assert samples[2].buckets(4).edges.tolist() == samples[0].buckets(4).edges.tolist()


def test_numbers_fall_into_even_buckets_and_the_non_finite_are_missing():
    values = np.random.default_rng(0).lognormal(size=16_000)
    encode, _ = fitted({"f": [*values, np.inf, np.nan]}, {"f": {"kind": "number", "buckets": 16}})
    assert np.bincount(encode({"f": values})[:, 2])[1:].tolist() == [1000] * 16
    assert encode({"f": [np.nan, np.inf, -np.inf, None, -1e300, 1e300]})[:, 2].tolist() == [0, 0, 0, 0, 1, 16]


def test_a_column_of_mostly_zeros_keeps_its_tail():
    _, layout = fitted({"f": [0] * 20_000 + list(range(1, 101))}, {"f": {"kind": "number", "buckets": 16}})
    assert layout.fields[2].size > 12


def test_constant_and_empty_columns_encode():
    encode, _ = fitted({"same": [3, 3], "none": [None, None]}, {"same": "number", "none": "number"})
    assert encode({"same": [9], "none": [9]})[0, 2:].tolist() == [1, UNKNOWN]


def test_what_each_kind_of_list_means():
    encode, _ = fitted({"f": [["a", "b", "c"]] * 5}, {"f": "set"})
    rows = [["a", "b"], ["b", "a", "a", None, "new"], None, ["new"], [], [None]]
    plain, messy, null, unseen, empty, only_null = encode({"f": rows})[:, 2:].tolist()
    assert plain == messy
    assert min(plain[:2]) > UNKNOWN
    assert null == unseen == [UNKNOWN, EMPTY, EMPTY]
    assert empty == only_null == [EMPTY] * 3


def test_a_set_is_the_same_typed_into_a_cell():
    encode, _ = fitted({"f": [[39, 68]] * 5}, {"f": {"kind": "set", "separator": ","}})
    expected = encode({"f": pa.array([[39, 68], [68], None], pa.large_list(pa.int16()))})
    assert (encode({"f": ["68, 39", "68", ""]}) == expected).all()
    assert (encode({"f": [b"['68', '39']", b"{68}", None]}) == expected).all()
    assert (encode({"f": [68.0, None]}) == expected[1:]).all()


def test_text_is_the_set_of_its_words():
    encode, _ = fitted({"f": ["red fox 42", "caf\u00e9 \u4e2d\u6587"] * 5}, {"f": "text"})
    rows = ["red fox 42", " FOX,red!  42 red", "caf\u00e9 \u4e2d", "\u4e2d-Cafe\u0301", None, "", "unheard"]
    plain, messy, composed, decomposed, *missing = encode({"f": rows})[:, 2:].tolist()
    assert plain == messy
    assert composed == decomposed
    assert sum(code > UNKNOWN for code in plain + composed) == 5
    assert missing == [[UNKNOWN, EMPTY, EMPTY]] * 3


def test_a_sequence_keeps_its_last_events_latest_first():
    encode, _ = fitted({"f": [["a", "b", "c"]] * 5}, {"f": {"kind": "sequence", "max_length": 3}})
    (_, b, a), longer, shorter = encode({"f": [["a", "b", "c"], ["c", "a", "a", None, "b"], ["b", "new"]]})[
        :, 2:
    ].tolist()
    assert (longer, shorter) == ([b, a, a], [b, EMPTY, EMPTY])


def test_vectors_are_standardised_and_may_be_missing():
    vectors = np.random.default_rng(0).normal([5, -300, 7, 0], [1, 100, 0, 1e-6], (1000, 4))
    encode, _ = fitted({"f": list(vectors)}, {"f": {"kind": "vector", "separator": " "}})
    numbers = encode({"f": list(vectors)})[:, 3:].view(np.float32)
    assert numbers.mean(0) == pytest.approx(0, abs=1e-4)
    assert numbers.std(0) == pytest.approx([0.5, 0.5, 0, 0.5], abs=1e-4)
    assert not encode({"f": [None, [], [np.nan] * 4]})[:, 2:].any()
    assert (encode({"f": ["1 2 3 nan"]}) == encode({"f": [[1, 2, 3, None]]})).all()
    with pytest.raises(InputError, match="column 'f' holds vectors of 2 and of 4 numbers"):
        encode({"f": [[1, 2]]})


def test_hiding_a_field_gives_the_codes_of_a_null_crosses_included():
    columns = {"a": ["x", "y"] * 5, "b": [[1, 2], [3]] * 5, "c": [1.0, 2.0] * 5, "d": [[1, 2], [3, 5]] * 5}
    encode, layout = fitted(
        columns, {"a": "category", "b": "set", "c": "number", "d": "vector"}, crosses=[["a", "b"], ["b", "c"]]
    )
    codes = encode(columns)
    assert len(set(codes[:, layout.fields[6].slots].ravel()) - {EMPTY}) == 3
    for field in layout.features("context"):
        hidden = np.zeros((10, len(layout.fields)), bool)
        hidden[:, field.index] = True
        assert (layout.hide(codes, hidden) == encode({**columns, field.name: [None] * 10})).all()


def test_times_keep_their_order_in_any_form():
    forms = [["2022-04-26", "2022-04-25 10:00:00"], ["2022-04-25T10:00:00Z", "2022-04-25T11:00:00+02:00"]]
    for form in [*forms, [20220426, 20220425], ["1000", "999"], pa.array([2, 1], pa.date32())]:
        later, earlier = as_times(pa.array(form))
        assert later > earlier


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("number", "12 kg", "must hold numbers.*12 kg"),
        ("category", [1], "kind `set`"),
        ("set", "a,b", "separator"),
    ],
)
def test_a_column_of_another_kind_is_named(kind, value, message):
    with pytest.raises(InputError, match=f"column 'f'.*{message}"):
        fitted({"f": [value]}, {"f": kind})


def seconds_between(first_year, last_year, count=2000):
    return np.random.default_rng(0).integers(
        first_year - 1970, last_year - 1970, count
    ) * 365 * 86_400 + 86_400 * (np.arange(count) % 250 + 100)


TIME_FORMS = {
    "timestamps": lambda seconds: pa.array(seconds, pa.timestamp("s")),
    "text": lambda seconds: pa.array(seconds, pa.timestamp("s")).cast(pa.string()),
    "milliseconds": lambda seconds: seconds * 10**3,
    "microseconds": lambda seconds: seconds * 10**6,
    "nanoseconds": lambda seconds: seconds * 10**9,
}


@pytest.mark.parametrize("years", [(2020, 2027), (1940, 2008)])
@pytest.mark.parametrize("trained_as", TIME_FORMS)
def test_a_number_that_holds_times_is_read_in_any_unit(trained_as, years):
    seconds = seconds_between(*years)
    seconds = seconds[np.abs(seconds) > 60 * 86_400]
    encode, _ = fitted({"f": TIME_FORMS[trained_as](seconds)}, {"f": "number"})
    expected = encode({"f": TIME_FORMS[trained_as](seconds)})[:, 2]
    assert len(set(expected)) == 16
    for form in TIME_FORMS.values():
        assert (encode({"f": form(seconds)})[:, 2] == expected).all()


def test_times_in_mixed_units_train_as_one_and_their_markers_stay():
    seconds = seconds_between(2020, 2027)
    plain, mixed = (
        fitted({"f": it}, {"f": "number"})[0] for it in (seconds, seconds * np.tile([1, 1000], 1000))
    )
    assert (mixed({"f": seconds}) == plain({"f": seconds})).all()
    assert plain({"f": [0, -1, 253_402_214_400, None]})[:, 2].tolist() == [1, 1, 16, UNKNOWN]


def test_days_are_read_as_times_or_refused():
    seconds = seconds_between(2020, 2027)
    days = pc.strftime(TIME_FORMS["timestamps"](seconds), "%Y%m%d").cast(pa.int32())
    of_times, of_days = (fitted({"f": it}, {"f": "number"})[0] for it in (seconds, days))
    assert (of_times({"f": days}) == of_times({"f": seconds})).all()
    with pytest.raises(InputError, match="'f' held times in training"):
        of_times({"f": seconds // 86_400})
    with pytest.raises(InputError, match="'f' held days such as"):
        of_days({"f": seconds})


@pytest.mark.parametrize(("median", "sigma"), [(1e9, 2), (1e8, 1), (1e12, 2), (2e7, 0.1)])
def test_large_numbers_that_are_no_times_keep_their_order(median, sigma):
    values = np.random.default_rng(0).lognormal(np.log(median), sigma, 2000)
    encode, _ = fitted({"f": values}, {"f": "number"})
    assert (np.diff(encode({"f": np.geomspace(1, 1e19, 300)})[:, 2]) >= 0).all()
