"""The findings and main results of several notebooks, taken together."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from cervix_utils.reporting.provenance import Provenance
from cervix_utils.stats.statistics import Estimate


class Headline(NamedTuple):
    """A recipe's scores on one test, and what they were computed from."""

    accuracy: Estimate
    balanced_accuracy: Estimate
    provenance: Provenance


@dataclass(frozen=True, repr=False)
class Summary:
    """What several notebooks recorded with `Study.finding` and `Study.headline`.

    Parameters
    ----------
    records : dict
        Each notebook's record under its name, in the notebooks' order.
    """

    records: dict[str, dict[str, Any]]

    def __repr__(self) -> str:
        return f"Summary of {len(self.records)} notebooks"

    @property
    def findings(self) -> dict[str, dict[str, Any]]:
        """Our measurement of each claim, by the claim's id, as `papers.scorecard` takes them."""
        findings: dict[str, dict[str, Any]] = {}
        for record in self.records.values():
            findings |= record["findings"]
        return findings

    @property
    def provenances(self) -> list[Provenance]:
        """What the findings were computed from. It serves as the `source` of a table."""
        return [Provenance(**finding["provenance"]) for finding in self.findings.values()]

    def profiles_in_words(self) -> str:
        """Which notebooks ran under which profile, such as "`cpu` 07, 08; `paper` 01"."""
        numbers: dict[str, list[str]] = {}
        for notebook, record in self.records.items():
            numbers.setdefault(record["profile"]["name"], []).append(notebook[:2])
        return "; ".join(f"`{profile}` {', '.join(numbers[profile])}" for profile in sorted(numbers))

    def headline_table(self) -> pd.DataFrame:
        """A row for each data set, task, recipe, split, training set and image size."""
        table = pd.DataFrame(self._headline_rows()).drop(columns="provenance")
        trained_on = table.pop("trained_on")
        table.insert(table.columns.get_loc("recipe") + 1, "trained_on", trained_on)
        return table.sort_values(["dataset", "classes", "recipe", "split", "trained_on"])

    def headline(
        self, dataset: str, classes: int, split: str, recipe: str, trained_on: str | None = None
    ) -> Headline | None:
        """One row of `headline_table`, at the largest image size that was run. None if it was not run.

        `trained_on` tells transfer rows apart. Without it, any training set will do.
        """
        wanted = {"dataset": dataset, "classes": classes, "split": split, "recipe": recipe}
        if trained_on is not None:
            wanted["trained_on"] = trained_on
        for row in reversed(self._headline_rows()):
            if all(row[name] == value for name, value in wanted.items()):
                accuracy, balanced = _estimate(row, "accuracy"), _estimate(row, "balanced_accuracy")
                return Headline(accuracy, balanced, Provenance(**row["provenance"]))
        return None

    def _headline_rows(self) -> list[dict[str, Any]]:
        """Smaller images first. Of two equal tests the larger profile counts, then the earlier notebook."""
        by_rank = sorted(self.records.values(), key=lambda record: -record["profile"]["rank"])
        rows: dict[str, dict[str, Any]] = {}
        for record in reversed(by_rank):  # so that the one that counts is written last
            rows |= record["headlines"]
        filled = [{"trained_on": ""} | row for row in rows.values()]  # only transfer rows have one
        return sorted(filled, key=lambda row: row["provenance"]["sizes"])


def _estimate(row: dict[str, Any], name: str) -> Estimate:
    return Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"])
