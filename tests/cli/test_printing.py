"""What users' files say reaches the terminal as plain text."""

import pandas as pd
import pytest
from commands import run, saved

from distrec.cli import main
from distrec.cli.printing import print_metrics

NAME, SHOWN = "age\x1b[2J\x9b\r", r"age\x1b[2J\x9b\r"


def output_of(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_:
        main(list(map(str, arguments)))
    output = "".join(capsys.readouterr())
    assert all(line.isprintable() for line in output.split("\n"))
    return exit_.value.code, output


def test_notes_errors_and_tables_show_escapes_as_text(tmp_path, capsys):
    (folder := tmp_path / NAME).mkdir()
    name, log = f"{NAME}s", folder / "log.parquet"
    pd.DataFrame({"u": range(100), "i": 1, "y": [0, 1] * 50, name: [NAME, None] * 50}).to_parquet(log)
    settings = {"data": {"train": str(log), "label": "y"}, "output": str(folder / "run")}
    settings |= {"user": {"id": "u", "features": {name: "category"}}, "item": {"id": "i"}}
    config = saved(settings, tmp_path)
    for code, *arguments in (
        (0, "check", config),
        (0, "train", config, "train.epochs=1"),
        (0, "predict", folder / "run", log, tmp_path / "scores"),
        (0, "generate", folder / "set", "--rows", 100),
        (2, "train", config, "data.label=none"),
        (2, "predict", folder / "run", folder / "nothing", tmp_path / "scores"),
    ):
        result, output = output_of(capsys, *arguments)
        assert result == code and SHOWN in output
    print_metrics({NAME: {"rows": 1}})
    assert SHOWN in capsys.readouterr().out


def test_a_huge_cell_is_not_printed_whole(tmp_path, capsys):
    pd.DataFrame({"u": range(50), "y": ["no"] * 49 + ["x" * 100_000]}).to_csv(tmp_path / "log.csv")
    settings = {"data": {"train": f"{tmp_path}/log.csv", "label": "y"}, "user": {"id": "u"}}
    config = saved(settings | {"output": f"{tmp_path}/run"}, tmp_path)
    for command in ("check", "train"):
        code, output = output_of(capsys, command, config)
        assert code == 2 and "log.csv" in output and len(output) < 10_000


def test_an_uneven_row_in_another_encoding_is_one_message(tmp_path):
    (tmp_path / "log.csv").write_text("u,i,y\n1,2,0\n1,Köln,3,4\n", "cp1252")
    result = run("distrec", "init", tmp_path / "log.csv", "--user", "u", "--item", "i")
    assert result.returncode == 2 and result.stderr.count("\n") == 1 and "Row #3" in result.stderr
