"""A model says what it is worth, and accepts only what its held-out cells back."""

import base64
import io
import re

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from toy_models import drawn, save, toy_training  # noqa: F401

from cervix_utils.data.screening import ImageStatistics
from cervix_utils.deploy import predict, train
from cervix_utils.deploy.assessment import assess
from cervix_utils.deploy.backing import backing_from_scores
from cervix_utils.deploy.model import Model
from cervix_utils.deploy.scoring import summarise
from cervix_utils.deploy.summary import positive_class, screen_text
from cervix_utils.engine import devices
from cervix_utils.errors import CervixError
from cervix_utils.files import read_json

pytestmark = pytest.mark.usefixtures("toy_training")

SMALL, MIDDLING, LARGE = "normal_superficiel", "light_dysplastic", "carcinoma_in_situ"  # their nuclei
TWO = {SMALL: "normal", LARGE: "abnormal"}


def toy_model(folder, **options):
    scores = train(folder / "cells", folder / "model", recipe="paper_a", profile="brief", **options)
    return folder / "model", scores


def accepted(table):
    return table[table["decision"] == "accept"]


def test_a_model_that_misses_the_rare_class_accepts_no_call_against_it(tmp_path, capsys):
    drawn(tmp_path / "cells", {SMALL: "normal"}, {SMALL: 196})
    drawn(tmp_path / "cells", {SMALL: "abnormal"}, {SMALL: 4}, seed=1)
    model, scores = toy_model(tmp_path)
    assert scores["accuracy"] > 95 and scores["sensitivity"] == 0 and scores["accuracy_accepted"] is None
    table = predict(
        model, drawn(tmp_path / "new", {SMALL: "abnormal"}, {SMALL: 30}, seed=2), min_confidence=0
    )
    assert accepted(table).empty and table["reason"].str.contains("has not learned").mean() > 0.9

    report = (model / "report.html").read_text("utf-8")
    for text in (capsys.readouterr().err, report):
        assert "has not learned" in text and "accepts no answer" in text
        assert text.index("Sensitivity (recall of abnormal)") < text.index("Balanced") < text.index("98.0")


def test_a_model_at_chance_accepts_nothing(tmp_path):
    for seed, name in enumerate("ab"):
        drawn(tmp_path / "cells", {SMALL: name}, {SMALL: 40}, seed)
    model, scores = toy_model(tmp_path)
    table = predict(model, tmp_path / "cells", min_confidence=0)
    assert accepted(table).empty and table["reason"].str.contains("chance").mean() > 0.9
    assert "chance" in scores["verdict"]


def test_of_six_classes_only_the_backed_ones_are_accepted(tmp_path):
    """Three rare classes look just like the largest, so its answer rules none of them out."""
    drawn(
        tmp_path / "cells",
        {SMALL: "NILM", MIDDLING: "LSIL", LARGE: "HSIL"},
        {SMALL: 150, MIDDLING: 40, LARGE: 40},
    )
    for seed, name in enumerate(["ASC-US", "ASC-H", "SCC"], 1):
        drawn(tmp_path / "cells", {SMALL: name}, {SMALL: 9}, seed)
    model, scores = toy_model(tmp_path)
    table = predict(model, tmp_path / "cells")
    assert set(accepted(table)["prediction"]) == {"LSIL", "HSIL"}
    assert table["reason"][table["prediction"] == "NILM"].str.contains("find ASC-H, ASC-US, SCC").mean() > 0.9
    shares = {name: rates["accepted_rightly"] for name, rates in scores["by_class"].items()}
    assert shares["NILM"] == 0 and shares["HSIL"] > 50 and "ASC-H, ASC-US, SCC" in scores["verdict"]


def test_blanks_noise_and_fields_are_named_and_take_no_part(tmp_path, capsys):
    cells, random = drawn(tmp_path / "cells", TWO, {SMALL: 40, LARGE: 40}), np.random.default_rng(0)
    tiles = [Image.open(file).resize((50, 50)) for file in sorted(cells.glob("*/*"))]
    for number in range(4):
        blank = random.normal(200 + 9 * number, number, (50, 50, 3))
        save(cells / f"normal/blank {number}.png", blank.astype(np.uint8))
        save(cells / f"abnormal/noise {number}.png", random.integers(256, size=(30, 30, 3), dtype=np.uint8))
        rows = [np.hstack([tiles[tile] for tile in random.choice(80, 12)]) for _ in range(12)]
        save(cells / f"abnormal/field {number}.png", np.vstack(rows))
    model, scores = toy_model(tmp_path)
    before_training = capsys.readouterr().err.split("Recipe paper_a")[0]
    for kind in (
        "blank crops: 4 (normal/blank 0.png",
        "noise: 4 (abnormal/noise 0",
        "fields: 4 (abnormal/field 0",
    ):
        assert kind in before_training and kind in (model / "report.html").read_text("utf-8")
    assert [rates["cells"] for rates in scores["by_class"].values()] == [40, 40]

    table = predict(model, cells)
    is_cell = ~table["file"].str.contains(r"(?:blank|noise|field) \d\.png")
    assert table["prediction"].notna().equals(is_cell) and len(accepted(table)) > 70

    sheet = (model / "report.html").read_text("utf-8").split("Contact sheet")[1]
    assert sheet.count("<li>") == 12
    name, picture = re.search(r'title="(.*?)" src="data:image/webp;base64,(.*?)"', sheet).groups()
    shown, crop = Image.open(io.BytesIO(base64.b64decode(picture))), Image.open(cells / name)
    assert np.abs(np.asarray(shown, float) - np.asarray(crop)).mean() < 6


def test_a_class_of_blanks_stops_training(tmp_path):
    drawn(tmp_path / "cells", TWO, {SMALL: 9})
    for number in range(9):
        save(tmp_path / f"cells/abnormal/{number}.png", np.full((40 + number, 40, 3), 20 * number, np.uint8))
    with pytest.raises(CervixError, match=r"abnormal has 0.*blank crops: 9"):
        toy_model(tmp_path)


def test_a_model_of_grey_cells_accepts_grey_cells(tmp_path):
    drawn(tmp_path / "cells", TWO, {SMALL: 30, LARGE: 30}, change=lambda pixels: pixels[..., 1])
    model, _ = toy_model(tmp_path)
    assert len(accepted(predict(model, tmp_path / "cells"))) > 50
    in_colour = predict(model, drawn(tmp_path / "new", TWO, {SMALL: 5, LARGE: 5}))
    assert in_colour["reason"].str.contains("a model of grey cells").all()


@pytest.fixture
def bfloat16(monkeypatch):
    monkeypatch.setenv("CERVIX_PRECISION", "auto")
    monkeypatch.setattr(devices, "cpu_info", lambda: "avx512_bf16")
    devices.precision.cache_clear()
    assert devices.precision(torch.device("cpu")) == torch.bfloat16
    yield
    devices.precision.cache_clear()


@pytest.mark.usefixtures("bfloat16")
def test_limits_from_training_in_bfloat16_hold_at_prediction(tmp_path):
    """Faint cells differ by less than bfloat16 rounds their features."""
    drawn(tmp_path / "cells", TWO, {SMALL: 50, LARGE: 50}, change=lambda pixels: pixels // 32)
    scores = train(tmp_path / "cells", tmp_path / "model", recipe="paper_a", profile="barely")
    assert read_json(tmp_path / "model/model.json")["training"]["precision"] == "bfloat16"
    unfamiliar = predict(tmp_path / "model", tmp_path / "cells")["reason"].str.startswith("unfamiliar")
    assert 100 * unfamiliar.mean() <= scores["referred_unfamiliar"] + 3 < 12

    model = Model(tmp_path / "model")
    cells = [model.views(np.asarray(Image.open(file)), 1) for file in tmp_path.glob("cells/normal/*")]
    [[member]], [images] = model.members_by_view, model.batch(cells)
    centre_at_prediction = member.features(images).mean(dim=0) @ member.heads["shape.axes"]
    assert (centre_at_prediction - member.heads["shape.centres"][0]).norm() < 0.02


def simulated(counts, separation, seed=0, group_size=1):
    """Held-out rows and scores, in which each cell's own class leads by `separation` standard deviations."""
    random, labels = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    cell = np.arange(len(labels))
    rows = pd.DataFrame({"cell": cell, "label": labels, "group": cell // group_size, "distance": 1.0})
    rows["fold"], rows["image"] = rows["group"] % 3, [ImageStatistics(100, 20, 0.1, 0.1, False)] * len(rows)
    scores = random.normal(size=(len(rows), len(counts))) + separation * np.eye(len(counts))[labels]
    return rows, scores, [f"class {label}" for label in range(len(counts))]


@settings(max_examples=8)
@given(st.lists(st.integers(6, 150), min_size=2, max_size=3), st.integers(0, 999))
def test_scores_that_are_noise_back_no_answer(counts, seed):
    rules, outcomes = assess(*simulated(counts, 0, seed))
    assert all(answer.refusal for answer in rules.backing) and outcomes["reason"].all()


@pytest.mark.parametrize("group_size", [1, 20])
def test_a_good_model_on_a_few_hundred_cells_accepts_most(group_size):
    rules, outcomes = assess(*simulated([120, 80, 100], 3.5, group_size=group_size))
    assert not any(answer.refusal for answer in rules.backing) and (outcomes["reason"] == "").mean() > 0.9


def test_four_cells_are_too_few_even_if_all_are_found():
    rules, _ = assess(*simulated([196, 4], 20))
    assert "rules out class 1" in rules.backing[0].refusal


def test_an_answer_that_misses_many_needs_more_confidence():
    """At the default of 0.8, over a quarter of the rarer class would be accepted as the other."""
    rules, outcomes = assess(*simulated([1800, 200], 1.5))
    rare = outcomes[outcomes["label"] == 1]
    assert ((rare["prediction"] == 0) & (rare["confidence"] >= 0.8)).mean() > 0.25
    assert rules.backing[0].confidence > 0.8 and ((rare["reason"] == "") & ~rare["correct"]).mean() < 0.22


def test_a_cell_sets_nothing_that_judges_it():
    rows, scores, names = simulated([600, 300], 2)
    in_fold = rows["fold"] == 0
    changed = rows.assign(label=rows["label"].mask(in_fold & (rows["cell"] % 7 == 0), 1))
    before, after = (assess(table, scores, names)[1] for table in (rows, changed))
    judged = ["prediction", "confidence", "reason"]
    pd.testing.assert_frame_equal(before[in_fold][judged], after[in_fold][judged])
    assert not before[~in_fold]["confidence"].equals(after[~in_fold]["confidence"])


def test_sensitivity_is_the_recall_of_the_class_that_is_not_normal():
    rows, scores, _ = simulated([30, 90], 2)
    rules, outcomes = assess(rows, scores, names := ["HSIL", "NILM"])
    summary = summarise(outcomes, names, rules.backing)
    assert summary["sensitivity"] == summary["by_class"]["HSIL"]["recall"] != summary["specificity"]
    assert screen_text(summary).startswith("Sensitivity (recall of HSIL)")


@pytest.mark.parametrize(
    ("counts", "recalls", "low", "refused"),
    [
        ((196, 4), (100, 0), 50, [True, True]),
        ((196, 4), (100, 100), 100, [True, False]),
        ((900, 100), (99, 30), 60, [True, False]),
        ((242, 675), (64, 96), 65, [False, False]),
    ],
)
def test_an_older_model_is_held_to_the_scores_that_it_stored(counts, recalls, low, refused):
    scores = {"accuracy": np.average(recalls, weights=counts), "balanced_accuracy": np.mean(recalls)}
    backing = backing_from_scores(
        scores | {"balanced_accuracy_low": low}, dict(zip("ab", counts, strict=True))
    )
    assert [bool(answer.refusal) for answer in backing] == refused


@pytest.mark.parametrize(
    "names", [["case", "control"], ["HSIL", "Negative for lesion"], ["LSIL", "0_normal"]]
)
def test_the_sensitivity_is_not_the_recall_of_the_normal_class(names):
    assert (positive_class(names), positive_class(names[::-1])) == (0, 1)
