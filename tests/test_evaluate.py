"""`cervix evaluate`, with a toy network on drawn cells."""

# ruff: noqa: F811  (fixtures are imported by name)

import shutil

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score
from toy_models import drawn, home, save, toy_training  # noqa: F401
from typer.testing import CliRunner

from cervix_utils.cli import app
from cervix_utils.data.datasets import HERLEV
from cervix_utils.data.datasets.cric import official_marks
from cervix_utils.data.synthetic import draw_cells
from cervix_utils.deploy import evaluate, predict, train
from cervix_utils.deploy.overlap import official_cell
from cervix_utils.errors import CervixError
from cervix_utils.files import read_json

NORMAL, MILD, SEVERE = "normal_superficiel", "light_dysplastic", "carcinoma_in_situ"
FINE = {NORMAL: "normal", MILD: "LSIL", SEVERE: "<HSIL>"}
PIXEL_SIZE = 0.6


@pytest.fixture
def model(home, toy_training):
    """It answers normal or abnormal at an operating point, and has three fine classes."""
    if not (home / "screening").exists():
        cells = drawn(home / "to screen", FINE, dict.fromkeys(FINE, 20))
        options = {"merge": ["abnormal=LSIL,<HSIL>"], "sensitivity": 0.8, "pixel_size": PIXEL_SIZE}
        train(cells, home / "screening", profile="learning", folds=2, **options)
    return home / "screening"


def new_cells(folder, names=FINE):
    return drawn(folder / "cells", names, dict.fromkeys(names, 8), seed=1)


def test_the_scores_are_those_of_predicts_answers(model, tmp_path):
    cells, out = new_cells(tmp_path), tmp_path / "out"
    command = ["evaluate", model, "--data", cells, "--out", out, "--pixel-size", PIXEL_SIZE]
    ran = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    assert "Sensitivity (recall of abnormal)" in ran.stdout

    table = pd.read_csv(out / "predictions.csv").sort_values("file", ignore_index=True)
    predicted = predict(model, cells, pixel_size=PIXEL_SIZE).sort_values("file", ignore_index=True)
    assert table[["prediction", "decision"]].to_dict() == predicted[["prediction", "decision"]].to_dict()
    assert table["p_abnormal"].tolist() == approx(predicted["p_abnormal"].tolist(), abs=1e-3)

    scores, is_abnormal = read_json(out / "scores.json"), table["original_class"] != "normal"
    says_abnormal = table["p_abnormal"] >= scores["threshold"]
    assert scores["sensitivity"] == approx(100 * says_abnormal[is_abnormal].mean(), abs=0.01)
    assert scores["auc"] == approx(100 * roc_auc_score(is_abnormal, table["p_abnormal"]), abs=0.01)
    assert scores["accepted"] == approx(100 * np.mean(table["decision"] == "accept"), abs=0.01)
    assert set(scores["by_original_class"]) == set(FINE.values())
    page = (out / "report.html").read_text("utf-8")
    assert "&lt;HSIL&gt;" in page and "<HSIL>" not in page
    for taken, cause in ((out, "--overwrite"), (model, "a model's folder")):
        with pytest.raises(CervixError, match=cause):
            evaluate(model, cells, taken)


def test_training_cells_and_cells_with_no_answer_are_named(model, home, tmp_path):
    cells = new_cells(tmp_path)
    clean = evaluate(model, cells, pixel_size=PIXEL_SIZE)
    shutil.copy(min((home / "to screen/LSIL").iterdir()), cells / "LSIL/renamed.png")
    (cells / "normal/broken.png").write_bytes(b"no image")
    scores = evaluate(model, cells, pixel_size=PIXEL_SIZE)
    assert scores["trained_on"] == ["LSIL/renamed.png"] and "broken.png" in scores["left_out"][0]
    assert scores["cells"] == 24 and scores["confusion"] == clean["confusion"]
    with pytest.raises(CervixError, match="trained on all 60"):
        evaluate(model, home / "to screen", pixel_size=PIXEL_SIZE)

    too_large = evaluate(model, cells, tmp_path / "out", pixel_size=8 * PIXEL_SIZE)
    answered = np.sum(too_large["confusion"])
    assert len(too_large["unanswered"]) == 24 - answered > 0
    assert too_large["accuracy"] == approx(100 * np.trace(too_large["confusion"]) / 24, abs=0.01)


def test_classes_are_matched_by_a_public_task_or_by_merge(model, tmp_path):
    of_herlev = new_cells(tmp_path / "herlev", {name: name.upper() for name in FINE})
    by_task = evaluate(model, of_herlev, pixel_size=PIXEL_SIZE)
    assert [rates["cells"] for rates in by_task["by_class"].values()] == [8, 16]
    in_crics_words = {NORMAL: "Negative for intraepithelial lesion", MILD: "ASC-US", SEVERE: "SCC"}
    of_cric = evaluate(model, new_cells(tmp_path / "third", in_crics_words), pixel_size=PIXEL_SIZE)
    assert of_cric["confusion"] == by_task["confusion"]

    own = new_cells(tmp_path, {NORMAL: "healthy", MILD: "lsil", SEVERE: "cancer"})
    with pytest.raises(CervixError, match=r"has no class cancer, healthy.*--merge"):
        evaluate(model, own, pixel_size=PIXEL_SIZE)
    merged = evaluate(model, own, merge=["normal=healthy", "abnormal=cancer"], pixel_size=PIXEL_SIZE)
    assert merged["confusion"] == by_task["confusion"]


def test_marked_cells_are_cut_as_predict_cuts_them(model, tmp_path):
    marks = []
    for number, cell in enumerate(cell for cell in draw_cells("herlev", 3, 2) if cell.label in FINE):
        save(tmp_path / f"fields/{number}.png", np.pad(cell.pixels, ((90, 90), (90, 90), (0, 0)), "edge"))
        y, x = (90 + side // 2 for side in cell.pixels.shape[:2])
        marks += [(f"{number}.png", x + shift, y, FINE[cell.label]) for shift in (0, 9)]
    pd.DataFrame(marks, columns=["file", "x", "y", "label"]).to_csv(tmp_path / "marks.csv", index=False)
    scores = evaluate(model, tmp_path / "fields", tmp_path, tmp_path / "marks.csv", pixel_size=PIXEL_SIZE)
    predicted = predict(model, tmp_path / "fields", marks=tmp_path / "marks.csv", pixel_size=PIXEL_SIZE)
    probabilities = pd.read_csv(tmp_path / "predictions.csv")["p_abnormal"]
    assert scores["cells"] == 18 and sorted(probabilities) == approx(
        sorted(predicted["p_abnormal"]), abs=1e-3
    )


def test_a_public_cell_is_known_in_any_copy_and_no_other_cell_by_its_name():
    herlev = next(iter(HERLEV.official())).rpartition("/")[2]
    assert official_cell(f"a/{herlev}.BMP", "normal") == official_cell(f"train/{herlev}.png", "0") == herlev
    parabasal = official_cell("im_Parabasal/CROPPED/001_01.bmp", "parabasal")
    assert (
        parabasal == official_cell("001_01.jpg", "im_Parabasal") != official_cell("001_01.jpg", "metaplastic")
    )
    first, second = official_marks()[:2].itertuples()
    by_number = official_cell(f"images/{first.field}.jpg#{first.Index}", "abnormal")
    assert by_number == official_cell(f"{first.field}.png#{first.x},{first.y}", "SCC")
    assert by_number != official_cell(f"images/{second.field}.jpg#{second.Index}", "abnormal")
    assert official_cell("normal/001_01.png", "normal") is None
