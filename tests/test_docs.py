"""The worked answers run, the docs' links lead somewhere, and the manual agrees with the commands."""

import ast
import re
import runpy

import pytest
import typer

from cervix_utils.cli import app
from cervix_utils.deploy.members import RECIPES
from cervix_utils.engine.executors import LocalWorkers
from cervix_utils.engine.scheduler import Engine
from cervix_utils.files import PROJECT
from cervix_utils.reporting import quotes, rule
from cervix_utils.runner.notebooks import notebooks

ANSWERS = (PROJECT / "docs/answers.md").read_text("utf-8")
each_notebook = pytest.mark.parametrize("source", notebooks(), ids=lambda path: path.stem)


def answers_to(source):
    """Each answer's number, text and code."""
    return re.findall(rf"^\*\*{int(source.stem[:2])}\.(\d)\*\*(.*?)```python\n(.*?)```", ANSWERS, re.M | re.S)


@each_notebook
def test_every_exercise_has_an_answer_that_ends_by_checking_its_own_result(source):
    exercises = re.findall(r"^# (\d)\. ", source.read_text("utf-8").split("## Exercises")[1], re.MULTILINE)
    assert [number for number, _, _ in answers_to(source)] == exercises
    for _, _, code in answers_to(source):
        *work, check = ast.parse(code).body
        assert isinstance(check, ast.Assert), code
        computed = set().union(*(names_in(statement, ast.Store) for statement in work))
        assert computed & names_in(check.test, ast.Load), code
        assert "cervix_utils." not in code, "an answer uses the flat API"


def names_in(tree, use):
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


@each_notebook
def test_every_answer_holds_and_trains_only_if_it_says_so(source, smoke, workers, monkeypatch, capsys):
    for name, value in {"PROFILE": "smoke", "STORE": smoke / "store", "OUT": smoke / "out"}.items():
        monkeypatch.setenv(f"CERVIX_{name}", str(value))
    monkeypatch.setattr("cervix_utils.study.Engine", lambda store, *_: sharing(workers, store))
    monkeypatch.setattr("cervix_utils.study.Study.finish", lambda _: None)
    monkeypatch.setattr(rule, "MARGIN", rule.MARGIN)
    names = runpy.run_path(str(source))
    engine = names["study"].engine
    for number, text, code in answers_to(source):
        capsys.readouterr()
        computed = engine.computed
        exec(compile(code, f"answer {number}", "exec"), names.copy())
        printed = capsys.readouterr().out
        assert re.search(r"\d", printed), code
        assert not re.search(r"\b(nan|inf|empty)\b", printed, re.IGNORECASE), printed
        assert "*Trains.*" in text or engine.computed == computed, code


def sharing(workers, store):
    """An engine on the tests' running workers."""
    engine = Engine(store)
    workers._executor = workers._executor or LocalWorkers(2)
    engine._executor, engine.close = workers._executor, lambda: None
    return engine


@pytest.mark.parametrize("page", quotes.pages(), ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


COMMANDS = typer.main.get_command(app).commands
REFERENCE = {
    "run": "running",
    "cache": "running",
    "store": "store",
    "data": "folders",
    "train": "models",
    "predict": "predict",
    "evaluate": "evaluate",
    "export": "export",
    "folds": "compare",
    "compare": "compare",
}


def options_of(command):
    return {name for option in COMMANDS[command].params for name in option.opts if name.startswith("--")}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_page_names_all_its_options(command):
    page = (PROJECT / f"docs/{REFERENCE[command]}.md").read_text("utf-8")
    assert f"cervix {command}" in page
    assert options_of(command) <= set(re.findall(r"--[a-z-]+", page))


def test_the_documented_commands_use_only_options_that_exist():
    text = "\n".join(page.read_text("utf-8") for page in quotes.pages())
    calls = re.findall(r"(?:^|`)cervix ([a-z]+)([^`#\n]*)", text.replace("./run_all.sh", "cervix run"), re.M)
    assert len(calls) > 30
    for command, words in calls:
        assert set(re.findall(r"--[a-z-]+", words)) <= options_of(command) | {"--help"}, (command, words)


def test_the_manual_names_the_default_recipe():
    page = (PROJECT / "docs/models.md").read_text("utf-8")
    assert re.search(r"^\| `--recipe .*The default is `(\w+)`", page, re.MULTILINE)[1] == RECIPES[0]
