"""Every notebook under `smoke`, and the command around them."""

import ast
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import timm
import torch
from conftest import PAPERS_ITEMS, TOY, cervix

from cervix_utils.data.splits import Split
from cervix_utils.engine.store import Store
from cervix_utils.files import PROJECT, read_json
from cervix_utils.reporting import papers
from cervix_utils.reporting.records import read_records
from cervix_utils.runner import publish
from cervix_utils.runner.notebooks import notebooks
from cervix_utils.training.models import build


def test_smoke_makes_every_item_of_both_papers_and_marks_it_synthetic(smoke):
    out = smoke / "out"
    assert sorted(path.name for path in smoke.iterdir()) == ["out", "store"]
    assert [pattern for pattern in PAPERS_ITEMS if not list(out.glob(pattern))] == []
    assert len(list(out.glob("notebooks/*.ipynb"))) == len(notebooks())
    assert len(pd.read_csv(out / "tables/a_table3_grid.csv")) == 27
    assert set(pd.read_csv(out / "tables/scorecard.csv")["verdict"]) == {papers.NOT_TESTED}
    headline = pd.read_csv(out / "tables/headline.csv")
    assert set(headline["split"]) == {"cell", "field", "batch", "parent", "holdout", "transfer"}
    assert headline["profile"].str.contains("synthetic").all()
    page = (out / "report.html").read_text("utf-8")
    assert "synthetic cells" in page and page.count('<tr id="claim-') == len(papers.claims())
    assert len(list(out.glob("pages/*.html"))) == len(notebooks())


def test_a_script_needs_no_jupyter_and_a_second_run_trains_nothing(smoke, tmp_path):
    block = "sys.modules.update(dict.fromkeys(['IPython', 'papermill', 'nbformat', 'jupytext']))"
    code = f"import runpy, sys; {block}; runpy.run_path(sys.argv[1])"
    code += "; assert 'torch' not in sys.modules"
    settings = {"CERVIX_PROFILE": "smoke", "CERVIX_STORE": str(smoke / "store"), "CERVIX_OUT": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code, *notebooks("4")], env=os.environ | settings, check=True)
    assert read_records(tmp_path)["04_grid_search"]["computed"] == 0
    name = "tables/a_table3_grid.csv"
    assert (tmp_path / name).read_bytes() == (smoke / "out" / name).read_bytes()


def test_publishing_copies_what_is_needed_and_keeps_a_larger_study(smoke, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("cervix_utils.files.PROJECT", tmp_path)
    monkeypatch.setenv("CERVIX_STORE", str(smoke / "store"))
    sources, index = [PROJECT / "notebooks/07_gradcam.py"], tmp_path / "results/index.json"
    publish.publish_results(sources, smoke / "out")
    assert Store(tmp_path / "results").names() == read_json(index)["07_gradcam"]["entries"]
    assert not (tmp_path / "results/local").exists()
    index.write_text(larger := index.read_text().replace('"rank": 0', '"rank": 2'))
    publish.publish_results(sources, smoke / "out")
    assert index.read_text() == larger and "kept the published" in capsys.readouterr().out


def test_the_plain_loop_of_notebook_02_learns(cells, monkeypatch):
    tree, names = ast.parse(notebooks("02")[0].read_text("utf-8")), {}
    tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    exec(compile(tree, "02", "exec"), names)
    monkeypatch.setattr(
        timm, "create_model", lambda name, **options: build(name, 2, options["img_size"], None)
    )
    torch.manual_seed(0)
    train, test, _ = Split("cell", 3).parts(cells)
    assert names["plain_loop"](cells, replace(TOY, epochs=25, decay=0.97), train, test) > 75


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--profile", "fast"], "no profile 'fast'"),
        (["--only", "4,99"], "no notebook '99'"),
        (["--data", "absent"], "does not exist"),
        (["--data", "."], "Herlev is not in"),
        (["--profile", "smoke", "--publish"], "never published"),
        (["--from-results", "--profile", "cpu"], "takes no --profile"),
    ],
)
def test_a_bad_command_names_the_cause(arguments, cause, tmp_path):
    ran = cervix("run", *arguments, cwd=tmp_path, CERVIX_OUT=tmp_path / "out")
    assert ran.returncode == 1 and cause in ran.stderr and "Traceback" not in ran.stderr
    assert not (tmp_path / "out").exists()


def test_the_wrapper_works_from_any_folder_in_a_path_with_spaces(tmp_path):
    project, venv = tmp_path / "my project", tmp_path / "my project/.venv/bin"
    venv.mkdir(parents=True)
    for name in ("run_all.sh", "setup_env.sh", "pyproject.toml"):
        shutil.copy(PROJECT / name, project)
    (venv / "python").write_text('#!/bin/sh\nprintf "%s|" "$@"; echo\n')
    (venv / "python").chmod(0o755)
    command = ["my project/run_all.sh", "--data", "my cells"]
    first, second = (subprocess.run(command, cwd=tmp_path, text=True, capture_output=True) for _ in range(2))
    assert "-m|pip|install|" in first.stderr and not second.stderr
    assert first.stdout == second.stdout == "-m|cervix_utils|run|--data|my cells|\n"

    (tmp_path / "my pins").write_text("timm==1.0.15")
    for option in (["--constraints", "my pins"], ["--constraints=absent"]):
        ran = subprocess.run(command + option, cwd=tmp_path, text=True, capture_output=True)
        assert ("|--constraint|my pins|" if "my pins" in option else "absent is not a file") in ran.stderr


def test_constraints_that_the_environment_breaks_are_refused(tmp_path):
    (tmp_path / "pins").write_text(f"# a comment\nnumpy==0.1\ntimm=={timm.__version__}\nabsent==1\n")
    ran = cervix("run", "--from-results", "--constraints", tmp_path / "pins")
    assert ran.returncode == 1 and re.search(r"has numpy [\d.]+, not 0.1\. ", ran.stderr)
