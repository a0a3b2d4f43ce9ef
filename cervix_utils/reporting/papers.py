"""What the papers report, from papers.toml, and the rule that gives each claim its verdict."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

MARGIN = 1.0  # points: a smaller difference does not matter to any claim here
REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "reproduced", "not reproduced", "inconclusive"
NOT_TESTED = "not tested at this profile"


@cache
def _papers() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("papers.toml").read_text(encoding="utf-8"))


def reported(name: str) -> pd.DataFrame:
    """The figures of one of the papers' tables. A figure that we do not know is NaN."""
    table = _papers()["table"][name]
    return pd.DataFrame(table["rows"], columns=table["columns"]).set_index(table["columns"][0])


def beside(ours: pd.DataFrame, name: str) -> pd.DataFrame:
    """Our table with each of the paper's columns, as `paper_*`, after ours of the same name."""
    theirs = reported(name)
    order = []
    for column in ours:
        order += [column, f"paper_{column}"] if column in theirs else [column]
    joined = ours.join(theirs.add_prefix("paper_"))
    return joined[order + [column for column in joined if column not in order]]


def claims() -> list[dict[str, Any]]:
    return _papers()["claim"]


def shortfall(claim: dict[str, Any], finding: dict[str, Any]) -> list[str]:
    """What the claim needs and the measurement lacked."""
    needs = claim.get("needs", {})
    lacking = {
        "{size} px": "size" in needs and min(map(int, finding["size"].split(" and "))) < needs["size"],
        "{epochs} epochs": "epochs" in needs and int(finding["max_epochs"]) < needs["epochs"],
        "{model}": "model" in needs and needs["model"] not in finding["models"],
        "an {device}": "device" in needs and needs["device"] not in finding["device"],
        "real cells": "synthetic" in finding["profile"],
    }
    return [what.format(**needs) for what, lacks in lacking.items() if lacks]


def verdict(claim: dict[str, Any], finding: dict[str, Any] | None) -> str:
    """Notebook 11 states this rule in words."""
    if finding is None or np.isnan(finding["value"]) or "synthetic" in finding["profile"]:
        return NOT_TESTED
    value, low, high, published = finding["value"], finding["low"], finding["high"], claim.get("published", 0)
    holds, fails = {
        "figure": (value >= published - MARGIN, high < published - MARGIN),
        "gain": (low > 0, high <= 0 or high < published - MARGIN),
        "tie": (low >= -MARGIN and high <= MARGIN, low > MARGIN or high < -MARGIN),
        "fact": (abs(value - published) <= claim.get("tolerance", 0), True),
    }[claim["kind"]]
    if shortfall(claim, finding):  # a smaller study can reach a figure, but settles nothing else
        return REPRODUCED if holds and claim["kind"] == "figure" else NOT_TESTED
    return REPRODUCED if holds else NOT_REPRODUCED if fails else INCONCLUSIVE


def scorecard(findings: dict[str, dict[str, Any]]) -> pd.DataFrame:
    rows = []
    for claim in claims():
        finding = findings.get(claim["id"])
        known = finding or dict.fromkeys(("value", "low", "high"), np.nan)
        lacking = shortfall(claim, finding) if finding else []
        rows.append(
            {
                "claim": claim["claim"],
                "verdict": verdict(claim, finding),
                "paper_value": claim.get("published", np.nan),
                "ours": known["value"],
                "ours_low": known["low"],
                "ours_high": known["high"],
                "measure": claim["measure"],
                "section": claim["section"],
                "kind": claim["kind"],
                **{name: known.get(name, "") for name in ("profile", "size", "seeds", "device")},
                "note": f"needs {', '.join(lacking)}"
                if lacking
                else ""
                if finding
                else claim.get("why", "not run"),
                "id": claim["id"],
            }
        )
    return pd.DataFrame(rows)
