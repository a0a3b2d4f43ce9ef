"""Copies of CRIC, and its download from a mirror on this machine. The fields are drawn."""

import hashlib
import io
import json
import shutil
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from test_data import official_herlev, sipakmed

from cervix_utils.data import download
from cervix_utils.data.collect import collect
from cervix_utils.data.datasets import cric
from cervix_utils.data.describe import describe
from cervix_utils.data.survey import survey
from cervix_utils.data.synthetic import generate
from cervix_utils.errors import CervixError, Unavailable

BY_FIELD = cric.official_marks().groupby("field")["label"]
IS_SMALL_AND_MIXED = BY_FIELD.size().between(4, 8) & BY_FIELD.agg(lambda labels: {"NILM"} < set(labels))
FIELDS = list(IS_SMALL_AND_MIXED.index[IS_SMALL_AND_MIXED][:3])
MARKS = cric.official_marks().query("field in @FIELDS")


@cache
def field_file(field, file_format="PNG", size=(1376, 1020)):
    """A field of random tiles, with one black pixel at each mark."""
    tiles = np.random.default_rng(FIELDS.index(field)).integers(100, 250, (40, 50, 3), np.uint8)
    image = Image.fromarray(tiles).resize((1376, 1020), Image.Resampling.NEAREST)
    for mark in MARKS[MARKS["field"] == field].itertuples():
        image.putpixel((mark.x, mark.y), (0, 0, 0))
    content = io.BytesIO()
    image.resize(size).save(content, file_format, compress_level=1)
    return content.getvalue()


def table(marks=MARKS):
    """In the official form."""
    columns = {
        "image_filename": marks["field"] + ".png",
        "cell_id": [name.split("#")[1] for name in marks.index],
        "bethesda_system": marks["label"].replace("NILM", cric.NEGATIVE),
        "nucleus_x": marks["x"] + 1,
        "nucleus_y": marks["y"] + 1,
    }
    return pd.DataFrame(columns)


def official_cric(root, fields=FIELDS, file_format="PNG"):
    (root / "images").mkdir(parents=True)
    for field in fields:
        (root / "images" / f"{field}.{file_format.lower()}").write_bytes(field_file(field, file_format))
    table().to_csv(root / cric.TABLE, index=False)
    return root


def load(folder):
    return download.load("cric", folder, download=False)


def test_the_official_list_has_the_published_counts():
    counts = cric.official_marks()["label"].value_counts()
    assert counts[list(cric.CLASSES)].tolist() == [6779, 606, 1360, 925, 1703, 161]
    assert len(set(cric.official_fields().values())) == 400


def test_each_cell_is_cut_around_its_mark_in_every_layout(tmp_path):
    folder = official_cric(tmp_path / "plain")
    cells = load(folder)
    assert sorted(cells.manifest["name"]) == sorted(MARKS.index) and len(set(cells.groups())) == 3
    for row in range(len(cells)):
        assert cells.image(row).shape == (174, 174, 3) and not cells.image(row)[87, 87].any()
    archive = tmp_path / shutil.make_archive(tmp_path / "cric", "zip", folder)
    assert load(archive).fingerprint == cells.fingerprint
    assert len(collect(archive).cells) == len(cells)


def test_a_table_that_a_spreadsheet_has_saved_gives_the_same_cells(tmp_path):
    expected = load(official_cric(tmp_path)).fingerprint
    reordered = table().iloc[::-1, ::-1]
    reordered.to_csv(tmp_path / cric.TABLE, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    assert load(tmp_path).fingerprint == expected
    (tmp_path / cric.TABLE).unlink()
    reordered.to_excel(tmp_path / "Classifications (1).xlsx", index=False)
    assert load(tmp_path).fingerprint == expected


def test_a_part_and_a_jpeg_copy_say_so(tmp_path):
    official_cric(tmp_path, FIELDS[:2], "JPEG")
    count = MARKS["field"].isin(FIELDS[:2]).sum()
    said = describe(tmp_path, None, None, as_json=False)
    assert f"{count} of its 11,534 cells, and 2 of its 400 groups" in said and "JPEG copy" in said
    report = json.loads(describe(tmp_path, None, None, as_json=True))
    assert (report["official"], report["missing"]) == ({"cells": 11534, "groups": 400}, [])
    assert [cric.CRIC.amount(count) for count in (5581, 11534)] == ["5,581 of 11,534 cells", "11,534 cells"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "not the table that marks their cells"),
        ("<html>", r"classifications.csv has no row with the headings.*figshare"),
        (table().assign(nucleus_x=5).to_csv(), "official table has not: .* at 5, .*--labels"),
        (table().drop(columns="bethesda_system").to_csv(), "no column bethesda_system"),
        (table(MARKS[1:]).to_csv(), "1 missing"),
    ],
    ids=["absent", "a page", "other marks", "no labels", "a lost row"],
)
def test_a_table_that_is_absent_or_damaged_is_named(content, cause, tmp_path):
    (official_cric(tmp_path) / cric.TABLE).unlink()
    if content:
        (tmp_path / cric.TABLE).write_text(content)
    with pytest.raises(CervixError, match=cause):
        download.load("cric", tmp_path)


def test_a_resized_or_damaged_field_is_named_and_never_cut(tmp_path):
    field = official_cric(tmp_path) / "images" / f"{FIELDS[0]}.png"
    field.write_bytes(field_file(FIELDS[0], size=(1280, 949)))
    for read in (load, collect):
        with pytest.raises(CervixError, match=rf"{field.name} \(1,280 × 949 px\)"):
            read(tmp_path)
    field.write_bytes(field_file(FIELDS[0])[:500])
    with pytest.raises(CervixError, match=f"1 unreadable: .*{field.name}"):
        load(tmp_path)


def test_three_sets_share_a_folder_and_a_fault_of_one_spares_the_others(tmp_path):
    official_cric(sipakmed(official_herlev(tmp_path)) / "cric")

    def counts():
        reports = json.loads(describe(tmp_path, None, None, as_json=True))
        return {report["dataset"]: report["cells"] for report in reports}

    assert counts() == {"herlev": 28, "sipakmed": 20, "cric": len(MARKS)}
    (tmp_path / "cric" / cric.TABLE).unlink()
    assert counts() == {"herlev": 28, "sipakmed": 20, "cric": 0}


def test_the_stand_in_is_centred_and_its_fields_mix_classes():
    cells = generate("cric", per_class=24)
    assert cells.manifest["name"].is_unique
    assert cells.manifest.groupby("field")["label"].nunique().median() > 2
    grey = cells.image(len(cells) - 1).mean(axis=2)
    centre = np.argwhere(grey < 110).mean(axis=0) + 0.5
    assert centre == pytest.approx(np.array(grey.shape) / 2, abs=0.5)


@contextmanager
def serving(files):
    """A server of `files`, where a text is a redirection. It gives its address, and the names asked for."""
    asked = []

    class Server(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path[1:])
            content = files.get(asked[-1])
            if isinstance(content, bytes):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(content)
            else:
                self.send_response(302 if content else 404)
                self.send_header("Location", content)
                self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


@pytest.fixture
def figshare(monkeypatch):
    """A mirror of a set of three fields. Its articles name a second server, which nothing may ask."""
    monkeypatch.setattr(cric, "official_marks", lambda: MARKS)
    monkeypatch.setattr(cric, "official_fields", lambda: dict(zip(FIELDS, (1, 2, 3), strict=True)))
    monkeypatch.setattr(download.time, "sleep", lambda seconds: None)
    files = {"22494383": table().to_csv(index=False).encode()}
    with serving({}) as (elsewhere, strays), serving(files) as (mirror, asked):
        for number, field in enumerate(FIELDS, start=1):
            files[f"10{number}"] = field_file(field)
            image = {"name": f"{field}.png", "download_url": f"{elsewhere}/files/10{number}"}
            image["computed_md5"] = hashlib.md5(field_file(field)).hexdigest()
            files[str(number)] = json.dumps({"files": [image]}).encode()
        monkeypatch.setenv("CERVIX_MIRROR", mirror)
        yield files, asked, elsewhere
    assert not strays


def test_a_stopped_download_is_no_part_of_the_set_and_goes_on(figshare, tmp_path):
    files, asked, _ = figshare
    last = files.pop("103")
    with pytest.raises(Unavailable, match="2 of 3 fields have arrived"):
        download.load("cric", tmp_path)
    assert asked == ["22494383", "1", "101", "2", "102", "3", "103"]
    assert survey(tmp_path) == {}
    with pytest.raises(Unavailable, match="CRIC is not in"):
        load(tmp_path)

    files["103"] = last
    asked.clear()
    (tmp_path / "cric").mkdir()
    (tmp_path / "cric/notes.txt").write_text("mine")
    for _ in range(2):
        assert len(download.load("cric", tmp_path)) == len(MARKS)
    assert asked == ["3", "103"] and (tmp_path / "cric/notes.txt").exists()


def test_a_users_part_is_not_topped_up(figshare, tmp_path):
    _, asked, _ = figshare
    official_cric(tmp_path, FIELDS[:1])
    assert len(set(download.load("cric", tmp_path).groups())) == 1 and not asked


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("22494383", table(MARKS[1:]).to_csv().encode(), "not CRIC's official table"),
        ("1", b"<html>", "not a figshare article"),
        ("1", b'{"files": []}', "not a figshare article"),
        ("101", b"another image", "MD5"),
    ],
    ids=["a short table", "a page", "an empty article", "a wrong image"],
)
def test_a_wrong_reply_is_not_kept(name, content, cause, figshare, tmp_path):
    files, _, _ = figshare
    right, files[name] = files[name], content
    with pytest.raises(Unavailable, match=cause):
        download.load("cric", tmp_path)
    files[name] = right
    assert len(download.load("cric", tmp_path)) == len(MARKS)


def test_a_mirror_may_redirect_only_to_itself(figshare, tmp_path):
    files, _, elsewhere = figshare
    files["moved"], files["101"] = files["101"], f"{elsewhere}/101"
    with pytest.raises(Unavailable, match="allows no other server"):
        download.load("cric", tmp_path)
    files["101"] = "/moved"
    assert len(download.load("cric", tmp_path)) == len(MARKS)
