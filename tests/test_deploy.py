"""Training a model on a user's cells, and predicting with it."""

# ruff: noqa: F811  (fixtures are imported by name)

import csv
import json
import os
import re
import shlex
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import cervix
from PIL import Image
from toy_models import home, model, save, toy_training, trained  # noqa: F401
from typer.testing import CliRunner

from cervix_utils.cli import app
from cervix_utils.data.synthetic import draw_cells
from cervix_utils.deploy import heads, predict, train
from cervix_utils.deploy.member import svm_scores
from cervix_utils.errors import CervixError
from cervix_utils.experiments.svm import SVM
from cervix_utils.files import PROJECT, read_json

pytestmark = pytest.mark.usefixtures("toy_training")


@pytest.fixture(params=["ours", "fast", "paper_a", "paper_b"])
def each_model(home, request):
    return trained(home, request.param)


def test_a_model_classifies_new_cells_as_well_as_its_report_says(home, each_model, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(torch, "load", None)
    table, scores = predict(each_model, home / "new"), read_json(each_model / "model.json")["scores"]
    right = table["prediction"] == table["file"].str.split("/").str[-2]
    assert len(table) == 180 and right.mean() > 0.85 and 80 < scores["accuracy"] < 100 * right.mean() + 5
    assert abs(table["confidence"].mean() - right.mean()) < 0.1
    assert np.allclose(table.filter(like="p_").sum(axis=1), 1, atol=1e-4)
    assert table["reason"].str.startswith("unfamiliar").mean() <= 0.05
    accepted = 100 * (table["decision"] == "accept").mean()
    assert (
        accepted > 60
        and abs(accepted - (100 - scores["referred_unsure"] - scores["referred_unfamiliar"])) < 15
    )
    assert sorted(p.name for p in each_model.iterdir()) == [
        "model.json",
        "out-of-fold.csv",
        "report.html",
        "weights.safetensors",
    ]


def test_an_answer_does_not_depend_on_the_batch(home, each_model):
    together = predict(each_model, home / "new")[::45].reset_index(drop=True)
    alone = pd.concat([predict(each_model, file) for file in together["file"]], ignore_index=True)
    pd.testing.assert_frame_equal(alone, together, atol=2e-5)


def test_what_is_no_cell_gets_no_prediction(home, each_model, tmp_path):
    random, cells = np.random.default_rng(0), [Image.open(p).resize((50, 50)) for p in home.glob("new/*/*")]
    for n in range(5):
        save(tmp_path / f"blank {n}.png", np.full((50, 50, 3), 60 * n, np.uint8))
        save(tmp_path / f"noise {n}.png", random.integers(256, size=(50, 50, 3), dtype=np.uint8))
        save(
            tmp_path / f"field {n}.png", np.vstack([np.hstack(cells[n + row :: 20][:6]) for row in range(6)])
        )
    table = predict(each_model, tmp_path, explain=tmp_path / "maps")
    assert table[["prediction", "confidence", "p_NA"]].isna().all(axis=None)
    assert set(table["decision"]) == {"refer"} and table["reason"].str.startswith("unfamiliar").all()
    assert "blank" in table["reason"][0] and "field" in table["reason"][5] and "noise" in table["reason"][10]


def test_a_pixel_size_carries_a_model_to_another_magnification(home, model, tmp_path):
    with pytest.raises(CervixError, match="trained without --pixel-size"):
        predict(model, home / "new", pixel_size=0.1)
    settings = read_json(model / "model.json")
    scale = settings["pixel_size"]["micrometres"]  # the same runs, so that nothing trains again
    train(home / "cells", tmp_path / "model", profile="learning", pixel_size=scale)
    with pytest.raises(CervixError, match="needs that of these images"):
        predict(tmp_path / "model", home / "new")
    for file in sorted(home.glob("new/*/*"))[::4]:
        image = Image.open(file)
        save(
            tmp_path / "large" / file.relative_to(home), np.asarray(image.resize([3 * n for n in image.size]))
        )
    told, untold = (predict(tmp_path / "model", tmp_path / "large", pixel_size=scale / n) for n in (3, 1))
    assert (told["prediction"] == told["file"].str.split("/").str[-2]).mean() > 0.85
    assert (told["decision"] == "accept").mean() > 0.7 and (untold["decision"] == "accept").mean() < 0.1


def save_with_pixel_size(file, image, micrometres):
    image.save(file, dpi=(25400 / micrometres,) * 2)


@pytest.mark.parametrize("source", ["given", "stated", "known", "assumed"])
def test_a_stated_pixel_size_is_read(home, model, tmp_path, source):
    settings = read_json(shutil.copytree(model, tmp_path / "model") / "model.json")
    settings["pixel_size"]["source"], scale = source, settings["pixel_size"]["micrometres"]
    (tmp_path / "model/model.json").write_text(json.dumps(settings))
    (tmp_path / "new").mkdir()
    plain = predict(model, home / "new/NA").nlargest(1, "confidence").iloc[0]
    image = Image.open(plain["file"])
    save_with_pixel_size(tmp_path / "new/1.tif", image, scale)
    save_with_pixel_size(tmp_path / "new/2.tif", image.resize([2 * side for side in image.size]), scale / 2)

    same, doubled = predict(tmp_path / "model", tmp_path / "new").itertuples()
    assert same.decision == "accept" and same.confidence == pytest.approx(plain["confidence"], abs=1e-3)
    if source == "assumed":
        assert doubled.decision == "refer" and "train it with --pixel-size" in doubled.reason
    else:
        assert doubled.prediction == same.prediction
        assert doubled.confidence == pytest.approx(same.confidence, abs=0.02)
        agreeing, contradicted = predict(tmp_path / "model", tmp_path / "new", pixel_size=scale)["reason"]
        assert agreeing == "" and "its file states pixels of" in contradicted

    save_with_pixel_size(misstated := tmp_path / "misstated.tif", image, scale / 2)
    told = None if source == "assumed" else scale
    assert predict(tmp_path / "model", misstated, pixel_size=told, ignore_stated_size=True)["reason"][0] == ""


def test_a_grey_image_is_referred_by_a_colour_model(home, each_model, tmp_path):
    for number, file in enumerate(sorted(home.glob("new/*/*"))[::15]):
        Image.open(file).convert("L").convert("RGB").save(tmp_path / f"{number}.{['png', 'jpg'][number % 2]}")
    table = predict(each_model, tmp_path)
    assert len(table) == 12 and table["reason"].str.startswith("unfamiliar: a grey image").all()


def test_training_again_computes_nothing(home, model, tmp_path, monkeypatch):
    monkeypatch.setattr("cervix_utils.deploy.heads.Heads.compute", None)
    monkeypatch.setattr("cervix_utils.training.runs.Run.compute", None)
    scores = train(home / "cells", tmp_path / "again", recipe="ours", profile="learning", device="cpu")
    assert scores == read_json(model / "model.json")["scores"] and "CERVIX_DEVICE" not in os.environ


def test_the_unsure_are_referred(home, model):
    table = predict(model, home / "new", min_confidence=(least := 0.97))
    familiar = table[~table["reason"].str.startswith("unfamiliar")]
    assert ((familiar["confidence"] < least) == (familiar["decision"] == "refer")).all()
    assert familiar["reason"].str.startswith("unsure").any()


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_the_saved_svm_is_scikit_learns(classes):
    random = np.random.default_rng(classes)
    labels, columns = np.arange(200) % classes, [0, 2, 3, 5, 6, 7]
    features = random.normal(size=(200, 8)) + 9 * random.normal(size=(classes, 8))[labels]
    arrays = {name: torch.tensor(a) for name, a in heads.fit_svm(features, labels, columns, SVM()).items()}
    standard = ((features - features.mean(0)) / features.std(0))[:, columns]
    svm, scores = SVM().estimator().fit(standard, labels), svm_scores(torch.tensor(features), arrays).numpy()
    margins = svm.decision_function(standard).reshape(200, -1) * (-1 if classes == 2 else 1)
    assert np.allclose(scores[:, 0], margins[:, : classes - 1].min(axis=1))
    wins = scores.max(axis=1) > 0
    assert wins.mean() > 0.5 and (scores.argmax(axis=1) == svm.predict(standard))[wins].all()


def test_a_cell_gets_one_answer_however_it_is_saved(home, model, tmp_path):
    palette = Image.open(min(home.glob("new/NA/*"))).quantize(200)
    image, turned = palette.convert("RGB"), Image.Exif()
    turned[0x0112] = 6
    for name in ("a.BMP", "é 細胞.png", "sub folder/a.TIFF", "a.webp"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / name, lossless=True)
    palette.save(tmp_path / "palette.png")
    image.convert("RGBA").save(tmp_path / "alpha.png")
    for ending in ("png", "tif", "webp"):
        image.rotate(90, expand=True).save(tmp_path / f"turned.{ending}", exif=turned, lossless=True)
    cv2 = pytest.importorskip("cv2")  # it comes with grad-cam, and writes 16-bit colour
    for ending in ("png", "tif"):
        cv2.imwrite(str(tmp_path / f"deep.{ending}"), np.asarray(image, np.uint16)[..., ::-1] * 257)
    image.save(tmp_path / "near.jpg", quality=95)
    image.convert("CMYK").save(tmp_path / "near.jpeg", quality=95)
    table = predict(model, tmp_path)
    exact = table[~table["file"].str.contains("near")]
    assert len(exact) == 11 and np.ptp(exact["confidence"]) < 2e-5
    assert set(table["prediction"]) == {"NA"} and np.ptp(table["confidence"]) < 0.05


def test_a_broken_file_gets_a_row_and_names_stay_text(home, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = min(home.glob("new/=1+1/*")).read_bytes()
    files = {
        "=cmd.png": good,
        "<script>.png": good,
        "cut.png": good[:300],
        "empty.jpg": b"",
        "bad.zip": b"PK",
    }
    for name, content in (files | {"notes.txt": b"", "._x.png": b"", os.fsdecode(b"\xe9.png"): good}).items():
        (tmp_path / name).write_bytes(content)
    Image.new("1", (6000, 5000)).save("huge.png")
    (tmp_path / "link.png").symlink_to("gone")
    table = predict(model, [".", "cut.png"], "out.csv", "maps").set_index("file")
    unreadable = table[table["decision"] == "unreadable"]
    assert sorted(unreadable.index) == ["bad.zip", "cut.png", "empty.jpg", "huge.png", "link.png"]
    assert len(table) == 8 and unreadable["reason"].all() and "limit" in table["reason"]["huge.png"]
    rows = list(csv.reader((tmp_path / "out.csv").read_text("utf-8").splitlines()))
    assert rows[0][:5] == ["file", "prediction", "confidence", "decision", "reason"] and len(rows) == 9
    assert ["'=cmd.png", "'=1+1"] in [row[:2] for row in rows]
    assert not any(value.startswith("=") for row in rows for value in row)
    page, report = (
        (folder / name).read_text("utf-8")
        for folder, name in [(tmp_path, "maps/index.html"), (model, "report.html")]
    )
    assert "<script>" not in page and "&lt;script&gt;.png" in page
    assert "<b>$" not in report and "&lt;b&gt;$x^$" in report and "estimate may be high" in report


def test_overlays_are_browsed_least_sure_first(home, each_model, tmp_path, monkeypatch):
    monkeypatch.setattr("cervix_utils.deploy.writing.explain.PER_PAGE", 40)
    table = predict(each_model, home / "new/NA", explain=tmp_path)
    pages = "".join((tmp_path / name).read_text("utf-8") for name in ("index.html", "page-2.html"))
    order = [int(number) - 1 for number in re.findall(r'src="overlay-(\d+)', pages)]
    assert len(order) == len(list(tmp_path.glob("*.png"))) == 60
    assert table["confidence"][order].is_monotonic_increasing
    pd.testing.assert_frame_equal(table, predict(each_model, home / "new/NA"))


def test_nothing_is_overwritten_unasked(home, model, tmp_path):
    with pytest.raises(CervixError, match="already exists"):
        train(home / "cells", model, profile="smoke")
    (mine := tmp_path / "labels.csv").write_text("file,label\n")
    for options in ({"csv": mine}, {"explain": tmp_path}):
        with pytest.raises(CervixError, match="add --overwrite"):
            predict(model, home / "new/NA", **options)
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "file,label\n"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda settings: settings.update(format=5), "has format 5"),
        (lambda settings: settings.update(weights_sha256="0"), "checksum is wrong"),
        (lambda settings: settings.pop("limits"), "is damaged"),
        (lambda settings: settings["classes"].pop(), "do not match"),
        (lambda settings: settings["members"]["colour"].update(model="hf-hub:some/model.x"), "full timm tag"),
    ],
)
def test_a_changed_model_is_refused(home, model, tmp_path, change, cause):
    settings = read_json(shutil.copytree(model, tmp_path / "copy") / "model.json")
    change(settings)
    (tmp_path / "copy/model.json").write_text(json.dumps(settings))
    with pytest.raises(CervixError, match=cause):
        predict(tmp_path / "copy", home / "new")


def as_format_2(settings):
    """Without the fields that format 3 added."""
    del settings["backing"], settings["limits"]["knows_colour"], settings["limits"]["knows_grey"]
    del settings["scores"]["by_class"], settings["scores"]["verdict"]
    return settings | {"format": 2}


@pytest.mark.parametrize(("stored", "accepts"), [({}, True), ({"balanced_accuracy_low": 33.33}, False)])
def test_a_model_of_format_2_keeps_its_predictions(home, model, tmp_path, stored, accepts):
    settings = as_format_2(read_json(shutil.copytree(model, tmp_path / "old") / "model.json"))
    settings["scores"] |= stored
    (tmp_path / "old/model.json").write_text(json.dumps(settings))
    old, new = (predict(folder, home / "new/NA") for folder in (tmp_path / "old", model))
    pd.testing.assert_frame_equal(*(table.drop(columns=["decision", "reason"]) for table in (old, new)))
    assert (old["decision"] == "accept").any() == accepts


def test_a_model_of_format_1_opens(home, model, tmp_path):
    """Its two networks, described as release 0.2.0 wrote them."""
    colour = {"model": "toy_vit", "size": 32, "epochs": 20, "batch": 32, "rate": 0.003, "weight_decay": 0.05}
    colour |= {"smoothing": 0.0, "warmup_epochs": 3, "decay": 1.0, "augment": ["flip", "colour", "turn"]}
    colour |= {"class_weights": None, "crop": 1.0, "imagenet_statistics": False, "balance": 0.5}
    colour |= {"window": {"width": 19.3, "on_nucleus": True, "periphery": 1.0, "border": "own"}}
    colour |= {"grey": False, "standardise": False, "drop_path": 0.1, "cosine": True, "views": 4}
    grey = colour | {"grey": True, "standardise": True, "augment": ["flip", "colour", "turn", "focus"]}
    settings = read_json(shutil.copytree(model, tmp_path / "old") / "model.json")
    settings = as_format_2(settings) | {"format": 1, "members": {"colour": colour, "grey": grey}}
    (tmp_path / "old/model.json").write_text(json.dumps(settings))
    table = predict(tmp_path / "old", home / "new", explain=tmp_path / "maps")
    assert (table["prediction"] == table["file"].map(lambda file: Path(file).parent.name)).mean() > 0.8
    assert Image.open(tmp_path / "maps/overlay-000001.png").size == (448, 224)


def test_the_guide_runs(tmp_path, monkeypatch):
    """Its commands as they stand, under the profile that needs no pretrained weights."""
    guide, rows = (PROJECT / "docs/own-cells.md").read_text("utf-8"), ["file,label,group"]
    for n, cell in enumerate(draw_cells("herlev", 4)):
        label = "normal" if cell.label.startswith("normal") else "abnormal"
        save(tmp_path / f"cells/{label}/{n}.png", cell.pixels)
        rows.append(f"{label}/{n}.png,{label},patient {n // 2}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    shutil.copytree(tmp_path / "cells/normal", tmp_path / "new-cells")
    commands = [shlex.split(line) for line in re.findall("^cervix (.*)", guide, re.MULTILINE)]
    first, second, third = commands
    ran = cervix(*first, "--profile", "smoke", "--workers", 1, cwd=tmp_path)  # this one with a real worker
    assert ran.returncode == 0, ran.stderr
    monkeypatch.chdir(tmp_path)
    for words in ([*second, "--profile", "smoke"], third):
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    assert len(commands) == 3 and len(pd.read_csv(tmp_path / "predictions.csv")) == 12
    assert "estimate may be high" not in (tmp_path / "model/report.html").read_text("utf-8")
    code = re.search("```python\n(.*?)```", guide, re.DOTALL)[1].replace("out=", "profile='smoke', out=")
    exec(code, {})
    assert (tmp_path / "maps/index.html").exists() and (tmp_path / "model-2/model.json").exists()
