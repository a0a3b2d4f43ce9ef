"""Every notebook under `smoke`, the published results, and the command around them."""

import ast
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import jupytext
import nbformat
import pandas as pd
import pytest
import timm
import torch
from conftest import TOY, cervix

from cervix_utils.data.splits import Split
from cervix_utils.files import PROJECT, read_json
from cervix_utils.reporting import papers, publish
from cervix_utils.reporting.execute import notebooks
from cervix_utils.reporting.records import read_records
from cervix_utils.training.models import build
from cervix_utils.training.store import Store

PAPERS_ITEMS = [f"tables/a_table{n}_*.csv" for n in range(1, 8)] + [
    f"tables/b_table{n}_*.tex" for n in range(1, 11)
]
PAPERS_ITEMS += [f"figures/a_figure{n}_*.png" for n in range(2, 7)] + [
    f"figures/b_figure{n}_*.pdf" for n in range(1, 9)
]


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke run")
    ran = cervix("run", "--profile", "smoke", "--out", "out", cwd=folder, CERVIX_STORE="store")
    assert ran.returncode == 0, ran.stderr
    return folder


def test_smoke_makes_every_item_of_both_papers_and_marks_it_synthetic(smoke):
    out = smoke / "out"
    assert sorted(path.name for path in smoke.iterdir()) == ["out", "store"]
    assert [pattern for pattern in PAPERS_ITEMS if not list(out.glob(pattern))] == []
    assert len(list(out.glob("notebooks/*.ipynb"))) == len(notebooks())
    assert len(pd.read_csv(out / "tables/a_table3_grid.csv")) == 27
    assert set(pd.read_csv(out / "tables/scorecard.csv")["verdict"]) == {papers.NOT_TESTED}
    headline = pd.read_csv(out / "tables/headline.csv")
    assert set(headline["split"]) == {"cell", "field", "batch", "parent", "transfer"}
    assert headline["profile"].str.contains("synthetic").all()
    page = (out / "report.html").read_text("utf-8")
    assert "synthetic cells" in page and re.search(r'<article id="(\w+)', page)[1] == "scorecard"
    assert not re.search(r'(src|href)="(?!data:|#)', page)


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


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    """The bare command, when the download fails."""
    out = tmp_path_factory.mktemp("rebuilt")
    ran = cervix("run", CERVIX_OUT=out)
    assert ran.returncode == 0, ran.stderr
    return out, ran.stdout


def test_without_data_the_bare_command_rebuilds_and_says_so(rebuilt):
    out, said = rebuilt
    assert said.count("Nothing was trained") == 2 and "--data" in said.splitlines()[-1]
    page = (out / "report.html").read_text("utf-8")
    assert page.index("Nothing was trained") < page.index("<h1>")
    assert [pattern for pattern in PAPERS_ITEMS if not list(out.glob(pattern))] == []
    findings = {claim for record in read_records(out).values() for claim in record["findings"]}
    assert findings <= {claim["id"] for claim in papers.claims()}


def test_the_committed_tables_follow_from_the_committed_results(rebuilt):
    committed = sorted((PROJECT / "figures/tables").glob("*.csv"))
    assert [path.name for path in committed] == sorted(path.name for path in rebuilt[0].glob("tables/*.csv"))
    for path in committed:
        pd.testing.assert_frame_equal(
            pd.read_csv(rebuilt[0] / "tables" / path.name), pd.read_csv(path), atol=0.02, obj=path.name
        )


@pytest.mark.parametrize("source", notebooks(), ids=lambda path: path.stem)
def test_each_notebook_matches_its_script(source):
    cells = nbformat.read(source.with_suffix(".ipynb"), 4).cells
    assert [cell.source for cell in cells] == [cell.source for cell in jupytext.read(source).cells]
    assert any(cell.get("outputs") for cell in cells)
    assert not re.search(
        r"/(home|root|tmp|work|Users)/\w", str([o.get("text") for c in cells for o in c.get("outputs", [])])
    )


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
