"""The AUC, the test of balanced accuracies, and the scores that the commands share."""

import json

import interval_coverage as simulation
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from cervix_utils.deploy.backing import Backing
from cervix_utils.deploy.scoring import score, summarise
from cervix_utils.errors import CervixError
from cervix_utils.stats.statistics import auc, difference

HERLEV = simulation.GROUP_SIZES["Herlev's 32 batches"]


def predictions(seed, cells=120, group_size=4):
    random = np.random.default_rng(seed)
    label = random.permutation(np.arange(cells) % 3 > 0).astype(int)
    p_1 = np.round(0.3 * label + 0.7 * random.random(cells), 1)  # with ties
    rows = pd.DataFrame({"cell": range(cells), "label": label, "p_1": p_1, "prediction": 1 * (p_1 > 0.5)})
    return rows.assign(group=rows["cell"] // group_size, correct=rows["prediction"] == label)


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_values_agree_with_scikit_learn(seed):
    first = predictions(seed)
    second = first.assign(prediction=first["prediction"].to_numpy()[::-1])
    second["correct"] = second["prediction"] == second["label"]
    area = auc(first)
    assert area.low < area.value == approx(100 * roc_auc_score(first["label"], first["p_1"]))
    balanced = [balanced_accuracy_score(rows["label"], rows["prediction"]) for rows in (first, second)]
    assert difference(first, second, balanced=True).value == approx(100 * (balanced[0] - balanced[1]))


def test_without_groups_the_interval_of_an_auc_is_as_wide_as_delongs():
    rows = predictions(0, cells=1500, group_size=1)
    abnormal, normal = (rows.loc[rows["label"] == label, "p_1"].to_numpy() for label in (1, 0))
    pairs = (np.sign(abnormal[:, None] - normal) + 1) / 2
    error = np.hypot(stats.sem(pairs.mean(axis=0)), stats.sem(pairs.mean(axis=1)))
    area = auc(rows)
    assert area.high - area.low == approx(2 * 196 * error, rel=0.15)


def test_several_models_of_a_cell_are_ranked_apart_and_count_once():
    rows = predictions(0)
    rescaled = rows.assign(p_1=rows["p_1"] / 10)
    assert auc(pd.concat([rows.assign(seed=0), rescaled.assign(seed=1)])) == approx(auc(rows))
    assert auc(pd.concat([rows, rescaled, rows])) == approx(auc(rows))


def test_an_auc_at_its_limits():
    rows = predictions(0)
    perfect = auc(rows.assign(p_1=rows["label"]))
    assert 90 < perfect.low < 99 and perfect.value == perfect.high == 100
    assert auc(rows.assign(group=rows["label"]))[1:] == (0, 100)
    assert np.isnan(auc(rows[rows["label"] == 1]).value)
    with pytest.raises(CervixError, match="two classes"):
        auc(rows.assign(label=rows["cell"] % 3))


@pytest.mark.parametrize("truth", [0.7, 0.99])
def test_the_interval_of_an_auc_holds_the_truth_when_groups_differ(truth):
    assert simulation.auc_coverage(HERLEV, truth, correlation=0.5, trials=40)["coverage"] >= 90


def test_a_gain_in_a_small_class_counts_more_when_balanced():
    rows = predictions(0, cells=300, group_size=1)
    worse = rows.assign(correct=rows["correct"] & (rows["label"] == 1))
    plain, balanced = difference(rows, worse), difference(rows, worse, balanced=True)
    assert balanced.value == approx(1.5 * plain.value) and balanced.p < 0.001
    one_group_each = [side.assign(group=side["label"]) for side in (rows, worse)]
    assert difference(*one_group_each, balanced=True).p == 1


def test_scores_are_plain_json_and_a_class_without_cells_has_none():
    rows = predictions(0).assign(reason=["", "", "unsure: x"] * 40)
    scores = summarise(rows, ["normal", "abnormal"], [Backing()] * 2)
    assert scores["accepted"] == 66.67 and scores["auc"] > 50 and scores["by_class"]["abnormal"]["learned"]
    assert scores["wrong_among_accepted"] == approx(100 - scores["accuracy_accepted"], abs=0.011)
    assert score(rows, ["abnormal", "normal"])["sensitivity"] == scores["specificity"]

    scores = score(rows[rows["label"] == 1].assign(reason="unsure: x"), ["normal", "abnormal"])
    assert scores["specificity"] is scores["auc"] is scores["wrong_among_accepted"] is None
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores
