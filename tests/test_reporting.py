"""Verdicts and tables."""

import numpy as np
import pandas as pd
import pytest

from cervix_utils.errors import CervixError
from cervix_utils.reporting import papers, quotes, tables

FULL = {"profile": "paper", "size": "224", "max_epochs": "15", "models": "ViT-Tiny", "device": "CPU"}


@pytest.mark.parametrize(
    ("kind", "published", "ours", "at_full_size", "at_small_size"),
    [
        ("figure", 95, (94.2, 92, 96), papers.REPRODUCED, papers.REPRODUCED),
        ("figure", 95, (93, 91, 95), papers.INCONCLUSIVE, papers.NOT_TESTED),
        ("figure", 95, (90, 88, 93), papers.NOT_REPRODUCED, papers.NOT_TESTED),
        ("gain", 4, (2, 0.5, 3.5), papers.REPRODUCED, papers.NOT_TESTED),
        ("gain", 4, (1, -1, 3.5), papers.INCONCLUSIVE, papers.NOT_TESTED),
        ("gain", 4, (0, -1, 1), papers.NOT_REPRODUCED, papers.NOT_TESTED),
        ("tie", 0, (0, -0.5, 0.5), papers.REPRODUCED, papers.NOT_TESTED),
        ("tie", 0, (0, -2, 2), papers.INCONCLUSIVE, papers.NOT_TESTED),
        ("tie", 0, (3, 2, 4), papers.NOT_REPRODUCED, papers.NOT_TESTED),
        ("fact", 24, (25, np.nan, np.nan), papers.NOT_REPRODUCED, papers.NOT_TESTED),
    ],
)
def test_the_rule(kind, published, ours, at_full_size, at_small_size):
    claim = {"kind": kind, "published": published, "needs": {"size": 224}}
    finding = FULL | dict(zip(("value", "low", "high"), ours, strict=True))
    assert papers.verdict(claim, finding) == at_full_size
    assert papers.verdict(claim, finding | {"size": "96"}) == at_small_size
    assert papers.verdict(claim, finding | {"profile": "smoke (synthetic cells)"}) == papers.NOT_TESTED


def test_a_table_keeps_text_as_text_and_names_what_is_behind_it(tmp_path):
    table = pd.DataFrame({"name": ["<b>_5%&"], "x": [1.234], "x_low": [1.0], "x_high": [2.0], "y": [np.nan]})
    behind = {"profile": "quick", "data": "Herlev", "size": "32", "seeds": "2", "device": "CPU"}
    html, _ = tables.save(tmp_path / "t", table, "A <caption>", behind)
    assert "&lt;b&gt;_5%&amp;" in html and "<caption>" not in html and "1.23\xa0[1.00," in html
    assert "Profile quick; Herlev; 32 px; 2 seed(s); CPU." in html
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
