"""The request's ID and the position in its list, as `init` finds them and as `check` tests them."""

import numpy as np
import pyarrow as pa
import pytest
from drafts import ROWS, draft, line_of, log, write

import distrec
from distrec.inspection import sample

ROW = np.arange(ROWS)
REQUEST, PLACE, SESSION = ROW // 5, ROW % 5, ROW // 20
START = 1_700_000_000


def lists(**more):
    """Sessions of four lists, each of five items."""
    random, columns = log()
    users = random.integers(0, 100, ROWS)[SESSION]
    return columns | {"who": users, "when": START + SESSION * 3607 + REQUEST % 4 * 41} | more


def drafted(folder, columns, **options):
    return draft(write(folder / "log.parquet", columns), **options)


def request_warnings(config, *overrides):
    report = distrec.check(config, *overrides)
    assert report.problems == []
    return [warning for warning in report.warnings if "data.request" in warning]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a", [f"r{number}" for number in REQUEST]),
        ("a", REQUEST * 7 + 100),
        ("SearchID", REQUEST + 2**62),
        ("request_id", START * 1000 + REQUEST * 50_021),
        ("slate_id", pa.array(REQUEST, mask=REQUEST % 3 > 0)),
    ],
    ids=["text", "integers", "huge", "like-times", "nulls"],
)
def test_the_request_is_found_beside_a_session_and_a_row_id(tmp_path, name, values):
    _, config = drafted(tmp_path, lists(b=SESSION, c=ROW, **{name: values}))
    assert (config.data.request, config.data.time) == (name, "when") and name not in config.features
    assert request_warnings(config) == []


def test_it_is_found_in_a_thin_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "ROWS_KEPT", ROWS // 8)
    assert drafted(tmp_path, lists(a=REQUEST, b=SESSION))[1].data.request == "a"


ONE_LIST_EACH = {"who": REQUEST, "when": START + REQUEST * 41}
DAYS = pa.array((19_000 + SESSION // 4).astype(np.int32), pa.date32())


@pytest.mark.parametrize(
    "columns",
    [
        lists(a=SESSION),
        lists(request_id=SESSION),
        lists(impression_id=ROW),
        lists(session_id=REQUEST),
        lists(request_time=START + REQUEST * 41),
        lists(order_date=DAYS),
        lists(a=SESSION, when=DAYS),
        lists(a=np.sqrt(REQUEST + 0.5)),
        lists(a=[f"u{number}" for number in REQUEST], **ONE_LIST_EACH),
        {name: values[ROW // 2] for name, values in lists(impression_id=ROW).items()},
    ],
    ids=["session", "misnamed", "row", "visit", "time", "date", "daily", "measure", "user", "logged-twice"],
)
def test_other_groups_of_rows_are_not_requests(tmp_path, columns):
    assert drafted(tmp_path, columns)[1].data.request is None


def test_without_a_time_or_a_user_the_name_decides(tmp_path):
    columns = lists(a=REQUEST + 9, impression_id=REQUEST)
    del columns["when"]
    assert drafted(tmp_path, columns, user=None)[1].data.request == "impression_id"
    del columns["impression_id"]
    assert drafted(tmp_path, columns)[1].data.request is None


def test_rows_stamped_as_they_scroll_into_view_are_doubtful(tmp_path):
    text, config = drafted(tmp_path, lists(request_id=REQUEST, when=START + REQUEST * 97 + PLACE * 4))
    assert config.data.request == "request_id" and "doubtful" in line_of(text, "request")


def test_ranking_has_neither_a_request_nor_a_position(tmp_path):
    _, config = drafted(tmp_path, lists(request_id=REQUEST, position=PLACE), label=None)
    assert config.data.request is None and "position" not in config.features


def test_a_request_that_held_out_files_lack_is_commented_out(tmp_path):
    write(tmp_path / "train.parquet", lists(request_id=REQUEST))
    write(tmp_path / "test.parquet", lists(when=START * 1.1 + ROW))
    text, config = draft(tmp_path)
    assert config.data.request is None and "lack" in line_of(text, "request")
    assert "request_id" not in config.features


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"a": REQUEST, "position": PLACE, "b": 4 - PLACE}, {"position": False}),
        ({"a": REQUEST, "b": PLACE + 1, "c": ROW // 2 % 5}, {"b": True}),
        ({"a": REQUEST, "price_rank": PLACE, "slot": REQUEST % 3}, {}),
        ({"item_rank": PLACE, "b": 4 - PLACE}, {"item_rank": False}),
    ],
    ids=["named", "unnamed", "neither", "no-request"],
)
def test_the_position_is_for_training_only(tmp_path, columns, expected):
    text, config = drafted(tmp_path, lists(**columns))
    features = config.context.features
    assert set(columns) - {"a"} <= set(features)
    assert {
        name: "doubtful" in line_of(text, name) for name in features if features[name].training_only
    } == expected
    assert all(features[name].kind == "category" and "scoring" in line_of(text, name) for name in expected)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (SESSION, "100% span more than one time."),
        (ROW % 50, "100% span more than one user and 100% span more than one time."),
        (ROW, "No two"),
        (pa.nulls(ROWS, pa.string()), "No two"),
    ],
    ids=["session", "anything", "row", "null"],
)
def test_check_warns_of_requests_that_are_not_one_list(tmp_path, values, expected):
    _, config = drafted(tmp_path, lists())
    write(tmp_path / "log.parquet", lists(a=values))
    (warning,) = request_warnings(config, "data.request=a")
    assert expected in warning


@pytest.mark.parametrize(
    ("columns", "expected"),
    [({}, "'a'"), ({"a": [[1, 2]] * ROWS}, "An ID is one value"), ({"a": REQUEST + 2.0**60}, "rounded")],
    ids=["absent", "lists", "floats"],
)
def test_check_names_a_request_that_cannot_be_read(tmp_path, columns, expected):
    _, config = drafted(tmp_path, lists())
    write(tmp_path / "log.parquet", lists(**columns))
    (problem,) = distrec.check(config, "data.request=a").problems
    assert expected in problem and "'a'" in problem
