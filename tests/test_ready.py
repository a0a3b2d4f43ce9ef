"""The model that comes with the package is what its card says."""

import io
import re
import shlex
from dataclasses import asdict

import pandas as pd
import pytest
from conftest import cervix

from cervix_utils import CervixError, Recipe, evaluate, predict
from cervix_utils.data import sample
from cervix_utils.data.datasets.cric import CRIC, official_marks
from cervix_utils.deploy.model import READY, SETTINGS, Model
from cervix_utils.files import PROJECT, read_json
from cervix_utils.profiles import CPU

CARD = (PROJECT / "docs/ready.md").read_text("utf-8")


def test_it_is_the_transfer_recipe_trained_on_cric_alone_in_at_most_12_mb():
    members = read_json(READY / SETTINGS)["members"]
    assert {name: asdict(Recipe.from_json(member)) for name, member in members.items()} == {
        name: asdict(recipe) for name, recipe in CPU.transfer.items()
    }
    trained_on = Model("ready").out_of_fold["file"].str.partition("#")[2]
    assert len(trained_on) > 5000 and trained_on.isin(official_marks().index).all()
    assert sum(path.stat().st_size for path in READY.iterdir()) <= 12e6


def test_the_readmes_example_answers_for_the_sample(tmp_path):
    (command,) = re.findall(r"^cervix (predict ready .*)", (PROJECT / "README.md").read_text("utf-8"), re.M)
    arguments = [PROJECT / word if "/" in word else word for word in shlex.split(command)]
    ran = cervix(*arguments, cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr

    rows, marks = pd.read_csv(io.StringIO(ran.stdout)), sample.cric_sample().field()[1]
    assert rows[["x", "y"]].values.tolist() == marks[["x", "y"]].values.tolist()
    assert ((rows["prediction"] == "normal") == (marks["label"] == "NILM")).mean() > 0.8
    six = rows[[f"p_{name}" for name in CRIC.classes]]
    assert six.iloc[:, 1:].sum(axis=1).tolist() == pytest.approx(rows["p_abnormal"].tolist(), abs=1e-3)
    assert (tmp_path / "answers/index.html").is_file()


def test_it_asks_for_the_pixel_size():
    with pytest.raises(CervixError, match="Add --pixel-size"):
        predict("ready", [sample.FOLDER / "cells/SCC"])


def in_card(row, column):
    lines = [[cell.strip() for cell in line.split("|")] for line in CARD.splitlines() if line.startswith("|")]
    (cells,) = (cells for cells in lines if cells[1] == row)
    position = next(cells.index(column) for cells in lines if column in cells)
    return float(cells[position].split()[0])


ROWS = {
    "balanced accuracy": "balanced_accuracy",
    "AUC": "auc",
    "answers accepted": "accepted",
    "wrong among those accepted": "wrong_among_accepted",
}


def test_the_card_gives_its_own_scores_on_cric():
    scores = read_json(READY / SETTINGS)["scores"]
    for row, key in ROWS.items():
        assert in_card(row, "CRIC") == pytest.approx(scores[key], abs=0.06)


def test_the_card_gives_its_scores_on_herlev(real_data):
    if not (real_data / "smear2005.zip").exists():
        pytest.skip("Herlev's archive is not there")
    scores = evaluate("ready", real_data / "smear2005.zip")
    for row, key in ROWS.items():
        assert in_card(row, "Herlev") == pytest.approx(scores[key], abs=0.7)  # Pillow's releases round apart
