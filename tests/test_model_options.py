"""What a model's folder keeps, and the options of `train` that choose its backbone and operating point."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file
from test_model_worth import LARGE, SMALL, TWO, simulated
from toy_models import drawn, save, toy_training  # noqa: F401

from cervix_utils.data.collect import collect
from cervix_utils.data.synthetic import draw_cells
from cervix_utils.deploy import advice, train
from cervix_utils.deploy import model as model_module
from cervix_utils.deploy.assessment import assess
from cervix_utils.deploy.members import members_of, suited
from cervix_utils.deploy.model import Model
from cervix_utils.deploy.operating_point import Calibration, OperatingPoint, as_share
from cervix_utils.deploy.referral import unsure
from cervix_utils.errors import CervixError
from cervix_utils.files import read_json
from cervix_utils.profiles import CPU, PROFILES, SMOKE, stretched
from cervix_utils.training.families import full_name
from cervix_utils.training.models import fitting_size

pytestmark = pytest.mark.usefixtures("toy_training")

OPTIONS = {"recipe": "transfer", "profile": "smoke", "folds": 2, "float16": True}


@pytest.fixture
def screening(tmp_path_factory):
    """A model in float16 with an operating point, whose names a spreadsheet would run or misread."""
    home = tmp_path_factory.getbasetemp() / "screening"
    if not home.exists():
        drawn(home / "cells", {SMALL: "NA", LARGE: "=1+1"}, {SMALL: 20, LARGE: 20})
        train(home / "cells", home / "model", sensitivity=90, **OPTIONS)
    return home


def assessed(model, files):
    cells = [np.asarray(Image.open(file)) for file in files]
    return model.assess(model.batch([model.views(cell, model.scale.micrometres) for cell in cells]))


def changed_copy(model, folder, **changes):
    settings = read_json(shutil.copytree(model, folder) / "model.json")
    (folder / "model.json").write_text(json.dumps(settings | changes))
    return folder


def test_the_out_of_fold_predictions_are_kept_as_text(screening):
    model = Model(screening / "model")
    table, scores = model.out_of_fold, read_json(screening / "model/model.json")["scores"]
    assert set(table["label"]) == {"NA", "=1+1"} and len(table) == 40
    assert all((screening / "cells" / file).is_file() for file in table["file"])
    assert 100 * (table["label"] == table["prediction"]).mean() == pytest.approx(scores["accuracy"], abs=0.01)
    text = (screening / "model/out-of-fold.csv").read_text("utf-8")
    assert not any(value.startswith("=") for line in text.splitlines() for value in line.split(","))


def test_a_model_knows_its_training_cells(screening):
    model, pixels = Model(screening / "model"), np.asarray(Image.open(min(screening.glob("cells/NA/*"))))
    assert model.knows_training_cells and model.trained_on(pixels) and not model.trained_on(pixels[1:])


def test_the_saved_float16_weights_are_those_that_the_limits_were_fitted_to(screening):
    arrays, model = load_file(screening / "model/weights.safetensors"), Model(screening / "model")
    assert arrays["colour/network.head.weight"].dtype == np.float16
    [[member]] = model.members_by_view
    images = np.load(member.classifier.recipe.images_file(collect(screening / "cells").cells))
    [batch] = model.batch([[image] for image in images[:20]])
    centre = member.features(batch).mean(dim=0) @ member.heads["shape.axes"]
    assert (centre - member.heads["shape.centres"][0]).norm() < 1e-3


def test_answers_follow_the_threshold(screening, tmp_path):
    files = sorted(screening.glob("cells/*/*"))
    threshold = float(np.median(assessed(Model(screening / "model"), files).probabilities[:, 1]))
    point = {"sensitivity": 0.9, "positive": 1, "threshold": threshold}
    model = Model(changed_copy(screening / "model", tmp_path / "model", operating_point=point))
    found = assessed(model, files)
    assert found.predictions.sum() == 20 and found.probabilities[found.predictions == 1, 1].min() > threshold


def test_another_sensitivity_trains_nothing(screening, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("cervix_utils.deploy.heads.Heads.compute", None)
    monkeypatch.setattr("cervix_utils.training.runs.Run.compute", None)
    train(screening / "cells", tmp_path / "model", sensitivity=0.6, **OPTIONS)
    assert Model(tmp_path / "model").threshold >= Model(screening / "model").threshold
    said = capsys.readouterr().err
    assert "To find 60% of its cells" in said and "do not say which class is the normal one" in said


def test_a_model_of_format_3_predicts_as_before(screening, tmp_path):
    folder = changed_copy(screening / "model", tmp_path / "old", format=3)
    settings, arrays = read_json(folder / "model.json"), load_file(folder / "weights.safetensors")
    del settings["fine"], settings["operating_point"], settings["cell_size"], arrays["checksums"]
    model_module.save(folder, model_module.Contents(settings, arrays, "", ""))
    (folder / "out-of-fold.csv").unlink()
    old, new, files = Model(folder), Model(screening / "model"), sorted(screening.glob("cells/*/*"))
    assert (assessed(old, files).predictions == assessed(new, files).probabilities.argmax(axis=1)).all()
    assert not old.knows_training_cells and old.out_of_fold is None and old.threshold is None
    assert old.cell_size == pytest.approx(new.cell_size, rel=0.5)


def test_ready_is_the_packaged_model_and_needs_a_pixel_size(screening, tmp_path, monkeypatch):
    monkeypatch.setattr(model_module, "READY", (screening / "model").resolve())
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CervixError, match="--pixel-size"):
        Model("ready").scale.of_image("cell.png", stated=None, given=None)
    shutil.copytree(screening / "model", "ready")
    with pytest.raises(CervixError, match=r"Write \./ready for yours"):
        Model("ready")
    assert Model("./ready").scale.source == Model(Path("ready")).scale.source == "assumed"


def test_fine_classes_sum_to_the_merged_ones(tmp_path):
    for cell in draw_cells("herlev", 6):
        save(tmp_path / f"cells/{cell.label}/{cell.name}.png", cell.pixels)
    train(tmp_path / "cells", tmp_path / "model", **OPTIONS)
    model = Model(tmp_path / "model")
    found = assessed(model, sorted(tmp_path.glob("cells/*/*"))[::7])
    is_normal = [name.startswith("normal") for name in model.fine_classes]
    assert len(is_normal) == 7 and set(model.out_of_fold["fine_label"]) == set(model.fine_classes)
    assert np.allclose(found.fine_probabilities[:, is_normal].sum(axis=1), found.probabilities[:, 0])
    assert np.allclose(found.fine_probabilities.sum(axis=1), 1)
    with pytest.raises(CervixError, match="for two classes, and these cells have 7"):
        train(tmp_path / "cells", tmp_path / "seven", classes=7, sensitivity=0.9, **OPTIONS)


def test_marked_cells_are_cut_and_merged_as_asked(tmp_path):
    rows, drawn_cells = ["file,x,y,label"], draw_cells("cric", 4)
    for field in range(4):
        cells = drawn_cells[field::4]
        save(tmp_path / f"fields/{field}.png", np.hstack([cell.pixels for cell in cells]))
        rows += [f"{field}.png,{28 + 56 * place},28,{cell.label}" for place, cell in enumerate(cells)]
    (tmp_path / "marks.csv").write_text("\n".join(rows))
    options = {"pixel_size": 0.5, "cell_size": 28, "merge": ["lesion=ASC-US,LSIL,ASC-H,HSIL,SCC"]} | OPTIONS
    train(tmp_path / "fields", tmp_path / "model", tmp_path / "marks.csv", **options)
    model = Model(tmp_path / "model")
    assert model.cell_size == 28 and len(model.fine_classes) == 6 and model.trained_on(drawn_cells[0].pixels)
    assert model.classes[model.positive] == "lesion"


@given(st.lists(st.integers(0, 2), min_size=3, max_size=8).filter(lambda outputs: len(set(outputs)) == 3))
def test_any_merged_probabilities_are_shared_out_whole(outputs):
    random = np.random.default_rng(0)
    merged, logits = random.dirichlet([1, 1, 1], 5), 300 * random.normal(size=(5, len(outputs)))
    fine = Calibration(2.0, random.normal(size=len(outputs))).share_out(merged, logits, outputs)
    assert np.allclose(fine @ np.eye(3)[outputs], merged)


@pytest.mark.parametrize(("cells", "sensitivity"), [(19, 0.95), (30, 0.9), (99, 0.95)])
def test_a_threshold_finds_its_share_of_new_cells(cells, sensitivity):
    found = []
    for chances in np.random.default_rng(0).random((1000, cells)):  # a new cell is uniform too
        point = OperatingPoint.fit(np.column_stack([1 - chances, chances]), np.ones(cells), sensitivity, 1)
        found.append(1 - point.threshold)
    assert sensitivity - 0.005 < np.mean(found) < sensitivity + 0.01


def test_no_cell_sets_the_threshold_that_judges_it():
    rows, scores, names = simulated([240, 120], 2)
    in_fold = (rows["fold"] == 0).to_numpy()
    scores[in_fold, 1] -= 3  # this fold's abnormal cells look normal
    _, outcomes = assess(rows, scores, names, 0.95)
    found = outcomes[outcomes["label"] == 1].groupby("fold")["correct"].mean()
    assert found[0] < 0.7 and found[1] > 0.95


@pytest.mark.parametrize(("separation", "sensitivity"), [(2, 0.99), (4, 0.6)])
def test_an_answer_that_is_not_the_likeliest_is_never_accepted(separation, sensitivity):
    rules, outcomes = assess(*simulated([200, 200], separation), sensitivity)
    unlikely = outcomes[outcomes["confidence"] < 0.5]
    assert len(unlikely) > 20 and unlikely["reason"].all() and (outcomes["reason"] == "").any()
    assert all(unsure(backing, 0.49, min_confidence=0) for backing in rules.backing)


@pytest.mark.parametrize("value", [0, -1, 0.05, 5, 101, float("nan")])
def test_a_sensitivity_is_a_share_or_a_percentage(value):
    assert as_share(95) == as_share(0.95) == 0.95
    with pytest.raises(CervixError, match="--sensitivity is a share"):
        as_share(value)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("resnet-18", "nearest names are resnet18"),
        ("resnet18.none", "Choose from resnet18"),
        ("hf-hub:some/model", "no pretrained model"),
        ("", "no pretrained model"),
        ("test_resnet", "HF_HUB_OFFLINE"),
    ],
)
def test_a_bad_backbone_is_refused_before_any_cell_is_read(name, cause, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(CervixError, match=cause):
        train(tmp_path / "absent", tmp_path / "model", model=name, profile="smoke")


def test_a_backbone_gets_its_default_tag_and_a_size_that_it_takes():
    assert full_name("ResNet18") == full_name(f"timm/{full_name('resnet18')}") != "resnet18"
    patch14 = members_of("ours", CPU, full_name("eva02_tiny_patch14_224"))
    assert [member.size for member in patch14.values()] == [98, 98, 140]
    assert fitting_size(full_name("maxvit_rmlp_pico_rw_256"), 100) == 256
    assert members_of("transfer", CPU, "toy_cnn")["colour"].blocks == 0
    assert members_of("transfer", CPU, CPU.a_model) == CPU.transfer


def test_epochs_are_stretched_for_few_cells(screening):
    collection = collect(screening / "cells")
    assert suited("ours", CPU.ours, collection)[0] == replace(CPU, our_epochs=4 * CPU.our_epochs).ours
    members, _ = suited("transfer", CPU.transfer, collection)
    assert {member.epochs for member in members.values()} == {4 * CPU.transfer_epochs}


@given(st.integers(1, 100_000))
def test_the_work_of_fast_grows_no_faster_than_the_cells(cells):
    epochs, for_twice_as_many = (stretched(CPU.fast, "fast", n)["grey"].epochs for n in (cells, 2 * cells))
    assert 2 <= for_twice_as_many <= epochs <= 4 * CPU.fast_epochs


@pytest.mark.parametrize(
    ("options", "recipe", "folds"),
    [({}, "fast", 3), ({"folds": 4}, "fast", 4), ({"recipe": "ours"}, "ours", 5)],
)
def test_only_the_default_recipe_saves_on_folds(screening, tmp_path, monkeypatch, options, recipe, folds):
    monkeypatch.setitem(PROFILES, "five folds", replace(SMOKE, folds=5))
    train(screening / "cells", tmp_path / "model", profile="five folds", **options)
    assert read_json(tmp_path / "model/model.json")["training"]["recipe"] == recipe
    assert Model(tmp_path / "model").out_of_fold["fold"].nunique() == folds


@pytest.mark.parametrize(
    ("layout", "said"),
    [
        ("{split}/{label}", "cervix evaluate MODEL --data '{root}/Test set' --out"),
        ("{label}/{split}", "move them out of --data"),
    ],
)
def test_a_folder_with_its_own_test_split_is_told_how_to_keep_it(screening, tmp_path, layout, said):
    for seed, split in enumerate(["train", "Test set"]):
        names = {kind: layout.format(split=split, label=label) for kind, label in TWO.items()}
        drawn(tmp_path, names, {SMALL: 3, LARGE: 3}, seed)
    (note,) = advice.on_a_test_split(collect(tmp_path), tmp_path, labels=None)
    assert note.startswith("The 6 cells in") and said.format(root=tmp_path) in note
    assert advice.on_a_test_split(collect(screening / "cells"), screening / "cells", labels=None) == []
