from dataclasses import replace

import numpy as np
import torch

from robustgen.core.examples import Examples


def test_copies_and_groups_are_merged_but_common_cases_are_not():
    x = torch.tensor([0.0, -0.0, 1, 2, 2, 3] + [9] * 20)[:, None]
    examples = Examples.of(np.arange(26) % 2, np.ones(26, bool), x)
    groups = replace(examples, groups=np.array([0, 1, 1, 2, 3, 4, *range(5, 25)])).with_copies_grouped().groups
    assert groups[0] == groups[1] == groups[2] != groups[3] == groups[4] != groups[5]
    assert len(set(groups[6:])) == 20


def test_folds_are_stratified_when_rows_are_sorted_by_class():
    given = np.repeat([0, 1, 2], [40, 8, 4])
    assert np.bincount(Examples.of(given, given >= 0).folds(4, 0) * 3 + given).tolist() == [10, 2, 1] * 4
