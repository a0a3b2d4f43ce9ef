"""The sample of CRIC that travels with the package, and the figures that show it."""

import runpy
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from cervix_utils.data.datasets.cric import CRIC, official_marks
from cervix_utils.data.sample import FOLDER, cric_sample, picture_of
from cervix_utils.data.synthetic import generate
from cervix_utils.files import PROJECT
from cervix_utils.reporting import plots


def test_the_sample_is_small_and_holds_only_official_cells_of_cric():
    assert sum(path.stat().st_size for path in FOLDER.rglob("*") if path.is_file()) < 1_000_000
    manifest = cric_sample().manifest
    assert len(manifest) == len(list(FOLDER.glob("cells/*/*")))
    assert official_marks().loc[manifest["name"], "label"].tolist() == manifest["label"].tolist()
    assert manifest["label"].value_counts()[list(CRIC.classes)].min() >= 8
    assert set(manifest["width"]) == set(manifest["height"]) == {174}


def test_the_fields_marks_lie_on_nuclei_of_both_kinds():
    field, marks = cric_sample().field()
    assert {"NILM"} < set(marks["label"])
    assert np.median(field[marks["y"], marks["x"]]) < field.mean() / 2


def test_the_stored_augmentations_are_those_of_training():
    stored = np.vstack([np.hstack(row) for row in cric_sample().augmented().values()])
    original = cric_sample().augmented()["flip"][0]
    fresh = runpy.run_path(PROJECT / "tools/make_sample.py")["augmented_sheet"](original)
    assert np.abs(fresh.astype(int) - stored).mean() < 3  # what JPEG changes


def test_published_cells_have_a_picture_only_if_the_sample_has_them(cells):
    sample = cric_sample()
    manifest = pd.concat([sample.manifest.tail(1), cells.manifest.head(1)], ignore_index=True)
    published = replace(cells, manifest=manifest, has_pixels=False)
    assert np.array_equal(picture_of(published, 0), sample.image(len(sample) - 1))
    assert picture_of(published, 1) is None


def test_crics_cells_are_credited_and_named_in_the_picture_and_the_caption(cells):
    def texts(shown):
        figure = plots.gallery(shown, lambda: {"first": [(shown.image(0), "")]}, in_place_of=cells)
        plt.close(figure)
        return figure.get_suptitle() + figure.get_supxlabel(), plots.credit(shown, cells, "B")

    in_picture, in_caption = texts(cric_sample())
    for text in (in_picture, in_caption):
        assert "Shown on CRIC" in text and "Rezende" in text and "CC BY 4.0" in text
    assert "<https://doi.org/10.3390/bioengineering11070729>" in in_caption
    assert texts(cells) == ("", "") and plots.credit(generate("cric")) == ""
