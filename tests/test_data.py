"""Layouts, litter and damaged copies."""

import json
import shutil
import zipfile

import numpy as np
import py7zr
import pytest
from conftest import cervix
from PIL import Image

from cervix_utils.data.collect import collect
from cervix_utils.data.datasets import DATASETS, Dataset
from cervix_utils.data.datasets.base import CELL, Match
from cervix_utils.data.describe import describe
from cervix_utils.data.fields import Mark
from cervix_utils.data.reading import CellFile
from cervix_utils.data.sources import read_files
from cervix_utils.data.survey import survey
from cervix_utils.data.synthetic import draw_cells
from cervix_utils.errors import CervixError

MASK_COLOURS = np.array([[255, 0, 0], [0, 0, 128], [0, 0, 255]], np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def official_herlev(root):
    for cell in draw_cells("herlev", 4):
        folder = root / "smear2005" / "New database pictures" / cell.label
        save(folder / f"{cell.name}.BMP", cell.pixels)
        save(folder / f"{cell.name}-d.bmp", MASK_COLOURS[cell.mask])
    return root


def sipakmed(root, doubled=False):
    for cell in draw_cells("sipakmed", 4):
        name = f"im_{cell.label.title()}"
        folder = root / name / name if doubled else root / name
        save(folder / "CROPPED" / f"{cell.name}.bmp", cell.pixels)
        save(folder / f"{cell.name[:3]}.bmp", cell.pixels[::2])
        (folder / "CROPPED" / f"{cell.name}_nuc.dat").write_text("1,2")
    return root


def test_every_layout_of_herlev_gives_the_same_cells(tmp_path):
    folder = official_herlev(tmp_path / "déjà vu" / "deep")
    archive = shutil.make_archive(tmp_path / "zipped" / "smear2005", "zip", folder)
    for number, cell in enumerate(reversed(draw_cells("herlev", 4))):
        part = "test" if number % 3 else "train"
        save(tmp_path / "kaggle" / "Herlev Dataset" / part / cell.label / f"{cell.name}.png", cell.pixels)
    roots = (tmp_path / "déjà vu", tmp_path / archive, tmp_path / "zipped", tmp_path / "kaggle")
    found = [survey(root)["herlev"].cells for root in roots]
    assert [len(cells) for cells in found] == [28] * 4
    assert len({cells.fingerprint for cells in found}) == 1
    assert [cells.has_masks for cells in found] == [True, True, True, False]
    first = draw_cells("herlev", 4)[0]
    row = list(found[1].manifest["name"]).index(first.name)
    assert np.array_equal(found[1].image(row), first.pixels)
    assert np.array_equal(found[1].mask(row), first.mask)


def test_every_layout_of_sipakmed_gives_the_same_cells(tmp_path):
    plain = sipakmed(tmp_path / "plain")
    (tmp_path / "packed").mkdir()
    for folder in plain.iterdir():
        with py7zr.SevenZipFile(tmp_path / "packed" / f"{folder.name}.7z", "w") as archive:
            archive.writeall(folder, folder.name)
    roots = (plain, sipakmed(tmp_path / "kaggle", doubled=True), tmp_path / "packed")
    found = [survey(root)["sipakmed"] for root in roots]
    assert len({one.cells.fingerprint for one in found}) == 1
    assert [(len(one.cells), one.skipped["parent image"]) for one in found] == [(20, 10)] * 3
    assert len(set(found[0].cells.groups())) == 10  # the parents' numbers restart in each class


def test_litter_is_skipped_and_problems_are_named(tmp_path):
    root = official_herlev(tmp_path / "data")
    broken, copied, changed = sorted(root.rglob("*.BMP"))[:3]
    (broken.parent / "Thumbs.db").write_bytes(b"x")
    (broken.parent / f"._{broken.name}").write_bytes(b"x")
    save(root / "__MACOSX" / broken.parent.name / "1-2-3.bmp", np.zeros((4, 4, 3), np.uint8))
    broken.write_bytes(broken.read_bytes()[:100])
    save(root / "z" / copied.parent.name / copied.name, np.asarray(Image.open(copied)))
    save(root / "z" / changed.parent.name / changed.name, np.zeros((4, 4, 3), np.uint8))
    found = survey(root)["herlev"]
    assert (len(found.cells), found.skipped["litter"]) == (27, 3)
    for kind, path in {"unreadable": broken, "duplicated": copied, "conflicting": changed}.items():
        assert [path.name in line for line in found.problems[kind]] == [True]
    with pytest.raises(CervixError, match="917 missing"):
        found.whole()


def test_images_are_decoded_once_and_a_damaged_cache_is_made_again(tmp_path, monkeypatch):
    root = official_herlev(tmp_path)
    cells = survey(root)["herlev"].cells
    expected = cells.image(27)
    with monkeypatch.context() as patch:
        patch.setattr("cervix_utils.data.reading.decode", None)
        assert survey(root)["herlev"].cells.fingerprint == cells.fingerprint
    cells.pixels_file.write_bytes(cells.pixels_file.read_bytes()[:500])
    assert np.array_equal(survey(root)["herlev"].cells.image(27), expected)


def test_the_data_command(tmp_path):
    report = json.loads(cervix("data", official_herlev(tmp_path / "a"), "--json").stdout)
    assert (report["dataset"], report["cells"], report["skipped"]) == ("herlev", 28, 28)
    assert report["groups"] == 14 and len(report["missing"]) == 917
    assert report["classes"]["normal_columnar"] == 4
    assert "28 × mask" in describe(tmp_path / "a", None, None, as_json=False)
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    (tmp_path / "smear2005.zip").write_bytes(b"<html>")
    for name, cause in {"absent": "does not exist", "other.zip": "No cells"}.items():
        with pytest.raises(CervixError, match=cause):
            describe(tmp_path / name, None, None, as_json=False)
    ran = cervix("data", tmp_path / "smear2005.zip")
    assert ran.returncode == 1 and "not a zip file" in ran.stderr and "Traceback" not in ran.stderr


def test_thumbnails_in_a_public_set_are_no_second_copy(tmp_path):
    root = official_herlev(tmp_path)
    for cell in draw_cells("herlev", 4):
        save(root / "thumbnails" / cell.label / f"{cell.name}.png", cell.pixels[::3, ::3])
    found = survey(root)["herlev"]
    assert (len(found.cells), found.skipped["thumbnail"], found.problems["conflicting"]) == (28, 28, [])


class Fields(Dataset):
    """A set of whole fields, with a table that marks their cells."""

    def recognise(self, file):
        return {"marks.csv": Match("table"), "field.png": Match(CELL)}.get(file.name)

    def list_cells(self, matches):
        files = {file.name: file for file in matches}
        ((_, table),) = read_files([files["marks.csv"]])
        marks = [line.split(",") for line in table.decode().split()]
        return [
            CellFile(files["field.png"], label, x, mark=Mark(int(x) + 2, 2), side=4) for label, x in marks
        ]

    def groups(self, manifest):
        return {"field": np.zeros(len(manifest), int)}

    def official(self):
        return {"a/0": "", "b/8": ""}


def test_a_third_set_brings_its_own_reader_and_groups(tmp_path, monkeypatch):
    fields = Fields("fields", "Fields", {"a": "a", "b": "b"}, {2: ("a", "b")}, "field", 0.2, usual_task=2)
    monkeypatch.setitem(DATASETS, "fields", fields)
    field = draw_cells("herlev", 1)[0].pixels
    save(tmp_path / "field.png", field)
    (tmp_path / "marks.csv").write_text("a,0\nb,8")
    for cells in (survey(tmp_path)["fields"].whole(), collect(tmp_path).cells):
        assert np.array_equal(cells.image(1), field[:4, 8:12]) and cells.groups().tolist() == [0, 0]
        assert cells.manifest["name"].is_unique
