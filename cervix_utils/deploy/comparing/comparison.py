"""`cervix compare`: score anyone's predictions on a published test, and test them against the published."""

import sys
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pandas as pd

from cervix_utils.deploy.comparing.submission import read_submission
from cervix_utils.deploy.published import PublishedTest, published_test
from cervix_utils.deploy.scoring import NO_ANSWER, rounded, score
from cervix_utils.deploy.summary import accuracy_line, score_lines
from cervix_utils.deploy.writing import out_folder
from cervix_utils.errors import name_some
from cervix_utils.reporting import latex
from cervix_utils.reporting.tables import readable
from cervix_utils.stats.statistics import difference, holm

LATEX = "comparison.tex"
TESTED = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy"}
SHOWN = TESTED | {"sensitivity": "sensitivity", "specificity": "specificity", "auc": "AUC"}
PAPERS = "Paper A is Albzour and Lam (2026), and paper B is AlMohimeed et al. (2024)."
LEVEL = 0.05  # a difference is called clear if Holm's p-value lies under this


class ShownTable(NamedTuple):
    """A table of texts, for the page and for LaTeX."""

    title: str
    cells: pd.DataFrame
    caption: str
    footer: str


def compare(
    test: str,
    predictions: Path | str | pd.DataFrame,
    out: Path | str | None = None,
    *,
    name: str | None = None,
    overwrite: bool = False,
    summary_to: TextIO | None = None,
) -> dict[str, Any]:
    """Score a method's predictions on a published test, and test them in pairs against each published method.

    Parameters
    ----------
    test : str
        Such as "herlev-batch". `folds` lists the tests, and gives each one's cells.
    predictions : path or DataFrame
        A row for each cell, with `file`, `prediction` and, if there are any, probabilities `p_<class>`.
    out : path, optional
        A folder for `report.html`, `scores.json` and `comparison.tex`.
    name : str, optional
        What the tables call the method. By default, the name of its file.
    overwrite : bool
        Whether to replace those files.
    summary_to : text stream, optional
        Where to print the main scores. By default standard error.

    Returns
    -------
    dict
        The scores in percent, and under "published" each method's, with the gains over it and their
        p-values. docs/compare.md lists them.

    Examples
    --------
    >>> cells = folds("herlev-batch")
    >>> scores = compare("herlev-batch", cells.assign(prediction="abnormal"))
    >>> scores["published"]["paper_a"]["accuracy_gain"]
    """
    folder = None if out is None else Path(out).expanduser()
    if folder:
        out_folder.check_free(folder, [out_folder.REPORT, out_folder.SCORES, LATEX], overwrite)
    source = predictions if isinstance(predictions, pd.DataFrame) else Path(predictions).expanduser()
    name = name or (source.stem if isinstance(source, Path) else "your method")
    chosen = published_test(test)
    outcomes, notes, fold_warning = read_submission(source, chosen)

    unanswered = outcomes.loc[outcomes["prediction"] == NO_ANSWER, "name"].tolist()
    if unanswered:
        notes.append(
            f"Cells with no prediction count as wrong ({len(unanswered):,}): {name_some(unanswered, 3)}."
        )
    published = _against_published(outcomes, chosen)
    scores = {
        "test": chosen.name,
        "name": name,
        "cells": len(outcomes),
        "groups": outcomes["group"].nunique(),
    }
    scores |= score(outcomes, chosen.names)
    scores |= {
        "published": published,
        "unanswered": unanswered,
        "same_folds": not fold_warning,
        "notes": notes,
    }
    scores["verdict"] = " ".join(filter(None, [fold_warning, *map(_verdict, published.values())]))

    tables = _tables(scores, chosen, fold_warning)
    lines = [
        *notes,
        *score_lines(scores),
        accuracy_line(scores),
        "",
        _as_text(tables[1]),
        "",
        scores["verdict"],
    ]
    if folder:
        texts = {out_folder.REPORT: _page(outcomes, scores, chosen, tables), LATEX: _as_latex(tables)}
        out_folder.save(folder, scores, texts, overwrite)
        lines.append(f"Read {folder / out_folder.REPORT}")
    print(*lines, sep="\n", file=summary_to or sys.stderr)
    return scores


def _against_published(outcomes: pd.DataFrame, test: PublishedTest) -> dict[str, dict[str, Any]]:
    """Each published method's scores, and the gains over it. All the tests are one family."""
    published: dict[str, dict[str, Any]] = {}
    gains = {}
    for key, method in test.methods.items():
        theirs = test.outcomes(key)
        scores = score(theirs.drop(columns="original_class"), test.names)
        published[key] = {"title": method.title, "networks": method.networks}
        published[key] |= {name: value for name, value in scores.items() if name.startswith(tuple(SHOWN))}
        for measure in TESTED:
            gains[key, measure] = difference(outcomes, theirs, balanced=measure == "balanced_accuracy")

    adjusted = holm([gain.p for gain in gains.values()])
    for ((key, measure), gain), holm_p in zip(gains.items(), adjusted, strict=True):
        published[key] |= rounded(gain.columns(f"{measure}_gain"))
        published[key] |= {f"{measure}_p": gain.p, f"{measure}_p_holm": float(holm_p)}
    return published


def _verdict(method: dict[str, Any]) -> str:
    findings = []
    for measure, title in TESTED.items():
        gain = method[f"{measure}_gain"]
        if method[f"{measure}_p_holm"] >= LEVEL:
            finding = "not clearly different"
        else:
            finding = "clearly higher" if gain > 0 else "clearly lower"
        findings.append(f"{title} is {finding} ({gain:+z.1f} points)")
    return f"Against {method['title']}, {' and '.join(findings)}."


def _about(test: PublishedTest, scores: dict[str, Any]) -> str:
    return (
        f"{test.cells.dataset.title}, {test.classes} classes, {test.splitting}: {scores['cells']:,} held-out "
        f"cells in {scores['groups']:,} groups by {test.cells.dataset.widest_group}."
    )


def _tables(scores: dict[str, Any], test: PublishedTest, fold_warning: str) -> list[ShownTable]:
    """The scores of all the methods, and the paired tests."""
    published = list(scores["published"].values())
    methods = pd.DataFrame([scores | {"title": scores["name"]}, *published])
    measures = {measure: title for measure, title in SHOWN.items() if measure in methods}
    trained = "; ".join(f"{method['title']} is {method['networks']}" for method in published)
    of_scores = ShownTable(
        "All methods on the same folds",
        readable(methods.filter(regex=f"^(title|{'|'.join(measures)})"), {"title": "method"} | measures),
        f"Scores in percent, with 95% intervals by group. {_about(test, scores)}",
        f"The other rows are as cervix-utils trained them on {test.cells!r}: {trained}. "
        f"{PAPERS} {fold_warning}",
    )

    rows = []
    for method in published:
        for measure, title in TESTED.items():
            row = {"against": method["title"], "score": title}
            row |= {f"gain{end}": method[f"{measure}_gain{end}"] for end in ("", "_low", "_high")}
            rows.append(row | {"p_value": method[f"{measure}_p"], "p_holm": method[f"{measure}_p_holm"]})
    show = {"against": "against", "score": "score", "gain": "gain", "p_value": "p", "p_holm": "Holm's p"}
    of_tests = ShownTable(
        "Paired tests",
        readable(pd.DataFrame(rows), show),
        f"The gain of {scores['name']} on {test.name}, in points, with 95% intervals.",
        "The tests are two-sided and paired by cell, and allow for groups and for the spread between folds. "
        f"Holm's correction is over all {len(rows)} tests, and the intervals are not corrected. "
        f"{fold_warning}",
    )
    return [of_scores, of_tests]


def _as_text(table: ShownTable) -> str:
    cells = table.cells.to_string(index=False).replace("\xa0", " ")
    return f"{table.caption}\n{cells}"


def _as_latex(tables: list[ShownTable]) -> str:
    floats = []
    for _, cells, caption, footer in tables:
        numeric = [heading not in ("method", "against", "score") for heading in cells]
        floats.append(latex.table(cells, caption, footer, numeric))
    return "\n".join(floats)


def _page(
    outcomes: pd.DataFrame, scores: dict[str, Any], test: PublishedTest, tables: list[ShownTable]
) -> str:
    from cervix_utils.deploy.writing.model_page import score_page  # its plotting libraries are slow to load

    return score_page(
        "comparison",
        outcomes,
        scores,
        test.cells,
        grouped=True,
        notes=scores["notes"],
        is_flawed=not scores["same_folds"],
        tables=tables,
        about=_about(test, scores),
    )
