"""The runner, on a project of tiny notebooks."""

import io
import os
import sys
import time

import jupytext
import pandas as pd
import pytest
from PIL import Image

from cervix_utils import files
from cervix_utils.engine.entries import Entry
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError
from cervix_utils.reporting.records import read_records, record_path
from cervix_utils.reporting.report import write_report
from cervix_utils.runner import command, progress, publish
from cervix_utils.runner.execute import execute
from cervix_utils.runner.notebooks import notebooks, publish_findings, records_of_others, unsynced_edits

NOTEBOOK = """# %% tags=["parameters"]
profile = "published"  # or try profile = "quick"

# %%
from cervix_utils import files

print("± 1.96 s/√n")
finding = 95
record = {"profile": {"name": "paper"}, "entries": [], "computed": 0, "findings": {"claim": finding}}
files.write_json(files.out_folder(profile) / ".records/NAME.json", record)
"""
EXERCISE = 'raise SystemExit("The published results do not hold √ that run.")'


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PROJECT", tmp_path)
    monkeypatch.setenv("CERVIX_OUT", str(tmp_path / "out"))
    index = {"03_weights": {"profile": {"name": "paper"}, "entries": []}}
    files.write_json(tmp_path / "results/index.json", index)
    (tmp_path / "notebooks").mkdir()
    return write(tmp_path / "notebooks/03_weights.py")


@pytest.fixture
def published(source, tmp_path):
    findings()
    publish_findings([source], tmp_path / "out")
    return source


def write(path, old="", new=""):
    path.write_text(NOTEBOOK.replace("NAME", path.stem).replace(old, new), "utf-8")
    return path


def findings():
    records = records_of_others("11_scorecard", "published", {})
    return {name: record["findings"]["claim"] for name, record in records.items()}


def test_notebooks_are_not_piped_in_the_locales_encoding(source, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # as a pipe has it on Windows
    assert findings() == {"03_weights": 95}


def test_an_unedited_notebook_is_run_once_and_needs_no_note(published, capsys):
    capsys.readouterr()
    assert findings() == {"03_weights": 95}
    assert capsys.readouterr() == ("", "")


def test_a_saved_exercise_does_not_stop_the_scorecard(published, capsys):
    write(published, "finding = 95", EXERCISE)
    assert findings() == {"03_weights": 95}
    said = capsys.readouterr().err
    assert "do not hold √ that run" in said and "published findings are used" in said


def test_an_edit_that_runs_is_used_and_named(published, capsys):
    write(published, "finding = 95", "finding = 90")
    assert findings() == {"03_weights": 90}
    assert "used as edited" in capsys.readouterr().err


def test_a_notebook_that_no_longer_leaves_a_record_does_not_pass_for_run(published, capsys):
    write(published, "files.write_json", "print")
    assert findings() == {"03_weights": 95}
    assert "study.finish()" in capsys.readouterr().err


def test_a_students_own_notebook_that_fails_is_left_out(published, capsys):
    write(published.with_name("14_mine.py"), "finding = 95", EXERCISE)
    assert findings() == {"03_weights": 95}
    assert "It is left out" in capsys.readouterr().err


def test_a_failure_of_an_unedited_notebook_is_not_papered_over(published, tmp_path, monkeypatch):
    (tmp_path / "blocked").touch()
    monkeypatch.setenv("CERVIX_OUT", str(tmp_path / "blocked"))
    with pytest.raises(CervixError, match="03_weights stopped"):
        findings()


def test_a_comment_may_hold_an_equals_sign_and_a_bad_edit_stops_no_other_notebook(source, tmp_path):
    write(source, 'tags=["parameters"]', "")
    scorecard = write(source.with_name("11_scorecard.py"))
    with pytest.raises(CervixError, match=r"03_weights\.py has no cell tagged"):
        execute([source, scorecard], "published", tmp_path / "out")
    assert list(read_records(tmp_path / "out")) == ["11_scorecard"]


def test_a_newer_ipynb_counts_only_if_its_cells_differ(source):
    notebook, paired = jupytext.read(source), source.with_suffix(".ipynb")
    os.utime(source, (1000, 1000))
    jupytext.write(notebook, paired)
    assert not unsynced_edits(source)
    notebook.cells[-1].source += "\nprint(finding)"
    jupytext.write(notebook, paired)
    with pytest.raises(CervixError, match="jupytext --sync"):
        command.run("published", None, may_fall_back=False, publish=False)
    paired.write_text("<<<<<<< a merge conflict")
    assert unsynced_edits(source)
    os.utime(paired, (500, 500))
    assert not unsynced_edits(source)


def test_a_pipe_is_not_redrawn_even_where_colour_is_forced(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(progress, "REDRAW_EVERY_S", 0.001)
    display = progress.Progress(tmp_path / "progress")
    with display.showing("03_weights"):
        time.sleep(0.1)
    assert capsys.readouterr().out == ""


def test_a_log_in_a_narrow_encoding_takes_any_sign(source, monkeypatch):
    log = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", log)
    monkeypatch.setattr(command, "execute", lambda *arguments: print("|██  |"))
    monkeypatch.setattr(command, "write_report", lambda out, notice: out / "√.html")
    command.run("published", None, may_fall_back=False, publish=False)
    log.flush()
    assert b"Done in" in log.buffer.getvalue()


def test_a_notebook_whose_run_was_trained_again_starts_again_by_itself(source, tmp_path):
    once = f"""from cervix_utils.engine.scheduler import Retrained
marker = files.Path({str(tmp_path / "stopped once")!r})
if not marker.exists():
    marker.touch()
    raise Retrained("Run everything again.")
finding = 96"""
    execute([write(source, "finding = 95", once)], "published", tmp_path / "out")
    assert read_records(tmp_path / "out")["03_weights"]["findings"] == {"claim": 96}


def test_a_notebook_shows_our_errors_without_a_traceback(source, tmp_path):
    failing = 'from cervix_utils.errors import Unavailable; raise Unavailable("No cells.\\nPut them here.")'
    with pytest.raises(CervixError, match="Put them here"):
        execute([write(source, "finding = 95", failing)], "published", tmp_path / "out")
    cells = jupytext.read(tmp_path / "out/notebooks/03_weights.ipynb").cells
    (error,) = [output for cell in cells for output in cell.get("outputs", []) if "traceback" in output]
    assert error.traceback == ["No cells.", "Put them here."]


def test_the_template_runs_only_when_asked_for_and_is_never_published(source):
    template = write(source.with_name("13_your_turn.py"))
    assert notebooks() == [source] and notebooks("13") == [template]
    assert findings() == {"03_weights": 95}
    with pytest.raises(CervixError, match="13_your_turn is for your own cells"):
        command.run("cpu", "13", may_fall_back=False, publish=True)


def test_the_template_alone_leads_to_its_own_page(source, monkeypatch, capsys):
    write(source.with_name("13_your_turn.py"))
    monkeypatch.setattr(command, "execute", lambda *_: None)
    command.run("smoke", "13", may_fall_back=False, publish=False)
    assert capsys.readouterr().out.strip().endswith("13_your_turn.html")


def test_a_rebuild_names_and_leaves_out_a_notebook_with_no_published_results(source, monkeypatch, capsys):
    write(source.with_name("14_mine.py"))
    executed = []
    monkeypatch.setattr(command, "execute", lambda sources, *_: executed.extend(sources))
    command.run("published", None, may_fall_back=False, publish=False)
    assert executed == [source] and "14_mine has no published results" in capsys.readouterr().out


@pytest.mark.parametrize("only", [None, "13"])
def test_a_folder_of_other_cells_points_to_notebook_13_and_gets_no_download(source, monkeypatch, only):
    write(source.with_name("13_your_turn.py"))
    folder = source.parents[1] / "my cells"
    (folder / "normal").mkdir(parents=True)
    Image.new("RGB", (40, 40), "pink").save(folder / "normal/cell.png")
    monkeypatch.setenv("CERVIX_DATA", str(folder))
    with pytest.raises(CervixError, match="use notebook 13"):
        command.run("quick", only, may_fall_back=False, publish=False)
    assert [path.name for path in folder.iterdir()] == ["normal"]


def test_publishing_keeps_the_unused_entries_that_are_listed(source, tmp_path, monkeypatch):
    monkeypatch.setenv("CERVIX_STORE", str(tmp_path / "store"))
    store = Store(tmp_path / "store")
    old, dropped, early = (Entry("cells", {"n": n}, 0, pd.DataFrame({"x": [n]}), {}, {}) for n in range(3))
    for entry in (old, dropped, early):
        store.write(entry)

    def published_after_using(*entries):
        record = {"profile": {"name": "paper", "rank": 2}, "datasets": {}}
        record["entries"] = [entry.name for entry in entries]
        files.write_json(record_path(tmp_path, source.stem), record)
        publish.publish_results([source], tmp_path)
        return set(Store(tmp_path / "results").names())

    (tmp_path / "results/index.json").unlink()
    assert published_after_using(old, dropped) == {old.name, dropped.name}
    files.write_json(tmp_path / "results/kept.json", [old.name, early.name])
    assert published_after_using() == {old.name, early.name}
    files.write_json(tmp_path / "results/kept.json", ["run-mistyped"])
    with pytest.raises(CervixError, match="lists run-mistyped"):
        published_after_using()


def test_a_link_in_a_caption_can_be_clicked(tmp_path):
    item = {"caption": "Cells. See <https://example.org/1.v2>. Not <b>.", "stamp": "", "html": ""}
    record = {"profile": {"name": "quick", "synthetic": False}, "items": {"cells": item}}
    files.write_json(record_path(tmp_path, "01_data"), record)
    write_report(tmp_path)
    page = (tmp_path / "pages/01_data.html").read_text("utf-8")
    assert '<a href="https://example.org/1.v2"' in page and "Not &lt;b&gt;.</p>" in page


def test_notebooks_that_ran_as_scripts_get_pages_with_the_scorecard_after_the_studies(tmp_path):
    for name in ("11_scorecard", "12_other_laboratories", "13_your_turn"):
        item = {"caption": f"A Table 1: of {name} <b>.", "stamp": "", "html": ""}
        record = {"profile": {"name": "quick", "synthetic": False}, "items": {f"of_{name}": item}}
        files.write_json(record_path(tmp_path, name), record)
    entry = write_report(tmp_path).read_text("utf-8")
    assert entry.index("12 · Other") < entry.index("11 · Scorecard") < entry.index("13 · Your turn")
    assert "has not run" in entry and "of_12_other" in entry and "of_13_your_turn" not in entry
    page = (tmp_path / "pages/13_your_turn.html").read_text("utf-8")
    assert 'id="of_13_your_turn"' in page and "--only 13" in page and "turn &lt;b&gt;" in page
