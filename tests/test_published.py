"""All that is committed follows from results/."""

import re

import jupytext
import nbformat
import pandas as pd
import pytest
from conftest import PAPERS_ITEMS

from cervix_utils.engine.store import Store
from cervix_utils.files import PROJECT
from cervix_utils.reporting import papers, quotes
from cervix_utils.reporting.records import kept_entries, published_index, read_records
from cervix_utils.runner.notebooks import notebooks


def test_without_data_the_bare_command_rebuilds_and_says_so(rebuilt):
    out, said = rebuilt
    assert said.count("Nothing was trained") == 2 and "--data" in said.splitlines()[-1]
    page = (out / "report.html").read_text("utf-8")
    assert page.index("Nothing was trained") < page.index("<h1>")
    assert [pattern for pattern in PAPERS_ITEMS if not list(out.glob(pattern))] == []


def test_each_claim_is_measured_by_exactly_one_notebook(rebuilt):
    measured = [claim for record in read_records(rebuilt[0]).values() for claim in record["findings"]]
    measurable = [claim["id"] for claim in papers.claims() if claim["measure"] != "none"]
    assert sorted(measured) == sorted(measurable)


def test_the_scorecard_shows_the_figures_of_the_papers_tables(rebuilt):
    def table(name):
        return pd.read_csv(next(rebuilt[0].glob(f"tables/{name}.csv")), index_col=0)

    ours = table("scorecard").set_index("id")["ours"]
    for task in ("sipakmed2", "sipakmed3", "sipakmed5", "herlev2"):
        assert ours[f"b_{task}"] == table(f"b_table?_{task}").loc["ViT-PSO-SVM", "accuracy"]
    for task, test in {"herlev2": "Herlev, B's split", "sipakmed5": "SIPaKMeD, B's split"}.items():
        assert ours[f"b_{task}"] == table("better_results").loc[test, "paper B"]
    assert ours["a_longer"] == -table("a_table5_*").loc["B32_E10 vs B32_E15", "difference"]
    rows = {"a_flip": ("a_table1_*", "flip"), "a_case4": ("a_table2_*", "case 4")}
    for claim, (name, row) in rows.items():  # paper A's tables average the folds, which differ by a cell
        assert ours[claim] == pytest.approx(table(name).loc[row, "accuracy"], abs=0.01)


def test_the_committed_tables_follow_from_the_committed_results(rebuilt):
    committed = sorted((PROJECT / "figures/tables").glob("*.csv"))
    assert [path.name for path in committed] == sorted(path.name for path in rebuilt[0].glob("tables/*.csv"))
    for path in committed:
        pd.testing.assert_frame_equal(
            pd.read_csv(rebuilt[0] / "tables" / path.name), pd.read_csv(path), atol=0.02, obj=path.name
        )


def words_and_numbers(path):
    """Of the tables and sentences that a notebook shows."""
    outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])]
    shown = [output.data["text/plain"] for output in outputs if output.output_type == "display_data"]
    parts = re.split(r"(-?\d+\.\d+)", " ".join(" ".join(shown).split()))
    return parts[::2], [float(number) for number in parts[1::2]]


@pytest.mark.parametrize("source", notebooks(), ids=lambda path: path.stem)
def test_the_committed_outputs_follow_from_the_committed_results(rebuilt, source):
    words, numbers = words_and_numbers(rebuilt[0] / "notebooks" / f"{source.stem}.ipynb")
    assert len(numbers) > 5
    assert words_and_numbers(source.with_suffix(".ipynb")) == (words, pytest.approx(numbers, abs=0.02))


def test_the_quoted_figures_follow_from_the_committed_results(rebuilt):
    pages = [path.read_text("utf-8") for path in quotes.pages()]
    assert [quotes.refreshed(page, rebuilt[0] / "tables") for page in pages] == pages
    assert len(quotes.QUOTE.findall(pages[0])) == pages[0].count('.csv "') > 20


def test_every_published_run_is_real_and_says_what_made_it():
    store = Store(PROJECT / "results", read_only=True)
    pinned = [set(path.read_text().lower().split()) for path in (PROJECT / "constraints").iterdir()]
    assert sum(store.path(name).stat().st_size for name in store.names()) < 30e6
    index = published_index()
    assert all(record["profile"]["name"] in ("cpu", "paper") for record in index.values())
    assert {name for record in index.values() for name in record["entries"]} <= set(store.names())
    assert set(kept_entries()) <= set(store.names())
    for entry in map(store.read, store.names("run")):
        assert entry.description["data"] and entry.provenance["device"]
        assert re.match("[0-9a-f]{12}", entry.provenance["commit"])
        versions = entry.provenance["versions"].items()
        used = {
            f"{name}=={v.split('+')[0]}" for name, v in versions if name not in ("python", "cervix-utils")
        }
        assert any(used <= versions for versions in pinned), used


@pytest.mark.parametrize("source", notebooks(), ids=lambda path: path.stem)
def test_each_notebook_matches_its_script(source):
    cells = nbformat.read(source.with_suffix(".ipynb"), 4).cells
    assert [cell.source for cell in cells] == [cell.source for cell in jupytext.read(source).cells]
    assert any(cell.get("outputs") for cell in cells)
    assert not re.search(
        r"/(home|root|tmp|work|Users)/\w", str([o.get("text") for c in cells for o in c.get("outputs", [])])
    )
