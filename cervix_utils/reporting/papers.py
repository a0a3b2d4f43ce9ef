"""What the papers report and claim, from papers.toml, and the scorecard of those claims.

Examples
--------
>>> papers.reported("a_costs")
>>> papers.scorecard(study.record["findings"])
"""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervix_utils.errors import CervixError
from cervix_utils.reporting import rule
from cervix_utils.reporting.provenance import Provenance
from cervix_utils.reporting.rule import NOT_TESTED
from cervix_utils.stats.statistics import Estimate


@cache
def _papers() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("papers.toml").read_text(encoding="utf-8"))


def reported(name: str) -> pd.DataFrame:
    """The figures of one of the papers' tables. A figure that we do not know is NaN.

    Parameters
    ----------
    name : str
        The table's name in papers.toml.

    Examples
    --------
    >>> papers.reported("a_costs").loc["VGG16", "parameters_millions"]
    """
    tables = _papers()["table"]
    if name not in tables:
        raise CervixError(f"The papers have no table {name!r}. Choose from {', '.join(tables)}.")
    table = tables[name]
    return pd.DataFrame(table["rows"], columns=table["columns"]).set_index(table["columns"][0])


def beside(ours: pd.DataFrame, name: str) -> pd.DataFrame:
    """Our table with each of the paper's columns, as `paper_*`, after ours of the same name.

    Parameters
    ----------
    ours : DataFrame
        Its rows are labelled as those of `reported(name)`.
    name : str
        The table's name in papers.toml.

    Examples
    --------
    >>> papers.beside(pd.DataFrame({"parameters_millions": {"ViT-Tiny": 5.5}}), "a_costs")
    """
    theirs = reported(name).add_prefix("paper_")
    order = []
    for column in ours:
        order.append(column)
        if f"paper_{column}" in theirs:
            order.append(f"paper_{column}")
    order += [column for column in theirs if column not in order]
    return ours.join(theirs)[order]


def references() -> dict[str, dict[str, Any]]:
    """Each paper's authors, subject and address, under its letter."""
    return _papers()["paper"]


def claims() -> list[dict[str, Any]]:
    """Every claim of both papers, with the fields that papers.toml describes.

    Examples
    --------
    >>> [claim["id"] for claim in papers.claims()]
    """
    return _papers()["claim"]


def shortfall(claim: dict[str, Any], provenance: Provenance) -> list[str]:
    """What the claim needs, and some run behind our measurement lacked."""
    needs, lacking = claim.get("needs", {}), []
    if "models" in needs and set(provenance.models) != set(needs["models"]):
        lacking.append(" and ".join(needs["models"]))
    if min(provenance.sizes, default=0) < needs.get("size", 0):
        lacking.append(f"{needs['size']} px")
    if min(provenance.epochs, default=0) < needs.get("epochs", 0):
        lacking.append(f"{needs['epochs']} epochs")
    if "device" in needs:
        is_right_device = [needs["device"] in device for device in provenance.devices]
        if not is_right_device or not all(is_right_device):
            lacking.append(f"an {needs['device']}")
    if provenance.synthetic:
        lacking.append("real cells")
    return lacking


def verdict(claim: dict[str, Any], ours: Estimate, provenance: Provenance) -> tuple[str, str]:
    """A claim's verdict under the rule, and a note on it."""
    if "untestable" in claim:
        return NOT_TESTED, claim["untestable"]
    if np.isnan(ours.value):
        return NOT_TESTED, "not run"
    if lacking := shortfall(claim, provenance):
        return NOT_TESTED, f"needs {', '.join(lacking)}"
    published = claim.get("published", np.nan)
    is_larger = claim["kind"] in ("gain", "figure") and ours.low > published
    note = "larger than published" if is_larger else ""
    return rule.judge(claim["kind"], ours, published, claim.get("tolerance", 0)), note


def scorecard(findings: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """Judge every claim.

    Parameters
    ----------
    findings : dict
        What `Study.finding` recorded, by the claim's id.

    Returns
    -------
    DataFrame
        A row for each claim: its verdict, the paper's value, ours with its interval, and what ours rests on.

    Examples
    --------
    >>> card = papers.scorecard(gather_records(study).findings)
    """
    rows = []
    for claim in claims():
        ours, provenance = Estimate(np.nan), Provenance()
        if finding := findings.get(claim["id"]):
            ours = Estimate(finding["value"], finding["low"], finding["high"])
            provenance = Provenance(**finding["provenance"])
        outcome, note = verdict(claim, ours, provenance)
        row = {"claim": claim["claim"], "verdict": outcome, "paper_value": claim.get("published", np.nan)}
        row |= ours.columns("ours")
        row |= {name: claim[name] for name in ("measure", "section", "kind")}
        row |= provenance.columns("profile", "size", "seeds", "device")
        rows.append(row | {"note": note, "id": claim["id"]})
    return pd.DataFrame(rows)


def count_verdicts(card: pd.DataFrame) -> pd.DataFrame:
    """How many of a scorecard's claims got each verdict, for each paper and for both.

    Parameters
    ----------
    card : DataFrame
        As `scorecard` gives it.

    Examples
    --------
    >>> papers.count_verdicts(card).loc["both papers"]
    """
    paper = "paper " + card["id"].str[0].str.upper()
    counts = pd.crosstab(paper, card["verdict"]).reindex(columns=rule.VERDICTS, fill_value=0)
    counts.insert(0, "claims", counts.sum(axis=1))
    counts.loc["both papers"] = counts.sum()
    return counts.rename_axis(index="paper", columns=None)


def list_claims(card: pd.DataFrame, verdict: str) -> str:
    """The claims that got one verdict, each with our measurement, as a Markdown list under a heading.

    Parameters
    ----------
    card : DataFrame
        As `scorecard` gives it.
    verdict : str
        One of `rule.VERDICTS`.

    Examples
    --------
    >>> say(papers.list_claims(card, rule.INCONCLUSIVE))
    """
    lines = []
    for row in card[card["verdict"] == verdict].itertuples():
        ours = "none" if pd.isna(row.ours) else f"{row.ours:.4g}"
        if pd.notna(row.ours_low):
            ours += f", from {row.ours_low:.2f} to {row.ours_high:.2f}"
        lines.append(f"- {row.section}: {row.claim}. Ours: {ours} ({row.measure}).")
    listing = "\n".join(lines) or "No claim."
    return f"**{verdict.capitalize()}:**\n\n{listing}"
