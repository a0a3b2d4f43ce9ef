"""Toy networks on drawn cells, for the tests of `train` and `predict`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest
from PIL import Image

from cervix_utils.data.synthetic import draw_cells
from cervix_utils.deploy import train
from cervix_utils.profiles import PROFILES, SMOKE, Profile

NAMES = {"normal_superficiel": "=1+1", "light_dysplastic": "<b>$x^$", "carcinoma_in_situ": "NA"}


class Learning(Profile):
    """`smoke`, at a rate at which its toy network learns."""

    @property
    def paper_a(self):
        return replace(super().paper_a, rate=3e-3, batch=16, decay=0.95)

    @property
    def ours(self):
        return {name: replace(recipe, rate=3e-3) for name, recipe in super().ours.items()}


class ThreadWorker(ThreadPoolExecutor):
    """In place of a worker process, which takes longer to start than a toy takes to train."""

    def __init__(self, *_, **__):
        super().__init__(1)

    def shutdown(self, **_):
        super().shutdown()


@pytest.fixture
def toy_training(monkeypatch):
    sizes = {"size": 32, "epochs": (20,), "b_epochs": 20, "our_epochs": 10, "fast_epochs": 20}
    monkeypatch.setitem(PROFILES, "learning", Learning(**asdict(SMOKE) | sizes))
    monkeypatch.setitem(PROFILES, "brief", Learning(**asdict(SMOKE) | {"epochs": (10,)}))
    monkeypatch.setitem(PROFILES, "barely", replace(SMOKE, size=32, epochs=(1,)))
    monkeypatch.setattr("cervix_utils.engine.executors.ProcessPoolExecutor", ThreadWorker)


@pytest.fixture
def home(tmp_path_factory):
    """Cells to train on and new ones, in a folder that all tests share."""
    home = tmp_path_factory.getbasetemp() / "toy models"
    if not home.exists():
        # Equal classes in each fold: on a toy's few features, B's SVM needs that.
        drawn(home / "cells", NAMES, dict.fromkeys(NAMES, 51), seed=0)
        drawn(home / "new", NAMES, dict.fromkeys(NAMES, 60), seed=1)
    return home


@pytest.fixture
def model(home, toy_training):
    return trained(home, "ours")


def trained(home, recipe):
    if not (home / recipe).exists():
        train(home / "cells", home / recipe, recipe=recipe, profile="learning")
    return home / recipe


def drawn(folder, names, counts, seed=0, change=lambda pixels: pixels):
    """So many cells of some of Herlev's classes, in folders of the given names."""
    left = dict(counts)
    for cell in draw_cells("herlev", max(counts.values()), seed, group_size=1):
        if left.get(cell.label):
            left[cell.label] -= 1
            save(folder / names[cell.label] / f"{seed} {cell.name}.png", change(cell.pixels))
    return folder


def save(file, pixels):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file)
