"""Cells that are marked in whole fields: tables, GeoJSON, merged labels, and the answers for them."""

# ruff: noqa: F811  (fixtures are imported by name)

import json
import shutil
import weakref
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from toy_models import save, toy_training  # noqa: F401

from cervix_utils.data import reading
from cervix_utils.data.collect import collect
from cervix_utils.data.coordinates import Coordinates, marked_rows
from cervix_utils.data.datasets.cric import official_marks
from cervix_utils.data.describe import describe
from cervix_utils.data.fields import Mark, cut, locate
from cervix_utils.data.geojson import read_geojson
from cervix_utils.data.merging import merged_classes
from cervix_utils.data.sources import each_file
from cervix_utils.data.tables import Table
from cervix_utils.deploy import marked_fields, predict, train
from cervix_utils.deploy.writing.colours import class_colours
from cervix_utils.errors import CervixError

PIXEL = 1.0  # so that a cell's square has a side of 40
RADII = {"normal": 3, "LSIL": 6, "HSIL": 8}
PLACES = [(30 + 45 * column, 30 + 45 * row) for row in range(2) for column in range(3)]


def field(seed, cells, size=(160, 110)):
    """A grainy slide with a dark nucleus for each x, y and label."""
    random = np.random.default_rng(seed)
    pixels = random.normal((205, 200, 220), 3, (size[1], size[0], 3))
    rows, columns = np.indices(pixels.shape[:2])
    for x, y, label in cells:
        distance = np.hypot(columns - x, rows - y)
        cytoplasm = distance < random.uniform(12, 18)
        pixels[cytoplasm] -= random.normal((30, 25, 10), 8, (cytoplasm.sum(), 3))
        pixels[distance < RADII[label]] -= 110
    return pixels.clip(0, 255).astype(np.uint8)


def fields(folder, count=2):
    """Fields in `folder / "fields"`, and the table of their marks."""
    rows = []
    for number in range(count):
        cells = [(x + number, y, list(RADII)[(at + number) % 3]) for at, (x, y) in enumerate(PLACES)]
        save(folder / f"fields/f{number}.png", field(number, cells))
        rows += [(f"f{number}.png", *cell) for cell in cells]
    return pd.DataFrame(rows, columns=["file", "x", "y", "label"])


def written(folder, table, **options):
    table.to_csv(folder / "marks.csv", index=False, **options)
    return folder / "marks.csv"


def read(folder, table, **options):
    return collect(folder / "fields", written(folder, table), **{"pixel_size": PIXEL} | options)


def square(x, y, reach):
    corners = [(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]
    return {"type": "Polygon", "coordinates": [[[x + reach * a, y + reach * b] for a, b in corners]]}


def feature(geometry, label=None, kind="annotation", **more):
    properties = {"objectType": kind} | ({"classification": {"name": label}} if label else {})
    return {"type": "Feature", "geometry": geometry, "properties": properties, **more}


def as_geojson(folder, table):
    folder.mkdir()
    for name, rows in table.groupby("file"):
        cells = [
            feature(square(x + 3, y, 15), label, "cell", nucleusGeometry=square(x, y, 3))
            for _, x, y, label in rows.itertuples(index=False)
        ]
        (folder / name.replace(".png", ".geojson")).write_text(json.dumps(cells))
    return folder


def test_marks_become_centred_cells_grouped_by_field(tmp_path):
    table = fields(tmp_path)
    found = read(tmp_path, table)
    manifest = found.cells.manifest
    assert found.names == ["normal", "HSIL", "LSIL"] and found.cell_size == 40
    assert found.cells.dataset.centred and found.grouped
    assert manifest.groupby(manifest["name"].str[:2])["group"].unique().map(list).tolist() == [[0], [1]]
    assert manifest["name"][0] == "f0.png#30,30"
    assert np.array_equal(
        found.cells.image(0), np.asarray(Image.open(tmp_path / "fields/f0.png"))[10:50, 10:50]
    )
    assert set(read(tmp_path, table, cell_size=20).cells.manifest["width"]) == {20}
    assert read(tmp_path, table.assign(patient="P1")).usable["group"].nunique() == 1


def test_every_form_of_the_marks_gives_the_same_cells(tmp_path):
    table = fields(tmp_path)
    expected = sorted(read(tmp_path, table, pixel_size=0.5).cells.manifest["checksum"])
    cric = pd.DataFrame(
        {
            "image_id": 7,
            "image_filename": table["file"].str.replace("png", "jpg"),
            "bethesda_system": table["label"],
            "nucleus_x": table["x"] + 1,
            "nucleus_y": table["y"] + 1,
        }
    )
    cric.loc[99] = [8, "absent.png", "SCC", 5, 5]
    qupath = table.assign(x=table["x"] / 2, y=table["y"] / 2)
    qupath.columns = ["Image", "Centroid X µm", "Centroid Y µm", "Classification"]
    for rows, options in ((cric, {}), (qupath, {"sep": "\t", "decimal": ",", "encoding": "cp1252"})):
        found = collect(tmp_path / "fields", written(tmp_path, rows, **options), pixel_size=0.5)
        assert sorted(found.cells.manifest["checksum"]) == expected
        assert ("(marks: 1, fields: 1): absent.png" in " ".join(found.notes)) == (rows is cric)
    found = collect(tmp_path, as_geojson(tmp_path / "qupath", table), pixel_size=0.5)
    assert sorted(found.cells.manifest["checksum"]) == expected and ".geojson" not in found.skipped


@pytest.mark.parametrize(
    ("headings", "values", "middle", "is_box"),
    [
        ("X;Y", "12,5;7", (12.5, 7), False),
        ("x (px);y (px);Centroid X µm;Centroid Y µm", "1,200.5;7;1;1", (1200.5, 7), False),
        ("width;height;xmin;ymin;xmax;ymax", "900;600;10;20;30;60", (20, 40), True),
        ("x0;y0;x1;y1", "10;20;30;60", (20, 40), True),
        ("x;y;w;h", "10;20;20;40", (20, 40), True),
        ("X;Y;BX;BY;Width;Height", "1;1;10;20;20;40", (20, 40), True),
        ("x_center;y_center;width;height", "20;40;20;40", (20, 40), True),
        ("x;y;width;height", "20;40;1376;1020", (20, 40), False),
    ],
)
def test_points_and_boxes_under_their_usual_headings(headings, values, middle, is_box):
    row = values.split(";")
    mark = Coordinates(Table(headings.split(";"), {2: row})).mark(row)
    assert ((mark.x, mark.y), bool(mark.outline), mark.in_micrometres) == (middle, is_box, False)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda table: table, {"pixel_size": None}, "f0.png states no pixel size. Add --pixel-size"),
        (lambda table: table, {"cell_size": 400}, "--cell-size is in micrometres"),
        (lambda table: table.rename(columns={"x": "x (mm)", "y": "y (mm)"}), {}, r"x \(mm\), y \(mm\) must"),
        (lambda table: table.rename(columns={"x": "x_um"}), {}, "x_um, y must all be"),
        (lambda table: table.assign(x=table["x"] / 160, y=table["y"] / 110), {}, "shares of the image"),
        (lambda table: table.replace({"x": {30: "1,030"}}), {}, "row 2: its x is 1,030, which may be"),
        (lambda table: table.replace({"x": {30: "inf"}}), {}, "row 2: its x is inf, and not a number"),
        (lambda table: table.assign(x=table["x"] * 4), {}, "Only 4 of 12 marks"),
        (lambda table: table.assign(patient=["P1"] * 6 + [""] * 6), {}, "row 8: its patient is empty"),
        (lambda table: table[["file", "label"]][::7][:1], {"cell_size": 40}, "these have no marks"),
    ],
)
def test_what_cannot_be_cut_names_the_cause(tmp_path, change, options, cause):
    with pytest.raises(CervixError, match=cause):
        read(tmp_path, change(fields(tmp_path)), **options)


def test_a_field_that_was_saved_twice_stays_in_one_fold(tmp_path):
    table = fields(tmp_path, 3)
    Image.open(tmp_path / "fields/f0.png").save(tmp_path / "fields/again.jpg", quality=90)
    rows = read(tmp_path, pd.concat([table, table[:6].assign(file="again.jpg")])).usable
    group = dict(zip(rows["name"].str[:2], rows["group"], strict=True))
    assert group["ag"] == group["f0"] and len(set(group.values())) == 3


def test_a_stated_pixel_size_is_used(tmp_path):
    table = fields(tmp_path)
    for file in (tmp_path / "fields").iterdir():
        Image.open(file).save(file, dpi=(12_700, 12_700))
    report = json.loads(describe(tmp_path / "fields", written(tmp_path, table), None, as_json=True))
    assert report["pixel_size"] == {"micrometres": 2, "source": "stated"}
    assert (report["cells"], report["groups"], report["cell_size"]) == (12, 2, 40)


def test_strays_are_named_and_two_marks_on_one_cell_are_no_conflict(tmp_path):
    table = fields(tmp_path)
    more = [("f0.png", 30, 30, "HSIL"), ("f0.png", 31, 30, "LSIL"), ("f0.png", 30, 30, "normal")]
    more += [("f1.png", 500, 30, "normal"), ("f1.png", 0, 0, "normal")]
    found = read(tmp_path, pd.concat([table, pd.DataFrame(more, columns=table.columns)]))
    assert len(found.cells) == 15 and found.usable["group"].nunique() == 2
    assert found.unreadable == ["f1.png#500,30 (the mark lies outside its image, which has 160 × 110 pixels)"]
    assert not any("opies" in note for note in found.notes)
    corner = found.cells.manifest["name"].tolist().index("f1.png#0,0")
    assert found.cells.image(corner).min() > 150


@pytest.mark.parametrize(
    ("size", "x", "reading"),
    [
        ((60, 60), 30, "crops"),
        ((60, 60), 9000, "crops"),
        ((700, 700), 30, "ambiguous"),
        ((1200, 900), 30, "fields"),
    ],
)
def test_one_row_for_each_image_is_read_by_the_evidence(tmp_path, size, x, reading):
    for number, label in enumerate(["normal", "HSIL"]):
        pixels = np.full((size[1], size[0], 3), 200, np.uint8)
        pixels[:60, :60] = field(number, [(30, 30, label)], (60, 60))
        save(tmp_path / f"fields/{number}.bmp", pixels)
    table = pd.DataFrame({"file": ["0.bmp", "1.bmp"], "label": ["normal", "HSIL"], "x": x, "y": 30})
    if reading == "ambiguous":
        with pytest.raises(CervixError, match="For fields, add --cell-size 40"):
            read(tmp_path, table)
    found = read(tmp_path, table, cell_size=40 if reading == "ambiguous" else None)
    assert set(found.cells.manifest["width"]) == {60 if reading == "crops" else 40}
    assert found.cells.dataset.centred == (reading != "crops")


@given(st.integers(-9, 9), st.integers(-9, 9))
def test_the_nucleus_is_found_within_a_box(across, down):
    pixels = field(0, [(60, 50, "LSIL")])
    box = Mark.around(square(60 + across, 50 + down, 18)["coordinates"][0])
    nucleus = locate(pixels, box, PIXEL)
    assert np.hypot(nucleus.x - 60, nucleus.y - 50) <= 2.5


def test_a_neighbour_outside_the_outline_is_not_taken_for_the_nucleus():
    pixels = field(0, [(45, 40, "normal"), (75, 65, "HSIL")])
    nucleus = locate(pixels, Mark.around([(30, 25), (95, 25), (30, 80)]), PIXEL)
    assert np.hypot(nucleus.x - 45, nucleus.y - 40) <= 3


@given(st.floats(-1, 160), st.floats(-1, 110))
def test_a_mark_anywhere_in_a_field_gives_a_whole_square_that_is_not_black(x, y):
    pixels = np.full((110, 160, 3), 180, np.uint8)
    assert np.array_equal(cut(pixels, locate(pixels, Mark(x, y), PIXEL), 40), pixels[:40, :40])


def test_geojson_as_qupath_exports_it(tmp_path):
    cell = feature(square(50, 50, 20), "LSIL", "cell", nucleusGeometry=square(45, 52, 4))
    region = feature(square(80, 50, 50))
    region["properties"]["childObjects"] = [cell]
    derived = feature({"type": "Point", "coordinates": [7.5, 8]})
    derived["properties"]["classification"] = {"names": ["HSIL", "Positive"]}
    points = feature({"type": "MultiPoint", "coordinates": [[1, 2], [3, 4]]}, "normal")
    line = feature({"type": "LineString", "coordinates": [[1, 2], [3, 4]]})
    features, path = [region, derived, points, line], tmp_path / "a.geojson"
    for content in (features, {"type": "FeatureCollection", "features": features}):
        path.write_text(json.dumps(content), "utf-8-sig")
        assert [(*cell.mark[:2], cell.label) for cell in read_geojson(path, [])] == [
            (45, 52, "LSIL"),
            (7.5, 8, "HSIL: Positive"),
            (1, 2, "normal"),
            (3, 4, "normal"),
        ]
    path.write_text(json.dumps(cell))
    assert len(read_geojson(path, [])) == 1
    for damaged in (
        "{",
        "3",
        '{"images": []}',
        json.dumps(feature({"type": "Point", "coordinates": ["a", 1]})),
    ):
        path.write_text(damaged)
        with pytest.raises(CervixError, match="is not GeoJSON"):
            read_geojson(path, [])


def test_crics_folder_is_read_centred_by_field_and_in_two_classes(tmp_path):
    marks = official_marks()
    chosen = marks.groupby("label").head(1).drop_duplicates("field").query("label != 'NILM'")[:1]
    chosen = pd.concat([chosen, marks.query("label == 'NILM'")[-1:]])
    rows = ["image_filename,bethesda_system,nucleus_x,nucleus_y"]
    for number, (_, name, label, x, y) in enumerate(chosen.itertuples()):
        picture = Image.fromarray(field(number, [(x, y, "HSIL") for x, y in PLACES]))
        picture.resize((1376, 1020)).save(tmp_path / f"{name}.jpg")
        rows.append(
            f"{name}.png,{label.replace('NILM', 'Negative for intraepithelial lesion')},{x + 1},{y + 1}"
        )
    table = tmp_path / "classifications.csv"
    table.write_text("\n".join(rows))
    public, own = collect(tmp_path), collect(tmp_path, table)
    assert public.names == ["normal", "abnormal"] and not public.skipped[".csv"]
    for found in (public, own):
        assert found.cells.dataset.centred and found.scale_source == "known"
        assert found.cells.manifest["group"].nunique() == 2
    assert set(public.cells.manifest["checksum"]) == set(own.cells.manifest["checksum"])
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        archive.write(table, table.name)
    listed = marked_rows(next(each_file(tmp_path / "table.zip")))
    assert [mark for _, mark in listed] == [Mark(x, y) for x, y in zip(chosen["x"], chosen["y"], strict=True)]


def test_merged_labels_keep_their_own_classes_too(tmp_path):
    found = read(tmp_path, fields(tmp_path), merge=["abnormal = lsil, HSIL"])
    assert found.names == ["normal", "abnormal"] and found.cells.merging(3, 2) == [0, 1, 1]
    assert found.usable["label"].value_counts().to_dict() == {"abnormal": 8, "normal": 4}


def test_labels_to_merge_may_hold_commas():
    labels = ["atypical, mild", "a", "b", "a,b"]
    assert list(merged_classes(["x=atypical,mild,a"], labels).values()) == ["x", "x", "b", "a,b"]
    assert list(merged_classes(['x="a,b"', "y=a", "Y=b"], labels).values()) == [labels[0], "y", "y", "x"]
    causes = {"x=a,b": "one label or 2", "x=c,a": "names c, which no cell has", "x": "as in", "=a": "as in"}
    for text, cause in causes.items():
        with pytest.raises(CervixError, match=cause):
            merged_classes([text], labels)
    with pytest.raises(CervixError, match="into both x and y"):
        merged_classes(["x=a", "y=a"], labels)


@pytest.fixture
def of_marks(tmp_path_factory, toy_training):
    """A model that was trained on marks, with merged labels."""
    folder = tmp_path_factory.getbasetemp() / "model of marks"
    if not (folder / "model").exists():
        marks = written(folder, fields(folder, 6))
        options = {"pixel_size": PIXEL, "folds": 2, "merge": ["abnormal=LSIL,HSIL"]}
        train(folder / "fields", folder / "model", marks, profile="barely", **options)
    return folder / "model"


def test_a_row_a_feature_and_a_ring_for_each_mark(of_marks, tmp_path, capsys):
    table = fields(tmp_path, 3)[:12]
    table.loc[12] = ["f1.png", 900, 5, ""]
    options = {"marks": written(tmp_path, table), "pixel_size": PIXEL, "geojson": tmp_path / "out"}
    rows = predict(of_marks, tmp_path / "fields", explain=tmp_path / "fields/maps", **options)
    assert rows.columns[:4].tolist() == ["file", "x", "y", "prediction"]
    assert rows.columns[-5:].tolist() == ["p_normal", "p_abnormal", "p_fine_normal", "p_HSIL", "p_LSIL"]
    assert rows[["x", "y"]].equals(table[["x", "y"]]) and "outside its image" in rows["reason"][12]
    assert np.allclose(rows["p_abnormal"][:12], (rows["p_LSIL"] + rows["p_HSIL"])[:12], atol=1e-4)
    assert "f2.png. For a field to be read, mark or detect" in capsys.readouterr().err

    first = json.loads((tmp_path / "out/f0.geojson").read_text())["features"][0]
    answer, colours = rows["prediction"][0], class_colours(["normal", "abnormal"])
    assert first["geometry"] == {"type": "Point", "coordinates": [30, 30]}
    assert first["properties"]["classification"] == {"name": answer, "color": list(colours[answer])}
    assert first["properties"]["measurements"]["p_HSIL"] == rows["p_HSIL"][0]
    picture = np.asarray(Image.open(tmp_path / "fields/maps/overlay-field-000001.jpg")).astype(int)
    assert (abs(picture[180:350, 180:350] - colours[answer]).max(axis=2) < 20).sum() > 500
    assert (tmp_path / "fields/maps/index.html").read_text("utf-8").count('src="overlay-field') == 2

    with pytest.raises(CervixError, match=r"f0\.geojson already exists"):
        predict(of_marks, tmp_path / "fields", **options)
    again = predict(of_marks, tmp_path / "fields", marks=tmp_path / "out", pixel_size=PIXEL)
    assert again["p_LSIL"].tolist() == rows["p_LSIL"][:12].tolist()
    assert len(predict(of_marks, tmp_path / "fields", pixel_size=PIXEL)) == 3


def test_a_users_geometry_is_kept_and_never_replaced(of_marks, tmp_path):
    marks = as_geojson(tmp_path / "qupath", fields(tmp_path))
    options = {"marks": marks, "pixel_size": PIXEL, "overwrite": True}
    with pytest.raises(CervixError, match="among your own marks"):
        predict(of_marks, tmp_path / "fields", geojson=marks, **options)
    predict(of_marks, tmp_path / "fields/f1.png", geojson=tmp_path / "out", **options)
    ours = json.loads((tmp_path / "out/f1.geojson").read_text())["features"]
    for before, after in zip(json.loads((marks / "f1.geojson").read_text()), ours, strict=True):
        assert before | {"properties": 0} == after | {"properties": 0}
        assert after["properties"]["objectType"] == "cell"
    with pytest.raises(CervixError, match="Add --pixel-size"):
        predict(of_marks, tmp_path / "fields", marks=marks)


def test_fields_of_one_name_keep_their_own_marks_and_files(of_marks, tmp_path, monkeypatch):
    fields(tmp_path, 1)
    for slide in "ab":
        shutil.copytree(tmp_path / "fields", tmp_path / "slides" / slide)
    table = pd.DataFrame({"file": ["/lab/a/f0.png", "/lab/b/f0.png"], "x": [30, 75], "y": 30})
    options = {"marks": written(tmp_path, table), "pixel_size": PIXEL}
    monkeypatch.chdir(tmp_path / "slides")
    assert predict(of_marks, ["a", "b"], geojson=tmp_path / "out", **options)["x"].tolist() == [30, 75]
    assert sorted(path.parent.name for path in (tmp_path / "out").rglob("*.geojson")) == ["a", "b"]
    assert predict(of_marks, tmp_path / "slides/b", **options)["x"].tolist() == [75]


def test_each_field_is_decoded_once_and_let_go(of_marks, tmp_path, monkeypatch):
    marks, decode = written(tmp_path, fields(tmp_path, 12)), reading.decode
    decoded, most_held = [], []

    def counting(*arguments):
        image = decode(*arguments)
        decoded.append(weakref.ref(image.pixels))
        most_held.append(sum(pixels() is not None for pixels in decoded))
        return image

    monkeypatch.setattr(reading, "decode", counting)
    monkeypatch.setattr(marked_fields, "decode", counting)
    monkeypatch.setattr(reading, "MAX_TOTAL_PIXELS", 72 * 40 * 40)
    collect(tmp_path / "fields", marks, pixel_size=PIXEL)
    predict(of_marks, tmp_path / "fields", marks=marks, pixel_size=PIXEL)
    assert len(decoded) == 2 * 12 and max(most_held) <= 4


def test_models_of_crops_and_of_marks_read_both(of_marks, toy_training, tmp_path):
    for number in range(8):
        label, side = ["normal", "HSIL"][number % 2], 30 + 2 * number
        save(tmp_path / f"crops/{label}/{number}.png", field(number, [(15, 17, label)], (side, side)))
    model = tmp_path / "model"
    train(tmp_path / "crops", model, recipe="paper_a", profile="barely", folds=2)
    crowd = [(x, y, "normal") for x in range(5, 400, 9) for y in range(5, 400, 90)]
    save(tmp_path / "crowd.png", field(0, crowd, (400, 400)))
    marks = written(tmp_path, pd.DataFrame({"x": [185], "y": [185]}))
    assert predict(model, tmp_path / "crowd.png", marks=marks)["prediction"].notna().all()
    save(tmp_path / "small.png", field(0, [(8, 8, "normal")], (16, 16)))
    rows = predict(of_marks, [tmp_path / "small.png", tmp_path / "crowd.png"], pixel_size=PIXEL)
    assert rows["prediction"].notna().tolist() == [True, False]
    assert "smaller" not in rows["reason"][0] and "--marks" in rows["reason"][1]
