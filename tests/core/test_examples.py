from dataclasses import replace

import numpy as np
import torch

from robustgen.core.examples import Examples


def groups_of(x, groups=None):
    examples = Examples.of(np.arange(len(x)) % 2, np.ones(len(x), bool), torch.tensor(x, dtype=torch.float32))
    return (examples if groups is None else replace(examples, groups=groups)).with_copies_grouped().groups


def test_copies_and_groups_are_merged_however_many_copies_there_are():
    x = np.random.default_rng(0).normal(size=(100, 4))[[0, 0, 1, 2, 2, *[3] * 30, *range(4, 100)]]
    groups = groups_of(x, np.array([0, 1, 1, *range(2, 130)]))
    assert groups[0] == groups[1] == groups[2] != groups[3] == groups[4] != groups[5]
    assert len(set(groups[5:35])) == 1 and len(set(groups[35:])) == 96


def test_rows_that_are_alike_by_chance_or_in_a_lookup_are_not_copies():
    rng = np.random.default_rng(0)
    for x in rng.integers(4, size=(300, 4)), rng.normal(size=(25, 4)).repeat(12, 0):
        assert len(set(groups_of(x))) == 300


def test_folds_are_stratified_when_rows_are_sorted_by_class():
    given = np.repeat([0, 1, 2], [40, 8, 4])
    assert np.bincount(Examples.of(given, given >= 0).folds(4, 0) * 3 + given).tolist() == [10, 2, 1] * 4


def test_uneven_weights_are_worth_fewer_rows():
    examples = Examples.of(np.zeros(4, int), np.ones(4, bool))
    assert examples.worth.sum() == 4
    assert replace(examples, weights=np.array([2.0, 2.0, 0.0, 0.0])).worth.round(6).tolist() == [1, 1, 0, 0]
