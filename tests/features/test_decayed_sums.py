import numpy as np
from feeds import plain_sums
from hypothesis import given
from hypothesis import strategies as st

from distrec.features.decayed_sums import CounterTable, Events, Timeline, no_sums


def events_of(seed, count):
    """Few keys and few moments, so that rows share both."""
    random = np.random.default_rng(seed)
    times = random.choice([0, 1, 59, 60, 61, 600, 7200, 90_000, 4e7], count) + 1.8e9
    amounts = random.choice([0.5, 1, 3], count), random.choice([-0.25, 0.75], count)
    return Events(random.integers(0, 4, (count, 1)), times, *amounts, np.arange(count))


def expected(events, keys, times, cutoffs):
    known = (
        (events.keys[:, 0] == key) & (events.times < cutoff)
        for key, cutoff in zip(keys[:, 0], cutoffs, strict=True)
    )
    return [[plain_sums(events[rows], time)] for rows, time in zip(known, times, strict=True)]


@given(st.integers(0, 999), st.integers(0, 40), st.sampled_from([0, 1, 60]))
def test_a_timeline_gives_the_sums_of_the_rows_before_each_cutoff(seed, count, delay):
    events, queries = events_of(seed, count), events_of(seed + 1000, 12)
    sums, asked = no_sums(queries.keys), (queries.keys, queries.times, queries.times - delay)
    Timeline(events).add_to(sums, *asked)
    np.testing.assert_allclose(sums, expected(events, *asked), rtol=1e-5, atol=1e-5)


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 4))
def test_totals_of_any_parts_in_any_order_are_those_of_all_rows(seed, count, parts):
    events, table = events_of(seed, count), CounterTable([])
    for part in range(parts):
        timeline = Timeline(events[events.fingerprints % parts == part])
        table = table.plus(timeline, max(table.end, timeline.end))
    keys, times = np.arange(5)[:, None], events.times.max() + np.arange(5) * 500.0
    table.add_to(sums := no_sums(keys), keys, times)
    np.testing.assert_allclose(sums, expected(events, keys, times, [np.inf] * 5), rtol=1e-5, atol=1e-5)
