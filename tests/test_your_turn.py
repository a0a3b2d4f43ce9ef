"""A study on a user's own cells, with a network of their own."""

import importlib
import pickle
import re
import runpy
import sys
import zipfile
from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TOY
from torch import nn
from toy_models import NAMES, drawn, save, toy_training  # noqa: F401

from cervix_utils import CervixError, Run, Split, Study, outcomes
from cervix_utils.files import PROJECT
from cervix_utils.profiles import PROFILES, SMOKE
from cervix_utils.training.models import Classifier

NOTEBOOK = """
import functools
import torch
from torch import nn

WIDTH, UNUSED, KINDS = 4, 1, {"a", "b", "c"}
START = torch.zeros(3)

def activation():
    return nn.ReLU()

class Net(nn.Module):
    gain = 1.0

    def __init__(self, classes, depth):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, WIDTH, 3, stride=4), activation())
        self.head = nn.Linear(16 * WIDTH, classes)
        self.UNUSED = len(KINDS) + START.sum()

    @torch.enable_grad()
    def forward(self, images):
        return self.gain * self.head(self.body(images).view(len(images), -1))

def with_depth(depth):
    def network(classes, spare=0):
        return Net(classes, depth)
    return network

model = with_depth(2)
"""


def recipe_of(code):
    names = {"__name__": "__main__"}
    exec(code, names)
    return replace(TOY, model=names["model"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("nn.ReLU()", "nn.GELU()"),
        ("WIDTH, UNUSED, KINDS = 4", "WIDTH, UNUSED, KINDS = 5"),
        ('"c"}', '"d"}'),
        ("zeros(3)", "ones(3)"),
        ("gain = 1.0", "gain = 2.0"),
        ("self.gain * ", "self.gain + "),
        ("with_depth(2)", "with_depth(3)"),
        ("spare=0", "spare=1"),
        ("with_depth(2)", "functools.partial(with_depth(2), spare=1)"),
    ],
)
def test_a_key_follows_all_that_the_function_uses(before, after, cells):
    keys = [
        Run(cells, 2, Split("cell", 3), 0, recipe_of(code)).key
        for code in (NOTEBOOK, NOTEBOOK.replace(before, after))
    ]
    assert keys[0] != keys[1]


def test_a_key_ignores_comments_line_numbers_and_what_is_not_used():
    edited = NOTEBOOK.replace("    return nn.ReLU()", "    # a comment\n\n    return nn.ReLU( )")
    edited = edited.replace("= 4, 1,", "= 4, 2,")
    assert recipe_of(NOTEBOOK).model == recipe_of(NOTEBOOK).model == recipe_of(edited).model


def test_a_module_of_the_users_is_followed_and_travels_with_the_recipe(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    recipes = []
    for code in (NOTEBOOK, NOTEBOOK.replace("nn.ReLU()", "nn.Tanh(   )")):
        (tmp_path / "my_layers.py").write_text(code)
        importlib.invalidate_caches()
        recipes.append(recipe_of("import my_layers\ndef model(classes): return my_layers.Net(classes, 1)"))
        del sys.modules["my_layers"]
    with pytest.raises(CervixError, match="imports your module 'my_layers' inside itself"):
        recipe_of("def model(classes): import my_layers")

    (tmp_path / "my_layers.py").unlink()
    assert recipes[0].model != recipes[1].model and not cloudpickle.list_registry_pickle_by_value()
    assert isinstance(Classifier(pickle.loads(pickle.dumps(recipes[1])), 2).network.body[1], nn.Tanh)


def test_a_network_from_a_notebook_trains_in_a_worker_process_once(cells, engine):
    for _ in range(2):
        (entry,) = engine.complete([Run(cells, 2, Split("cell", 3), 0, recipe_of(NOTEBOOK))])
    assert engine.computed == 1 and entry.notes["training_loss"][1] < entry.notes["training_loss"][0]


def test_layers_that_a_function_closes_over_are_copied_for_each_run():
    shared = nn.Sequential(nn.Flatten(), nn.Linear(3 * TOY.size**2, 2))
    recipe = replace(TOY, model=lambda classes: shared)
    Classifier(recipe, 2).network[1].weight.data.zero_()
    assert torch.equal(Classifier(recipe, 2).network[1].weight, shared[1].weight)


def test_a_network_with_no_linear_head_predicts_but_has_no_features():
    def pooled(classes):
        return nn.Sequential(nn.Conv2d(3, classes, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    model, images = Classifier(replace(TOY, model=pooled, views=4), 3).eval(), torch.rand(5, 3, 16, 16)
    assert torch.allclose(model(images), model.network(model.normalise(images)), atol=1e-5)
    with pytest.raises(CervixError, match="pooled has no features"):
        model.features(images)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nn.Linear(2, 2), "not a Linear"),
        (lambda: nn.Identity(), "takes other arguments"),
        (lambda classes: None, "returned a NoneType"),
        (lambda classes: nn.Linear(5, classes), "fails on RGB images of 16 px"),
        (lambda classes: nn.Linear(16, classes), r"shape \(2, 2\), and it gives \(2, 3, 16, 2\)"),
    ],
)
def test_a_bad_network_is_refused_with_the_cause(model, cause):
    with pytest.raises(CervixError, match=cause):
        Classifier(replace(TOY, model=model), 2)


@pytest.fixture
def study(tmp_path, monkeypatch, toy_training):  # noqa: F811
    monkeypatch.setenv("CERVIX_OUT", str(tmp_path / "out"))
    monkeypatch.setenv("CERVIX_STORE", str(tmp_path / "store"))
    drawn(tmp_path / "cells", NAMES, dict.fromkeys(NAMES, 12))
    return Study("smoke", "mine")


def test_a_function_that_uses_the_study_is_told_what_to_do(study):
    with pytest.raises(CervixError, match="uses `study`, which cannot be sent"):
        replace(TOY, model=lambda classes: nn.Linear(study.profile.size, classes))


def test_a_folder_an_archive_and_a_labels_file_give_the_same_cells(study, tmp_path, capsys):
    files = sorted(path.relative_to(tmp_path / "cells") for path in tmp_path.glob("cells/*/*"))
    with zipfile.ZipFile(tmp_path / "cells.zip", "w") as archive:
        for file in files:
            archive.write(tmp_path / "cells" / file, file)
    labels = pd.DataFrame(
        {"file": files, "label": [f"kind {file.parent}" for file in files], "group": np.arange(36) % 4}
    )
    labels.to_csv(tmp_path / "cells/labels.csv", index=False)
    save(tmp_path / "cells/NA/blank.png", np.full((50, 50, 3), 200, np.uint8))

    places = ["cells", "cells.zip", "cells/labels.csv"]
    found = [study.cells(tmp_path / place) for place in places]
    found.append(study.cells(str(tmp_path / "cells"), labels=tmp_path / "cells/labels.csv"))
    assert len({frozenset(cells.manifest["checksum"]) for cells in found}) == 1
    assert np.array_equal(found[0].image(35), found[1].image(35)) and "blank.png" in capsys.readouterr().out

    rows = outcomes(study.cross_validate(found[-1], {"toy": replace(TOY, class_weights=None)})["toy"])
    assert rows["label"].nunique() == 3 and rows.groupby("group")["fold"].nunique().tolist() == [1] * 4
    assert not study.provenance().synthetic


def test_marks_need_a_pixel_size_and_are_told_its_name_in_a_notebook(study, tmp_path):
    rows = []
    for number, file in enumerate(sorted(tmp_path.glob("cells/*/*"))[::6]):
        rows += [(file.relative_to(tmp_path), x, 10, file.parent.name, number % 2) for x in (10, 20)]
    marks = tmp_path / "marks.csv"
    pd.DataFrame(rows, columns=["file", "x", "y", "label", "patient"]).to_csv(marks, index=False)
    with pytest.raises(CervixError, match="takes `pixel_size` for --pixel-size"):
        study.cells(marks)
    assert study.cells(marks, pixel_size=1).image(0).shape == (40, 40, 3)


@pytest.mark.parametrize("name", ["herlv", ""])
def test_an_unknown_name_is_told_the_known_ones(study, name):
    with pytest.raises(CervixError, match=r"neither a public set \(herlev, .*\) nor a file"):
        study.cells(name)


def test_notebook_13_and_its_answers_run_on_three_classes(study, tmp_path, monkeypatch):
    monkeypatch.setitem(PROFILES, "least", replace(SMOKE, folds=2, epochs=(1,), b_epochs=1, swarms=1))
    monkeypatch.setenv("CERVIX_PROFILE", "least")
    monkeypatch.setenv("CERVIX_CELLS", str(tmp_path / "cells"))
    monkeypatch.setattr("cervix_utils.study.Study.finish", lambda _: None)
    source = PROJECT / "notebooks/13_your_turn.py"
    names = runpy.run_path(str(source))
    assert names["classes"] == 3 and names["split"].by == "group"
    table = pd.read_csv(tmp_path / "out/tables/your_method.csv")
    assert table["method"].tolist() == ["paper A", "paper B", "mine"] and table["accuracy"].notna().all()
    assert len(list(tmp_path.glob("out/figures/your_*.png"))) == 4

    section = (PROJECT / "docs/answers.md").read_text("utf-8").split("## 13 ")[1]
    answers = re.findall("```python\n(.*?)```", section, re.DOTALL)
    assert len(answers) == len(re.findall(r"^# \d\. ", source.read_text("utf-8"), re.MULTILINE))
    for code in answers:
        exec(code, names.copy())
