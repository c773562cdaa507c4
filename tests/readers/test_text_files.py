"""Quotes, long cells and files that are not quite CSV: each is read rightly, or its hint works."""

import re
import shlex

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distrec
from distrec import InputError
from distrec.config import load_config
from distrec.prepare.sources import find_sources
from distrec.readers import text
from distrec.readers.chunks import read_file
from distrec.readers.files import find_files

LOG = pd.DataFrame({"u": range(40), "i": [f"item-{it % 7}" for it in range(40)], "y": [0, 1] * 20})
PROSE = [
    "Light, warm, cheap, soft.\nWould buy again.",
    "Good\nlight, warm, cheap, soft",
    "Good\nlight,warm,cheap,soft",
    "Sizes\n1, 2, 3, 4",
    "a,b,c,d\r\n1,2,3,4\r\n5,6,7,8",
    "[\n 1,\n 2,\n 3,\n 4\n]",
    'Saved as C:\\logs"',
    'He said "fine,\nfine, fine, fine"',
]


def settings(path):
    columns = {"user": {"id": "u"}, "item": {"id": "i"}, "output": str(path.parent / "run")}
    return columns | {"data": {"train": str(path), "label": "y"}}


def column_of(path, name, *overrides):
    config = load_config(settings(path), overrides)
    (file,) = find_files([str(path)], config.data)
    return pa.concat_tables(read_file(file, [name], config))[name].to_pylist()


def with_notes(notes, place=3):
    log, cells = LOG.copy(), ["fine"] * len(LOG)
    for row, note in notes.items():
        cells[row] = note
    log.insert(place, "note", cells)
    return log


def unquoted(log, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [log.columns, *log.to_numpy()])


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("note", PROSE, ids=range(len(PROSE)))
def test_a_correct_csv_is_read(tmp_path, note, place):
    (log := with_notes({7: note}, place)).to_csv(tmp_path / "log.csv", index=False)
    assert column_of(tmp_path / "log.csv", "note") == list(log.note)


@given(st.lists(st.text('ab, \n"\\', max_size=30), min_size=1, max_size=4), st.integers(0, 3))
def test_any_words_that_pandas_writes_are_read(tmp_path, notes, place):
    log = with_notes(dict(enumerate(f"x{it}x" for it in notes)), place)
    log.to_csv(tmp_path / "log.csv", index=False)
    assert column_of(tmp_path / "log.csv", "note") == list(log.note)


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("closing", ['12"', '12" single', '"Heat"', "plain"])
@pytest.mark.parametrize("row", [4, 39])
def test_a_stray_quote_loses_no_row(tmp_path, place, closing, row):
    log = with_notes({3: '"Heroes', row: closing}, place)
    (tmp_path / "log.csv").write_text(unquoted(log))
    with pytest.raises(InputError, match=r"data\.quoted=false"):
        column_of(tmp_path / "log.csv", "u")
    assert column_of(tmp_path / "log.csv", "note", "data.quoted=false") == list(log.note)


def test_a_stray_quote_that_takes_in_ragged_rows_is_named_by_its_line(tmp_path):
    (tmp_path / "log.csv").write_text(unquoted(with_notes({3: '"Heroes', 5: "a, b", 9: '12" single'})))
    with pytest.raises(InputError, match=r"line 5: a cell of 'note' opens a quote.* 6 more lines"):
        column_of(tmp_path / "log.csv", "u")


@pytest.mark.parametrize("row", [0, 20, 39])
def test_a_cell_larger_than_a_block_is_read(tmp_path, monkeypatch, row):
    monkeypatch.setattr(text, "BLOCK_BYTES", 128)
    (log := with_notes({row: "word, word\n" * 20_000 + "end"})).to_csv(tmp_path / "log.csv", index=False)
    assert column_of(tmp_path / "log.csv", "note") == list(log.note)
    monkeypatch.setattr(text, "MAX_ROW_BYTES", 4096)
    with pytest.raises(InputError, match=f"row {row + 2} is longer than"):
        column_of(tmp_path / "log.csv", "note")


def messages_for(path, **names):
    """Of `init` and of `train`."""
    messages = []
    for command in (
        lambda: distrec.init(path, user="u", item="i", label="y", **names),
        lambda: distrec.train(settings(path), quiet=True),
    ):
        with pytest.raises(InputError) as raised:
            command()
        messages.append(str(raised.value))
    return messages


def assert_read(path, separator=None):
    draft = distrec.init(path, user="u", item="i", label="y", separator=separator)
    assert "from all 40 rows" in draft
    overrides = [f"data.separator={separator}"] if separator else []
    assert find_sources(load_config(settings(path), overrides)).parts["train"]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("separator", ["\t", ";", "|", " ", "\x01"])
def test_the_separator_and_header_that_are_asked_for_work(tmp_path, separator, header):
    (tmp_path / "log").mkdir()
    (tmp_path / "log/look.ipynb").write_text('{"cells": []}')
    LOG.to_csv(tmp_path / "log/a.txt", sep=separator, index=False, header=header)
    messages = messages_for(tmp_path / "log")
    assert [("names its 3 columns" in it) for it in messages] == [not header] * 2
    LOG.to_csv(tmp_path / "log/a.txt", sep=separator, index=False)
    for message, pattern in zip(messages, ("give --separator ", "set data.separator="), strict=True):
        assert_read(tmp_path / "log", *shlex.split(re.search(f"{pattern}(.*)\\.$", message)[1]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "u1,i1,0\nu2,i2,1\n", "needs a header"),
        ("a.csv", "ann,pear,yes\nbob,fig,no\nann,fig,no\n", "needs a header"),
        ("a.dat", "1::Film, The::Funny|Sad\n2::Film::Funny|Sad\n", "needs a header.* 3 columns.*by '::'"),
        ("a.dat", unquoted(LOG, "::"), r"'u'\. Its cells are separated by '::'.*tab.*\.tsv"),
        ("a.txt", "1 3:1 20:0.5\n0 4:1\n", "libsvm"),
        ("a.libsvm", "-1 qid:1 3:1 20:0.5\n+1 qid:1 4:1\n", "libsvm"),
        ("a.csv", "Clicks; January\n\n" + unquoted(LOG), "Delete what is above 'u,i,y'"),
        ("a.csv", "who; what,item,y\n1,2,0\n", r"no column 'u'\.$"),
        ("a.csv", "user id\n1\n2\n", r"no column 'u'\.$"),
        ("a.csv", "PK\x03\x04", "workbook"),
        ("a.csv.bak", unquoted(LOG), "backup"),
        ("a.bin", "\0\0", "not Parquet, and it is not utf8"),
    ],
    ids=range(12),
)
def test_the_real_cause_is_named_and_no_separator_that_does_not_split(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    for message in messages_for(tmp_path / name):
        assert re.search(cause, message) and not re.search(r"[-.]separator", message)


def test_double_colons_are_fixed_by_tabs(tmp_path):
    (tmp_path / "a.tsv").write_text(unquoted(LOG, "::").replace("::", "\t"))
    assert_read(tmp_path / "a.tsv")


def test_recboles_files_are_read(tmp_path):
    LOG.to_csv(path := tmp_path / "shop.inter", sep="\t", index=False)
    assert_read(path)
    LOG.set_axis(["u:token", "i:token", "y:float"], axis=1).to_csv(path, sep="\t", index=False)
    assert all("Did you mean 'u:token'?" in message for message in messages_for(path))
    (tmp_path / "config.yaml").write_text(distrec.init(path, user="u:token", item="i:token", label="y:float"))
    metrics = distrec.train(tmp_path / "config.yaml", f"output={tmp_path}/run", "train.epochs=1", quiet=True)
    assert metrics["train"]["rows"] == 32
