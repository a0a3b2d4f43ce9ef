"""How often the 95% intervals hold the truth, in simulated studies. The tests run a small part of it.

python benchmarks/interval_coverage.py [--trials 500] [--only accuracy|auc|difference]
"""

import argparse
import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cervix_utils.stats.statistics import Estimate, accuracy, auc, difference, f1_difference

HERLEV_ABNORMAL = [40, 11, 4, 5, 20, 19, 104, 72, 44, 69, 59, 8, 6, 4, 10, 19, 4, 44, 30, 68, 21, 2, 12]
HERLEV_NORMAL = [43, 78, 48, 17, 15, 12, 3, 8, 18]
GROUP_SIZES = {
    "5 groups of 30": [30] * 5,
    "5 unequal groups": [200, 50, 25, 15, 10],
    "10 groups of 30": [30] * 10,
    "Herlev's 32 batches": HERLEV_ABNORMAL + HERLEV_NORMAL,
    "200 groups of 4": [4] * 200,
}
ACCURACIES = (0.7, 0.9, 0.97, 0.995)
AUCS = (0.7, 0.9, 0.99, 0.999)
CORRELATIONS = (0.0, 0.05, 0.2)
DESIGNS = {  # folds, seeds, and rows for a cell in one training; one fold is a hold-out split of a quarter
    "5 folds, 10 seeds": (5, 10, 1),
    "5 folds, 1 seed": (5, 1, 1),
    "3 folds, 1 seed": (3, 1, 1),
    "1 hold-out split": (1, 1, 1),
    "5 hold-out splits": (1, 5, 1),
    "5 hold-out splits, 3 rows a cell": (1, 5, 3),
}


def make_cells(sizes: list[int]) -> pd.DataFrame:
    """Cells in groups of these sizes. As on Herlev, the normal ones lie in the last few groups."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    abnormal_groups = int(0.72 * len(sizes))
    return pd.DataFrame(
        {"cell": np.arange(len(group)), "group": group, "label": 1 * (group < abnormal_groups)}
    )


def draw_correct(
    random: np.random.Generator, cells: pd.DataFrame, truth: float, correlation: float
) -> np.ndarray:
    """Beta-binomial answers: each group has an accuracy of its own, and their mean is the truth."""
    chances = np.full(cells["group"].nunique(), truth)
    if correlation:
        concentration = 1 / correlation - 1
        chances = random.beta(concentration * chances, concentration * (1 - chances))
    return random.random(len(cells)) < chances[cells["group"]]


def accuracy_coverage(
    sizes: list[int], truth: float, correlation: float, trials: int, balanced: bool = False
) -> dict[str, float]:
    """The percentage of intervals that hold the truth, and their mean width in points."""
    random, cells = np.random.default_rng(0), make_cells(sizes)
    estimates = []
    for _ in range(trials):
        correct = draw_correct(random, cells, truth, correlation)
        estimates.append(accuracy(cells.assign(correct=correct), balanced))
    return coverage_of(estimates, truth)


def auc_coverage(sizes: list[int], truth: float, correlation: float, trials: int) -> dict[str, float]:
    """The same for the AUC. Each class's scores are normal, and those of a group share an offset."""
    random, cells = np.random.default_rng(0), make_cells(sizes)
    separation = np.sqrt(2) * ndtri(truth)
    estimates = []
    for _ in range(trials):
        offsets = random.normal(0, np.sqrt(correlation), len(sizes))[cells["group"]]
        noise = random.normal(0, np.sqrt(1 - correlation), len(cells))
        estimates.append(auc(cells.assign(p_1=separation * cells["label"] + offsets + noise)))
    return coverage_of(estimates, truth)


def coverage_of(estimates: list[Estimate], truth: float) -> dict[str, float]:
    _, low, high = np.array(estimates).T
    return {
        "coverage": 100 * np.mean((low <= 100 * truth) & (100 * truth <= high)),
        "width": np.mean(high - low),
    }


def scored_rows(random: np.random.Generator, cells: pd.DataFrame, design: str) -> pd.DataFrame:
    """Which cells each seed and fold scores."""
    folds, seeds, repeats = DESIGNS[design]
    cells = cells.assign(fold=random.permutation(len(cells)) % folds)
    share = 0.25 if folds == 1 else 1
    parts = [cells.sample(frac=share, random_state=random).assign(seed=seed) for seed in range(seeds)]
    return pd.concat(parts * repeats, ignore_index=True)


def draw_method(
    random: np.random.Generator, rows: pd.DataFrame, error_rate: float, luck: float
) -> pd.DataFrame:
    """A method's predictions. Its error rate varies by group and, by the share `luck`, between trainings."""

    def factor(keys: pd.Series, deviation: float) -> np.ndarray:
        return random.lognormal(-(deviation**2) / 2, deviation, keys.max() + 1)[keys]

    chance = error_rate * factor(rows["group"], 0.5)
    for keys in (rows["fold"], rows["seed"], rows["fold"] + 10 * rows["seed"]):
        if keys.nunique() > 1:  # no test can see luck that all trainings share
            chance *= factor(keys, luck)
    # Most answers are the same in every training, as a cell that is hard stays hard.
    hardness = random.random(rows["cell"].max() + 1)[rows["cell"]]
    draws = np.where(random.random(len(rows)) < 0.7, hardness, random.random(len(rows)))
    correct = draws >= chance
    return rows.assign(correct=correct, prediction=np.where(correct, rows["label"], 1 - rows["label"]))


def difference_coverage(
    sizes: list[int],
    design: str,
    luck: float,
    trials: int,
    gain: float = 0,
    f1: bool = False,
    balanced: bool = False,
) -> dict[str, float]:
    """Percentages of intervals that hold the true `gain`, and of tests with p < 0.05; and the mean width."""
    random, cells = np.random.default_rng(0), make_cells(sizes)
    test = f1_difference if f1 else partial(difference, balanced=balanced)
    results = []
    for _ in range(trials):
        rows = scored_rows(random, cells, design)
        results.append(
            test(draw_method(random, rows, 0.03, luck), draw_method(random, rows, 0.03 + gain, luck))
        )
    _, low, high = np.array(results).T
    return {
        "coverage": 100 * np.mean((low <= 100 * gain) & (100 * gain <= high)),
        "found": 100 * np.mean([result.p < 0.05 for result in results]),
        "width": np.mean(high - low),
    }


def accuracy_rows(trials: int) -> Iterator[dict[str, object]]:
    for (name, sizes), correlation in itertools.product(GROUP_SIZES.items(), CORRELATIONS):
        plain = {truth: accuracy_coverage(sizes, truth, correlation, trials) for truth in ACCURACIES}
        balanced = [accuracy_coverage(sizes, truth, correlation, trials, True) for truth in ACCURACIES]
        yield {
            "groups": name,
            "correlation": correlation,
            "least coverage": min(result["coverage"] for result in plain.values()),
            "least, balanced": min(result["coverage"] for result in balanced),
            "width at 90%": plain[0.9]["width"],
            "width at 99.5%": plain[0.995]["width"],
        }


def auc_rows(trials: int) -> Iterator[dict[str, object]]:
    for (name, sizes), correlation in itertools.product(GROUP_SIZES.items(), (0.0, 0.2, 0.5)):
        results = {truth: auc_coverage(sizes, truth, correlation, trials) for truth in AUCS}
        yield {
            "groups": name,
            "correlation": correlation,
            "least coverage": min(result["coverage"] for result in results.values()),
            "width at 90%": results[0.9]["width"],
            "width at 99%": results[0.99]["width"],
        }


def difference_rows(trials: int) -> Iterator[dict[str, object]]:
    sizes = GROUP_SIZES["Herlev's 32 batches"]
    for design, luck in itertools.product(DESIGNS, (0.0, 0.4)):
        real = difference_coverage(sizes, design, luck, trials, gain=0.05)
        balanced = difference_coverage(sizes, design, luck, trials, balanced=True)
        yield {
            "design": design,
            "luck": luck,
            "false alarms": difference_coverage(sizes, design, luck, trials)["found"],
            "false alarms, F1": difference_coverage(sizes, design, luck, trials, f1=True)["found"],
            "false alarms, balanced": balanced["found"],
            "coverage of 5 points": real["coverage"],
            "5 points found": real["found"],
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--only", choices=["accuracy", "auc", "difference"])
    options = parser.parse_args()
    for part, simulate in (("accuracy", accuracy_rows), ("auc", auc_rows), ("difference", difference_rows)):
        if options.only in (None, part):
            print(pd.DataFrame(simulate(options.trials)).round(2).to_string(index=False), end="\n\n")
