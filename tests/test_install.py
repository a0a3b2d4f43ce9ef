"""The package outside its checkout, installed by the notebooks' first cell as on Colab."""

import os
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from importlib.metadata import version
from pathlib import Path

import jupytext
import pytest

from cervix_utils import colab
from cervix_utils.errors import CervixError
from cervix_utils.files import PROJECT
from cervix_utils.runner.notebooks import notebooks

FIRST_CELLS = [next(c.source for c in jupytext.read(p).cells if c.cell_type == "code") for p in notebooks()]
COLAB = """
import sys, types
drive = types.SimpleNamespace(mount=lambda where: print("mounted", where))
sys.modules["google.colab"] = types.SimpleNamespace(drive=drive)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source") / "my project"
    bulk = shutil.ignore_patterns("__pycache__", "*.ipynb", "entries")  # slow to pack
    for name in ("cervix_utils", "notebooks", "results"):
        shutil.copytree(PROJECT / name, copy / name, ignore=bulk)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(PROJECT / name, copy)
    return copy


@pytest.fixture
def python(tmp_path):
    """A new environment that, like Colab's, already has torch and the rest. pip stays offline."""
    venv.create(tmp_path / "env")
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "preinstalled.pth").write_text("\n".join(site.getsitepackages()))
    settings = os.environ | {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # pip reads this 0 as "on"
    settings.pop("PYTHONPATH", None)

    def run(*arguments):
        command = [tmp_path / "env/bin/python", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)

    run.packages = packages
    return run


def first_cell(source, on_drive=False):
    cell = FIRST_CELLS[0].replace('SOURCE = ""', f"SOURCE = {str(source)!r}")
    return COLAB + cell.replace("KEEP_ON_DRIVE = False", f"KEEP_ON_DRIVE = {on_drive}")


def test_every_notebook_starts_with_the_same_cell_which_does_nothing_outside_colab():
    assert len(set(FIRST_CELLS)) == 1
    assert subprocess.run([sys.executable, "-c", FIRST_CELLS[0]]).returncode == 0


@pytest.mark.parametrize("source", ["", "numpy", "drive/MyDrive/absent"])
def test_a_source_without_the_project_is_refused_and_never_taken_for_a_packages_name(python, source):
    ran = python("-c", first_cell(source))
    assert ran.returncode == 1 and "ValueError: Set SOURCE" in ran.stderr
    assert ("mounted" in ran.stdout) == ("drive/" in source)


def test_the_libraries_are_installed_with_colabs_own_pinned_and_a_conflict_is_named(monkeypatch):
    commands = []

    def failing_pip(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 1, stderr="a conflict")

    monkeypatch.setattr(colab.subprocess, "run", failing_pip)
    with pytest.raises(CervixError, match=r"beside torch==.*\na conflict"):
        colab.set_up()
    (command,) = commands
    assert {f"{name}=={version(name)}" for name in ("torch", "torchvision", "numpy")} < set(command)
    names = {re.split("[>=]", word)[0] for word in command}
    assert "timm" in names and "jupyterlab" not in names


@pytest.mark.parametrize("kind", ["git", "zip", "zip from a Mac", "folder"])
def test_the_first_cell_installs_the_project_and_nothing_else(project, python, tmp_path, kind):
    source = project
    if kind.startswith("zip"):
        source = Path(shutil.make_archive(tmp_path / "upload (1)", "zip", project.parent)).name
    if kind == "zip from a Mac":
        with zipfile.ZipFile(tmp_path / source, "a") as archive:
            archive.writestr(f"__MACOSX/{project.name}/._pyproject.toml", "")
    if kind == "git":
        repository = shutil.copytree(project, tmp_path / "repository")
        shutil.copytree(PROJECT / "results/entries", repository / "results/entries")
        for words in ("init", "add .", "-c user.name=t -c user.email=t@example.org commit -m t"):
            subprocess.run(["git", *words.split()], cwd=repository, check=True, capture_output=True)
        source = repository.as_uri()
    after = "\nfrom cervix_utils import files; print(files.store_folder(), files.results_folder())"
    ran = python("-c", first_cell(source, on_drive=kind == "zip") + after)
    assert ran.returncode == 0, ran.stderr
    assert str(python.packages / "cervix_utils/bundled/results") in ran.stdout
    assert ("mounted" in ran.stdout) == ("/MyDrive/" in ran.stdout) == (kind == "zip")
    assert [path.name.split("-")[0] for path in python.packages.glob("*.dist-info")] == ["cervix_utils"]
    if kind == "git":
        ran = python("-m", "cervix_utils", "run", "--from-results", "--only", "03")
        assert (tmp_path / "outputs/published/tables/a_table2_class_weights.csv").exists(), ran.stderr
        assert "needs a checkout" in python("-m", "cervix_utils", "run", "--publish").stderr
