import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cervix_utils.data.splits import Split, random_groups
from cervix_utils.data.synthetic import generate
from cervix_utils.errors import CervixError

seeds = st.integers(0, 10_000)
CASES = [("herlev", by) for by in ("cell", "field", "batch", "random groups")] + [("sipakmed", "parent")]


@pytest.fixture(scope="module")
def sets(sealed):
    return {name: generate(name, per_class=21) for name in ("herlev", "sipakmed")}


@given(st.sampled_from(CASES), st.integers(2, 5), seeds)
def test_each_cell_is_scored_once_and_no_group_is_on_both_sides(sets, case, folds, seed):
    cells, by = sets[case[0]], case[1]
    own = {"cell": np.arange(len(cells)), "random groups": random_groups(cells, seed)}
    groups = own[by] if by in own else cells.groups(by)
    parts = [Split(by, folds, seed).parts(cells, fold) for fold in range(folds)]
    assert sorted(np.concatenate([part.test for part in parts])) == list(range(len(cells)))
    for train, test, _ in parts:
        assert len(train) + len(test) == len(cells)
        assert not set(groups[train]) & set(groups[test])


@given(seeds)
def test_the_holdout_parts_are_disjoint_and_stratified(sets, seed):
    cells = sets["sipakmed"]
    parts = Split("holdout", seed=seed).parts(cells)
    assert sorted(np.concatenate(parts)) == list(range(len(cells)))
    assert [set(np.bincount(cells.labels(5)[part])) for part in parts] == [{14}, {6}, {1}]


@given(seeds)
def test_random_groups_keep_the_sizes_and_classes(sets, seed):
    cells = sets["herlev"]
    real, drawn, labels = cells.groups(), random_groups(cells, seed), cells.labels(7)
    assert np.array_equal(pd.crosstab(real, labels), pd.crosstab(drawn, labels))
    assert (real != drawn).mean() > 0.5


def test_impossible_splits_name_the_cause(sets):
    with pytest.raises(CervixError, match="not by 'parent'"):
        Split("parent", 3).parts(sets["herlev"])
    with pytest.raises(CervixError, match="too few for 99 folds"):
        Split("batch", 99).parts(sets["herlev"])
    with pytest.raises(CervixError, match="cannot have 1 fold"):
        Split("cell")
