"""`predict` replaces no one's work, and prints the same rows on every system."""

# ruff: noqa: F811  (fixtures are imported by name)

import io
import shutil
import sys

import pandas as pd
import pytest
from toy_models import home, model, toy_training  # noqa: F401

from cervix_utils.cli import main
from cervix_utils.deploy import predict
from cervix_utils.deploy.writing import csv_output
from cervix_utils.errors import CervixError

EDITS = {
    "an added column": lambda text: text.replace(b"\r\n", b",checked\r\n"),
    "an edited value": lambda text: text.replace(b",NA,", b",AN,", 1),
    "sorted rows": lambda text: b"".join([(lines := text.splitlines(True))[0], *reversed(lines[1:])]),
    "a deleted row": lambda text: b"".join(text.splitlines(True)[:-1]),
    "saved by a spreadsheet": lambda text: b"\xef\xbb\xbf" + text,
    "saved by an editor": lambda text: text.replace(b"\r\n", b"\n"),
}


@pytest.fixture
def images(home):
    return sorted(home.glob("new/NA/*"))[:3]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_file_is_kept(model, images, tmp_path, edit):
    predict(model, images, file := tmp_path / "rows.csv")
    file.write_bytes(edited := EDITS[edit](file.read_bytes()))
    with pytest.raises(CervixError, match="add --overwrite"):
        predict(model, images, file)
    assert file.read_bytes() == edited and list(tmp_path.iterdir()) == [file]
    predict(model, images, file, overwrite=True)
    assert file.read_bytes() != edited


def test_an_untouched_file_is_replaced(model, images, tmp_path):
    for count in (3, 2, 1):
        predict(model, images[:count], tmp_path / "rows.csv")
        assert len(pd.read_csv(tmp_path / "rows.csv")) == count


def test_a_file_that_is_saved_during_prediction_is_kept(tmp_path):
    file = tmp_path / "rows.csv"
    with pytest.raises(CervixError, match="someone's work"), csv_output.to_file(file, False) as write_row:
        write_row(["file"])
        file.write_text("mine")
    assert file.read_text() == "mine"


@pytest.fixture
def windows_pipe():
    """Standard output as Python sets it up on Windows, when it goes to a file or a pipe."""
    return io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="\r\n", write_through=True)


def test_windows_prints_the_bytes_of_the_file(model, images, tmp_path, monkeypatch, windows_pipe):
    image, file = shutil.copy(images[0], tmp_path / "é 細胞.png"), tmp_path / "細胞.csv"
    monkeypatch.setattr(sys, "stdout", windows_pipe)
    printed = []
    for options in (["--csv", file], []):
        monkeypatch.setattr(sys, "argv", list(map(str, ["cervix", "predict", model, image, *options])))
        with pytest.raises(SystemExit) as ended:
            main()
        assert not ended.value.code
        printed.append(windows_pipe.buffer.getvalue())
    rows = printed[1].removeprefix(printed[0])
    assert rows == file.read_bytes() and rows.count(b"\r") == 2 and "é 細胞" in rows.decode()
