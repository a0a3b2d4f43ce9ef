"""Verdicts and tables."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cervix_utils.errors import CervixError
from cervix_utils.files import PROJECT
from cervix_utils.reporting import papers, plots, prose, quotes, rule, tables
from cervix_utils.reporting.provenance import Provenance
from cervix_utils.reporting.summary import Summary
from cervix_utils.stats.statistics import Estimate

FULL = Provenance(["paper"], ["Herlev"], ["ViT-B/16"], [224], [10], [5], ["CPU"])
NEEDS = {"models": ["ViT-B/16"], "size": 224, "epochs": 10}
TOO_SMALL = {
    "needs 224 px": replace(FULL, sizes=[96, 224]),
    "needs 10 epochs": replace(FULL, epochs=[5, 10]),
    "needs ViT-B/16": replace(FULL, models=["ViT-B/16", "ViT-Tiny"]),
    "needs real cells": replace(FULL, synthetic=True),
}


@pytest.mark.parametrize(
    ("kind", "published", "ours", "expected"),
    [
        ("gain", 4, (3, 0.5, 5.5), rule.REPRODUCED),
        ("gain", 4, (7, 5, 9), rule.REPRODUCED),
        ("gain", 4.9, (0.2, 0.01, 0.4), rule.SMALLER),
        ("gain", 4, (1, -1, 3.5), rule.NOT_REPRODUCED),
        ("gain", 0.4, (-2, -3, -1), rule.NOT_REPRODUCED),
        ("gain", 4, (2, -1, 5), rule.INCONCLUSIVE),
        ("gain", np.nan, (2, 1, 3), rule.REPRODUCED),
        ("gain", np.nan, (0, -0.3, 0.3), rule.INCONCLUSIVE),
        ("gain", np.nan, (-2, -3, -1), rule.NOT_REPRODUCED),
        ("figure", 95, (94.2, 92, 96), rule.REPRODUCED),
        ("figure", 95, (98, 97, 99), rule.REPRODUCED),
        ("figure", 95, (94.2, 93.8, 94.6), rule.SMALLER),
        ("figure", 95, (93, 91, 95), rule.INCONCLUSIVE),
        ("figure", 95, (90, 88, 93), rule.NOT_REPRODUCED),
        ("tie", 0, (0, -0.5, 0.5), rule.REPRODUCED),
        ("tie", 0, (0, -2, 2), rule.INCONCLUSIVE),
        ("tie", 0, (3, 2, 4), rule.NOT_REPRODUCED),
        ("fact", 24, (24,), rule.REPRODUCED),
        ("fact", 24, (25,), rule.NOT_REPRODUCED),
    ],
)
def test_the_rule_and_that_a_smaller_study_settles_nothing(kind, published, ours, expected):
    claim = {"kind": kind, "published": published, "needs": NEEDS}
    assert papers.verdict(claim, Estimate(*ours), FULL)[0] == expected
    for note, smaller in TOO_SMALL.items():
        assert papers.verdict(claim, Estimate(*ours), smaller) == (rule.NOT_TESTED, note)


@given(st.lists(st.floats(-5, 5), min_size=3, max_size=3), st.floats(0.1, 5))
def test_no_result_fits_two_lines_of_the_rule(numbers, published):
    low, value, high = sorted(numbers)
    for lines in rule.RULE.values():
        assert sum(line.applies(Estimate(value, low, high), published, 1) for line in lines) <= 1


def test_the_docs_state_the_rule_as_the_code_does():
    protocol = (PROJECT / "docs/protocol.md").read_text("utf-8")
    assert " ".join(rule.in_words().split()) in " ".join(protocol.split())


def test_every_claim_has_what_its_kind_is_judged_by():
    for claim in papers.claims():
        if "untestable" in claim:
            continue
        assert claim["kind"] in rule.RULE
        assert "published" in claim or claim["kind"] in ("gain", "tie")
        if claim["kind"] != "fact":
            assert claim["needs"]["size"] == 224 and claim["needs"]["models"] and claim["needs"]["epochs"]


def test_the_scorecard_explains_and_counts_its_verdicts():
    found = Estimate(99.5, 99, 99.9)._asdict() | {"provenance": asdict(FULL)}
    card = papers.scorecard(dict.fromkeys(["b_herlev2", "b_herlev2_over_resnet", "a_focus"], found))
    notes = card.set_index("id")["note"]
    assert notes["b_herlev2"] == "larger than published" and notes["a_final"] == "not run"
    assert notes["b_herlev2_over_resnet"] == "needs ViT-B/16 and ResNet18"
    assert "another measure" in notes["a_focus"]
    counts = papers.count_verdicts(card)
    assert counts[rule.REPRODUCED].to_dict() == {"paper A": 0, "paper B": 1, "both papers": 1}
    assert counts.loc["both papers"].tolist() == [len(card), 1, 0, 0, 0, len(card) - 1]


def test_merged_provenance_lists_each_value_once():
    merged = Provenance.merge([FULL, replace(FULL, profiles=["cpu"], sizes=[96], epochs=[5])])
    assert merged.stamp() == (
        "From Herlev at 96 to 224 px, with 5 seeds. Run under the cpu and paper profiles on CPU."
    )
    assert merged.columns("max_epochs") == {"max_epochs": "10"}


def test_a_table_keeps_text_as_text_and_gives_its_provenance(tmp_path):
    table = pd.DataFrame({"name": ["<b>_5%&"], "x": [1.234], "x_low": [1.0], "x_high": [2.0], "y": [np.nan]})
    provenance = Provenance(["quick"], ["Herlev"], sizes=[32], seeds=[2], devices=["CPU"])
    html, _ = tables.save(tmp_path / "t", table, "A <caption>", provenance)
    assert "&lt;b&gt;_5%&amp;" in html and "<caption>" not in html and "1.23 [1.00," in html
    assert "From Herlev at 32 px, with 2 seeds. Run under the quick profile on CPU." in html
    assert r"$<$b$>$\_5\%\&" in (tmp_path / "t.tex").read_text()
    assert pd.read_csv(tmp_path / "t.csv").loc[0, ["name", "x", "size"]].tolist() == ["<b>_5%&", 1.234, 32]


def test_a_quoted_figure_follows_its_table(tmp_path):
    (tmp_path / "t.csv").write_text(
        "split,size,x,x_low,x_high,profile\ncell,96,1,0,2,a\ncell,224,-1.26,-3,0.5,b\n"
    )
    page = '[{}](../figures/tables/t.csv "x: cell; 224") at [{}](figures/tables/t.csv "profile: 224"), 7.0'
    assert quotes.refreshed(page.format("0.0 (0 to 9.99)", "z"), tmp_path) == page.format(
        "−1.3 (−3 to 0.50)", "b"
    )
    with pytest.raises(CervixError, match="fits 2 rows"):
        quotes.refreshed('[1](figures/tables/t.csv "x: cell")', tmp_path)


def record_of(rank, profile, *headlines):
    """A notebook's record, with a row on Herlev by cell for each pair of an image size and an accuracy."""
    rows = {}
    for size, value in headlines:
        row = {"dataset": "herlev", "classes": 2, "split": "cell", "recipe": "paper_a"}
        row |= Estimate(value, 0, 100).columns("accuracy") | Estimate(50, 0, 100).columns("balanced_accuracy")
        rows[size] = row | {"provenance": asdict(replace(FULL, sizes=[size]))}
    return {"profile": {"rank": rank, "name": profile}, "findings": {}, "headlines": rows}


def test_of_equal_tests_the_larger_profile_counts_and_then_the_earlier_notebook():
    summary = Summary(
        {
            "02_a": record_of(1, "cpu", (224, 91), (96, 80)),
            "03_b": record_of(2, "paper", (224, 92)),
            "04_c": record_of(2, "paper", (224, 93)),
        }
    )
    assert summary.headline_table()["accuracy"].tolist() == [80, 92]
    largest = summary.headline("herlev", 2, "cell", "paper_a")
    assert largest.accuracy == (92, 0, 100) and largest.provenance.sizes == [224]
    assert summary.headline("herlev", 2, "holdout", "paper_a") is None
    assert summary.profiles_in_words() == "`cpu` 02; `paper` 03, 04"


def test_a_comparison_puts_each_score_in_the_row_of_its_test():
    scores = {("one", "A"): Estimate(90, 85, 95), ("two", "A"): Estimate(70), ("two", "B"): Estimate(80)}
    figure = plots.compare(scores, "accuracy (%)", {"two": 99})
    drawn = {line.get_label(): line.get_xdata() for line in figure.axes[0].lines}
    np.testing.assert_equal(drawn, {"as published": [np.nan, 99], "A": [90, 70], "B": [np.nan, 80]})
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["one", "two"]


def test_the_claims_with_a_verdict_are_listed_with_our_measurement():
    found = Estimate(90, 88, 92)._asdict() | {"provenance": asdict(FULL)}
    card = papers.scorecard({"b_herlev2": found})
    heading, claim = papers.list_claims(card, rule.NOT_REPRODUCED).split("\n\n")
    assert heading == "**Not reproduced:**" and claim.endswith("Ours: 90, from 88.00 to 92.00 (accuracy, %).")
    assert papers.list_claims(card, rule.SMALLER).endswith("No claim.")


def test_a_table_shows_the_chosen_columns_and_saves_them_all(tmp_path):
    table = pd.DataFrame({"less_A": [1.0], "less_A_low": [0.5], "less_A_high": [2.0], "other": [7]})
    html, text = tables.save(tmp_path / "t", table, "Gains.", FULL, {"less_A": "gain"})
    assert "<th>gain</th>" in html and "other" not in html + text and "[0.50," in text
    assert list(pd.read_csv(tmp_path / "t.csv"))[:4] == list(table)
    with pytest.raises(CervixError, match="no column 'gain'"):
        tables.save(tmp_path / "t", table, "Gains.", FULL, {"gain": "gain"})


def test_a_stamp_names_each_device_once_and_plainly():
    devices = ["Intel(R) Xeon(R) Processor @ 2.60GHz CPU, float32", "NVIDIA A100-SXM4-40GB, float16"]
    devices += ["NVIDIA H100 80GB HBM3, bfloat16", "NVIDIA H100 80GB HBM3, float32"]
    stamp = replace(FULL, seeds=[1], devices=devices).stamp()
    assert "with 1 seed. " in stamp and stamp.endswith("on Intel Xeon CPU, NVIDIA A100-SXM4 and NVIDIA H100.")


def test_counts_are_whole_numbers_and_estimates_keep_their_decimals():
    table = pd.DataFrame({"x": [242, 26.391, 100, np.nan], "x_low": [np.nan, np.nan, 99, np.nan]})
    shown = tables.readable(table.assign(x_high=table["x_low"] + 1))
    assert shown["x"].tolist() == ["242", "26.39", "100.00 [99.00,\xa0100.00]", ""]


def test_a_table_marks_its_best_row_and_explains_its_blanks(tmp_path):
    table = pd.DataFrame({"x": [1.5, 2.5], "paper_x": [1.0, np.nan]}, pd.Index(["a", "b"], name="config"))
    html, _ = tables.save(tmp_path / "t", table, "Scores.", FULL, best="b")
    assert "<b>2.50</b>" in html and "<b>1.50" not in html and "A blank" in html
    assert "A blank" not in tables.save(tmp_path / "t", table.dropna(), "Scores.", FULL)[0]
    with pytest.raises(CervixError, match="no row 'c'"):
        tables.save(tmp_path / "t", table, "Scores.", FULL, best="c")


def test_every_verdict_of_the_rule_has_a_reason():
    verdicts = {(kind, line.verdict) for kind, lines in rule.RULE.items() for line in lines}
    verdicts |= {(kind, rule.INCONCLUSIVE) for kind in rule.RULE if kind != "fact"}
    assert set(rule.REASONS) == verdicts


def test_prose_has_its_maths_drawn_and_keeps_a_users_names_as_text():
    assert "<mfrac>" in prose.to_html(r"A half is $\frac{1}{2}$.")
    assert 'class="overline"' in prose.to_html(r"$$\overline{a + b}$$")
    assert "<code>x^</code>" in prose.to_html("A class named $x^$")
    assert "<script" not in prose.to_html(r"A class named <script> or $\text{<script>}$")


def test_transfers_to_one_set_are_told_apart_by_the_set_that_trained_them():
    record = record_of(2, "paper", (224, 90))
    for source, value in {"cric": 80, "sipakmed": 70}.items():
        transfer = {"split": "transfer", "trained_on": source, "accuracy": value}
        record["headlines"][source] = record["headlines"][224] | transfer
    summary = Summary({"12_a": record})
    assert summary.headline_table()["trained_on"].tolist() == ["", "cric", "sipakmed"]
    assert summary.headline("herlev", 2, "transfer", "paper_a", "cric").accuracy.value == 80
    assert summary.headline("herlev", 2, "transfer", "paper_a", "herlev") is None
