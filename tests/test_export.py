"""An exported model sees the same pictures and gives the same probabilities as `predict`."""

# ruff: noqa: F811  (fixtures are imported by name)

import ast
import json
import re
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from toy_models import home, model, toy_training, trained  # noqa: F401

from cervix_utils.data.download import load
from cervix_utils.data.synthetic import draw_cells
from cervix_utils.data.windows import Window
from cervix_utils.deploy import predict
from cervix_utils.deploy.exporting import onnx_export, onnx_graph
from cervix_utils.deploy.exporting.onnx_export import export
from cervix_utils.deploy.exporting.onnx_pictures import picture_graph
from cervix_utils.errors import CervixError
from cervix_utils.files import PROJECT, read_json, write_json
from cervix_utils.profiles import CPU

ON_NUCLEUS = CPU.ours["colour"]
PICTURES = {
    "on the nucleus": (ON_NUCLEUS, 0.201),
    "from fine pixels": (replace(ON_NUCLEUS, size=32), 0.13),
    "from coarse pixels": (ON_NUCLEUS, 1.0),
    "on the middle": (replace(ON_NUCLEUS, window=Window(20)), 0.201),
    "stretched": (CPU.ours["whole"], 0.201),
    "stretched and cropped": (CPU.paper_b.backbone, 0.201),
}
CELLS = [cell.pixels for cell in draw_cells("herlev", per_class=1)]


@cache
def picture_session(recipe, pixel_size):
    return onnxruntime.InferenceSession(picture_graph(recipe, pixel_size).SerializeToString())


def picture_difference(image, recipe, pixel_size):
    (picture,) = picture_session(recipe, pixel_size).run(None, {"image": image})
    return np.abs(picture.astype(int) - recipe.view(image, pixel_size)).max()


def metadata(session):
    return {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}


def assert_agrees(file, folder, images, pixel_size=None):
    session = onnxruntime.InferenceSession(file)
    columns = [f"p_{name}" for name in metadata(session)["classes"]]
    expected = predict(folder, images, pixel_size=pixel_size)[columns].to_numpy(float)
    answers = [session.run(["probabilities"], {"image": np.asarray(Image.open(each))})[0] for each in images]
    assert np.ptp(expected, axis=0).max() > 0.1, "the images must tell models apart"
    np.testing.assert_allclose(answers, expected, atol=0.005)


def edited(folder, copy, change):
    shutil.copytree(folder, copy)
    settings = read_json(copy / "model.json")
    change(settings)
    write_json(copy / "model.json", settings)
    return copy


@pytest.fixture
def images(home):
    return sorted(home.glob("new/*/*"))[::15]


@pytest.mark.parametrize("kind", PICTURES)
@given(st.sampled_from(CELLS), st.integers(1, 160), st.integers(1, 160))
def test_the_picture_is_the_recipes_at_any_size(kind, cell, width, height):
    image = np.asarray(Image.fromarray(cell).resize((width, height), Image.Resampling.NEAREST))
    assert picture_difference(image, *PICTURES[kind]) <= 1


def test_the_nucleus_is_one_whole_blob_however_it_winds():
    image = np.full((120, 120, 3), 220, np.uint8)
    image[30:90, 30:42] = image[78:90, 30:90] = image[50:90, 78:90] = 40  # a hook
    image[34:50, 56:68] = 45  # as dark, but apart from it
    sharp = replace(ON_NUCLEUS, window=replace(ON_NUCLEUS.window, blur=0.3, centre_spread=3))
    assert picture_difference(image, sharp, 0.201) <= 1


@pytest.mark.parametrize("level", [0, 137, 255])
def test_a_blank_image_has_a_picture(level):
    assert picture_difference(np.full((50, 70, 3), level, np.uint8), ON_NUCLEUS, 0.201) == 0


@pytest.mark.parametrize("name", ["herlev", "sipakmed", "cric"])
def test_the_nucleus_of_real_cells_is_found_at_the_same_place(real_data, name):
    cells = load(name, real_data, download=False)
    for row in range(0, len(cells), len(cells) // 200):
        assert picture_difference(cells.image(row), ON_NUCLEUS, cells.dataset.pixel_size) <= 1


def test_an_ensemble_agrees_with_predict_and_the_docs_run_it(model, images, tmp_path, monkeypatch, capfd):
    file = export(model, tmp_path / "model.onnx")
    assert "expects images at the magnification of the training cells" in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == [file]
    assert str(PROJECT).encode() not in file.read_bytes()
    assert_agrees(file, model, images)

    page = (PROJECT / "docs/export.md").read_text("utf-8")
    code = next(code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "onnxruntime" in code)
    shutil.copy(images[0], tmp_path / "cell.png")
    monkeypatch.chdir(tmp_path)
    capfd.readouterr()
    exec(code, {})
    printed, warnings = capfd.readouterr()
    row = predict(model, images[0]).iloc[0]
    assert ast.literal_eval(printed)[row["prediction"]] == pytest.approx(row["confidence"], abs=0.005)
    assert len(code.splitlines()) == 5 and not warnings


def test_paper_b_exports_with_its_svm(home, toy_training, images, tmp_path, capsys):
    folder = trained(home, "paper_b")
    (file := tmp_path / "model.onnx").write_text("an earlier file")
    assert_agrees(export(folder, file, overwrite=True), folder, images)
    assert "reads any magnification" in capsys.readouterr().err


def test_merged_classes_a_threshold_and_another_pixel_size(model, images, tmp_path, capsys):
    def change(settings):
        settings["members"] = {"grey": settings["members"]["grey"]}
        settings["classes"], settings["outputs"] = ["läsion", "normal"], [0, 1, 0]
        del settings["calibration"]["offsets"][2], settings["backing"][2]
        settings["pixel_size"]["source"] = "known"
        settings["operating_point"] = {"sensitivity": 0.95, "positive": 0, "threshold": 0.3}

    folder = edited(model, tmp_path / "merged", change)
    pixel_size = 1.2 * read_json(folder / "model.json")["pixel_size"]["micrometres"]
    file = export(folder, tmp_path / "model.onnx", pixel_size=pixel_size)
    assert f"expects images of {pixel_size:.3g} µm a pixel" in capsys.readouterr().err
    assert_agrees(file, folder, images, pixel_size)
    stated = metadata(onnxruntime.InferenceSession(file))
    assert stated["classes"] == ["läsion", "normal"]
    assert (stated["pixel_size"], stated["pixel_size_source"]) == (pixel_size, "given")
    assert (stated["positive"], stated["threshold"]) == ("läsion", 0.3)


@pytest.fixture
def no_translation(monkeypatch):
    monkeypatch.setattr(onnx_export, "_translate", lambda *_: pytest.fail("the refusal came too late"))


@pytest.mark.parametrize("border", ["only", "random"])
def test_a_control_is_refused_by_name(model, tmp_path, no_translation, border):
    def change(settings):
        settings["members"]["grey"]["window"]["border"] = border

    with pytest.raises(CervixError, match=f'toy ViT.* cannot be exported: .*border "{border}"'):
        export(edited(model, tmp_path / "control", change), tmp_path / "model.onnx")


def test_what_cannot_work_is_refused_before_the_work(model, tmp_path, no_translation, monkeypatch):
    (taken := tmp_path / "taken.onnx").write_text("someone's")
    file = tmp_path / "model.onnx"
    with pytest.raises(CervixError, match="add --overwrite"):
        export(model, taken)
    with pytest.raises(CervixError, match="not an ordinary file"):
        export(model, tmp_path, overwrite=True)
    with pytest.raises(CervixError, match="not a model's folder"):
        export(tmp_path, file)
    with pytest.raises(CervixError, match="trained without --pixel-size"):
        export(model, file, pixel_size=0.2)
    with pytest.raises(CervixError, match="in micrometres"):
        export(model, file, pixel_size=0)
    monkeypatch.setattr(onnx_export, "MAX_BYTES", 1000)
    with pytest.raises(CervixError, match="holds 2 GB"):
        export(model, file)
    monkeypatch.setattr(onnx_export, "find_spec", lambda name: name != "onnxscript")
    with pytest.raises(CervixError, match=r"needs onnxscript: pip install '.\[onnx\]'"):
        export(model, file)
    assert list(tmp_path.iterdir()) == [taken] and taken.read_text() == "someone's"


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, picture, *_: picture[0, 0].float() * 0, "a probability differs"),
        (lambda self, picture, *_: torch.linalg.eigvals(picture[..., 0].float()), "does not translate"),
    ],
)
def test_a_file_that_fails_its_trial_replaces_nothing(model, tmp_path, monkeypatch, forward, reason):
    monkeypatch.setattr(onnx_graph.Ensemble, "forward", forward)
    (file := tmp_path / "model.onnx").write_text("an earlier file")
    with pytest.raises(CervixError, match=f"toy ViT.* cannot be exported: .*{reason}"):
        export(model, file, overwrite=True)
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "an earlier file"
