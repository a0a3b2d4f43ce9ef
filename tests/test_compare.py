"""`cervix folds` and `cervix compare`, on the published results."""

import subprocess
import sys
from dataclasses import asdict
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

from cervix_utils import files
from cervix_utils.data.cells import Cells
from cervix_utils.data.datasets.cric import CRIC, NEGATIVE, official_marks
from cervix_utils.data.splits import Split
from cervix_utils.deploy import published
from cervix_utils.deploy.comparing import comparison, fold_tables
from cervix_utils.deploy.comparing.comparison import compare
from cervix_utils.deploy.comparing.fold_tables import folds
from cervix_utils.deploy.comparing.submission import read_submission
from cervix_utils.engine.entries import Entry
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError
from cervix_utils.profiles import CPU
from cervix_utils.stats.statistics import accuracy
from cervix_utils.training.runs import every_fold

a_test = cache(published.published_test)


@pytest.fixture(autouse=True)
def each_test_is_read_once(monkeypatch):
    for module in (comparison, fold_tables):
        monkeypatch.setattr(module, "published_test", a_test)


def perfect(test):
    cells = folds(test)
    return cells[["file"]].assign(prediction=cells["label"])


def read(table, test="herlev-batch"):
    return read_submission(table, a_test(test))


@pytest.fixture
def method():
    """Predictions on Herlev that are right for about four cells in five."""
    cells = folds("herlev-batch")
    p_abnormal = 0.35 * (cells["label"] == "abnormal") + 0.65 * np.random.default_rng(0).random(len(cells))
    return cells.assign(prediction=np.where(p_abnormal > 0.5, "abnormal", "normal"), p_abnormal=p_abnormal)


@pytest.mark.parametrize("name", ["herlev-batch", "sipakmed-parent", "sipakmed-holdout"])
def test_the_methods_found_are_those_of_the_headline_table(name):
    test, headlines = a_test(name), pd.read_csv(files.PROJECT / "figures/tables/headline.csv")
    rows = headlines.query(
        "dataset == @test.cells.name and classes == @test.classes and split == @test.split.by"
    )
    assert set(rows["recipe"]) <= set(test.methods) and len(rows) > 1
    for recipe, versions in rows.groupby("recipe"):
        largest = versions.sort_values("profile").iloc[-1]
        outcomes = test.outcomes(recipe)
        assert accuracy(outcomes).value == approx(largest["accuracy"], abs=0.001)
        assert (outcomes["fold"] == test.fold_of_cell[outcomes["cell"]]).all()


def test_folds_keep_groups_whole_and_name_the_official_files(tmp_path):
    cells = folds("sipakmed-parent", tmp_path / "folds.csv")
    assert pd.read_csv(tmp_path / "folds.csv").to_dict() == cells.to_dict()
    assert (
        len(cells) == 4049 and cells["file"].is_unique and cells.groupby("group")["fold"].nunique().max() == 1
    )
    assert cells["file"][0] == "im_Superficial-Intermediate/CROPPED/001_01.bmp"

    folds("sipakmed-parent", tmp_path / "folds.csv")
    with pytest.raises(CervixError, match="--overwrite"):
        folds("herlev-batch", tmp_path / "folds.csv")
    with pytest.raises(CervixError, match=r"Choose from herlev-cell.*herlev7-cell.*sipakmed-parent"):
        folds("herlev-parent")


def test_the_commands_write_their_files_and_import_no_torch(method, tmp_path):
    method.to_csv(tmp_path / "new_&.csv", index=False)
    script = (
        "import sys; from cervix_utils.cli import app\n"
        "app(['folds', 'herlev-batch', '--csv', 'folds.csv'], standalone_mode=False)\n"
        "app(['compare', 'herlev-batch', 'new_&.csv', '--out', 'out'], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert ran.returncode == 0 and "Against paper A's recipe" in ran.stdout, ran.stderr

    scores = files.read_json(tmp_path / "out/scores.json")
    assert scores["accuracy"] == approx(100 * np.mean(method["prediction"] == method["label"]), abs=0.01)
    area = roc_auc_score(method["label"] == "abnormal", method["p_abnormal"])
    assert scores["auc_low"] < scores["auc"] == approx(100 * area, abs=0.01)
    assert r"new\_\&" in (tmp_path / "out/comparison.tex").read_text("utf-8")
    assert "new_&amp;" in (tmp_path / "out/report.html").read_text("utf-8")
    with pytest.raises(CervixError, match="already holds"):
        compare("herlev-batch", method, tmp_path / "out")


def test_a_published_method_ties_with_itself_and_holm_covers_every_test():
    test = a_test("herlev-batch")
    theirs = test.outcomes("paper_a").sort_values("cell", ignore_index=True)
    table = folds("herlev-batch").assign(prediction=np.array(test.names)[theirs["prediction"]])
    methods = compare("herlev-batch", table)["published"]
    assert methods["paper_a"]["accuracy_gain"] == 0 and methods["paper_a"]["balanced_accuracy_p"] == 1
    ours = methods["ours"]
    assert ours["accuracy_gain"] == approx(methods["paper_a"]["accuracy"] - ours["accuracy"], abs=0.02)

    scores = compare("herlev-batch", table.assign(prediction="normal"))
    tests = [
        (m[f"{of}_p"], m[f"{of}_p_holm"]) for m in scores["published"].values() for of in comparison.TESTED
    ]
    assert min(tests)[1] == approx(len(tests) * min(tests)[0]) and "clearly lower" in scores["verdict"]
    assert scores["auc"] is None


@pytest.mark.parametrize(
    "rename",
    [
        lambda file: "C:\\My cells\\" + file.upper().replace("/", "\\"),
        lambda file: "../train/" + file.replace("im_", "").replace("CROPPED/", "").removesuffix(".bmp"),
    ],
)
def test_files_are_matched_wherever_they_lie(rename):
    table = perfect("sipakmed-parent")[::-1]
    assert read(table.assign(file=table["file"].map(rename)), "sipakmed-parent").outcomes["correct"].all()


def test_names_that_repeat_between_classes_need_their_class():
    cells = folds("sipakmed-parent")
    bare = cells.assign(file=cells["file"].str.split("/").str[-1], prediction=cells["label"])
    assert read(bare, "sipakmed-parent").outcomes["correct"].all()
    with pytest.raises(CervixError, match="could be any of"):
        read(bare[["file", "prediction"]][:5], "sipakmed-parent")


def test_every_fault_of_a_table_is_named_at_once():
    table = perfect("herlev-batch")
    names = table["file"].tolist()
    table.loc[0, "file"] = "stranger.bmp"
    table.loc[1, "file"] = names[2]
    table.loc[3, "prediction"] = "1"
    table.loc[4, "prediction"] = None
    with pytest.raises(CervixError) as error:
        read(table)
    _, extra, missing, repeated, empty, unknown = str(error.value).splitlines()
    assert "stranger.bmp" in extra and f"(2): {names[0]}; {names[1]}" in missing
    assert f"{names[2]} (rows 2, 3)" in repeated and "row 5" in empty and "'1' (first in row 4)" in unknown


def test_every_form_of_a_probability_gives_the_same_scores(method):
    share, table = method["p_abnormal"], method[["file", "prediction"]]
    forms = [
        {"p_normal": 1 - share},
        {"Prob(Normal)": 1 - share, "Prob(Abnormal)": share.map("{:.6%}".format).str.replace(".", ",")},
        {"p_normal_columnar": 1 - share, "p_light_dysplastic": share / 2, "p_carcinoma_in_situ": share / 2},
        {"p_normal": 1 - share, "p_abnormal": share, "p_normal_columnar": 1 - share},
        {"probability": share},
        {"probability": 1 - share},
        {"probability": np.maximum(share, 1 - share)},
    ]
    for form in forms:
        assert read(table.assign(**form)).outcomes["p_1"].tolist() == approx(share.tolist(), abs=1e-6)
    for form, cause in [
        ({"p_abnormal": 100 * share}, "not between 0 and 1"),
        ({"p_light_dysplastic": share}, "not 1"),
        ({"score": share[::-1].to_numpy()}, "Call it p_abnormal"),
    ]:
        with pytest.raises(CervixError, match=cause):
            read(table.assign(**form))


def test_fine_classes_are_merged_and_a_cell_that_predict_refused_is_wrong():
    cells = folds("herlev-batch")
    table = cells[["file"]].assign(prediction=cells["original_class"].str.title(), decision="accept")
    table["p_abnormal"] = 1.0 * (cells["label"] == "abnormal")
    table.loc[0, ["prediction", "decision", "p_abnormal"]] = None, "refer", np.nan
    scores = compare("herlev-batch", table)
    assert scores["unanswered"] == [cells["file"][0]] and scores["cells"] == 917
    assert scores["accuracy"] == 99.89 and scores["auc"] < 100 and scores["confusion"] == [[241, 0], [0, 675]]


def test_other_folds_are_reported_and_other_numbers_for_ours_are_not(method):
    assert not read(method.assign(fold=method["fold"] + 1)).fold_warning
    method.loc[0, "fold"] = (method["fold"][0] + 1) % 5
    assert f"(1): {method['file'][0]}" in read(method).fold_warning


def test_a_single_split_takes_no_prediction_for_a_training_cell():
    cells = folds("herlev-holdout")
    scores = compare("herlev-holdout", cells.assign(prediction=cells["label"].where(cells["fold"] == 0)))
    assert scores["cells"] == 231 and scores["accuracy"] == 100 and "paper_b" in scores["published"]
    with pytest.raises(CervixError, match="is a training cell"):
        read(perfect("herlev-holdout"), "herlev-holdout")


def publish_cric(results):
    """Made-up logits for 60 official fields, under the keys of the runs that notebook 12 publishes."""
    marks = official_marks().reset_index()
    manifest = marks[marks["field"].isin(marks["field"].unique()[:60])][["name", "label"]]
    manifest = manifest.assign(checksum="", format="PNG", **CRIC.groups(manifest))
    cells, split = Cells("cric", manifest, has_pixels=False), Split("field", 5)
    runs = every_fold(cells, 2, split, CPU.paper_a_on(cells))
    (transfer,) = CPU.networks("transfer", cells).values()
    runs += every_fold(cells, 6, split, transfer)
    entries = [Entry("cells", {}, 0, manifest, {}, {})]
    for run in runs:
        logits = pd.DataFrame(np.eye(run.classes)[cells.labels(run.classes)]).add_prefix("logit_")
        table = logits.assign(cell=range(len(cells))).iloc[run.parts.test]
        entries.append(Entry("run", run.describe(), run.length, table, {}, {}))
    for entry in entries:
        Store(results).write(entry)
    record = {"profile": asdict(CPU), "datasets": {"cric": entries[0].name}, "entries": []}
    files.write_json(results / "index.json", {"12": record})


def test_a_test_appears_once_it_is_published_and_marks_name_its_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PROJECT", tmp_path)
    monkeypatch.setattr(fold_tables, "published_test", published.published_test)
    publish_cric(tmp_path / "results")
    listed = folds().set_index("test")["published"].to_dict()
    assert listed == {"cric-field": "paper_a, transfer", "cric6-field": "transfer"}

    cells, test = folds("cric-field"), published.published_test("cric-field")
    cells["prediction"] = cells["original_class"].replace("NILM", NEGATIVE)
    by_position = cells[["x", "y", "prediction"]].assign(file="fields/" + cells["image"])
    from_one = by_position.assign(x=cells["x"] + 1, y=cells["y"] + 1)
    for table in (cells[["file", "prediction"]], by_position, from_one):
        assert read_submission(table, test).outcomes["correct"].all()
    with pytest.raises(CervixError, match="has no cell at x"):
        read_submission(by_position.assign(x=cells["x"] + 3)[:1], test)
