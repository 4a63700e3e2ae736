"""Which kind of label a column holds, and what its cells mean."""

import numpy as np
import pandas as pd
import pytest

from robustgen.cli.config import Data
from robustgen.cli.labelling import is_quantity
from robustgen.cli.loading import load_data
from robustgen.io.tables import Table

AMOUNTS = [round(1.37 * i, 2) for i in range(1, 31)]


def load(folder, cells, label="y", **settings):
    frame = pd.DataFrame(cells if isinstance(cells, dict) else {"y": cells})
    frame.assign(x=np.random.default_rng(0).normal(size=len(frame))).to_csv(folder / "t.csv", index=False, sep="\t")
    return load_data(Data(path=folder / "t.csv", label=label, **settings), 0)


@pytest.mark.parametrize(
    ("cells", "settings", "kind", "expected"),
    [
        ([*AMOUNTS, ""], {}, "numbers", [*AMOUNTS, None]),
        ([f"{each} kg".replace(".", ",") for each in AMOUNTS], {}, "numbers", AMOUNTS),
        ([*AMOUNTS, -1], {"unlabelled": "-1"}, "numbers", [*AMOUNTS, None]),
        ([i * i for i in range(30)], {}, "numbers", [i * i for i in range(30)]),
        ([1, 2, 3] * 3, {}, "classes", [1, 2, 3] * 3),
        ([1, 2, 3] * 3, {"kind": "numbers"}, "numbers", [1, 2, 3] * 3),
        (["1", "1,5", "5"] * 3, {}, "classes", ["1", "1,5", "5"] * 3),
        (AMOUNTS * 3, {"kind": "classes"}, "classes", [str(each) for each in AMOUNTS] * 3),
        (["Smith, J", "Jones, A", "Wu"] * 2, {}, "classes", ["Smith, J", "Jones, A", "Wu"] * 2),
        (["a", "b", "a;b"], {"kind": "classes"}, "classes", ["a", "b", "a;b"]),
        (["b", "b", "a", "B; a", ""], {}, "tags", [("b",), ("b",), ("a",), ("a", "b"), ()]),
        (["a", "b", "a|b", ""], {"unlabelled": ""}, "tags", [("a",), ("b",), ("a", "b"), None]),
        (["1,2,3", "1,2", "2,3", "1,3"], {}, "tags", [(1, 2, 3), (1, 2), (2, 3), (1, 3)]),
        (['["a, c", "b"]', "['b']", "[]", ""], {}, "tags", [("a, c", "b"), ("b",), (), None]),
        ({"a": [1, 0, "", 0], "b": ["TRUE", "yes", "", ""]}, {"label": "a,b"}, "tags", [("a", "b"), ("b",), None, ()]),
        ({"t1": ["x", "", ""], "t2": ["x", "x", ""]}, {"label": "t*"}, "tags", [("t1", "t2"), ("t2",), ()]),
    ],
)
def test_a_column_is_read_as_what_it_holds(tmp_path, cells, settings, kind, expected):
    data = load(tmp_path, cells, **settings)
    assert (data.labelling.kind, data.y.tolist()) == (kind, expected)


@pytest.mark.parametrize("seed", range(5))
def test_whole_numbers_are_a_quantity_only_if_their_order_shows_in_the_features(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 4))
    counts = rng.poisson(np.exp(2.5 + 0.5 * X[:, 0])).astype(float)
    codes = rng.integers(40, size=1500)
    assert is_quantity(counts, pd.DataFrame(X))
    assert not is_quantity(codes.astype(float), pd.DataFrame(X + 2 * rng.normal(size=(40, 4))[codes]))
    assert not is_quantity(codes.astype(float), pd.DataFrame(X))


@pytest.mark.parametrize(
    ("cells", "typed", "expected", "wrong"),
    [
        (AMOUNTS, ["2,5", "", "-3"], [2.5, None, -3], "dunno"),
        (["a", "b", "a|b"], ["B; a", "", "[]"], [("a", "b"), None, ()], "a;c"),
        (["+1", "-1", "0.5"] * 3, ["1", "", "0,5"], ["+1", None, "0.5"], "2"),
    ],
)
def test_a_typed_answer_is_understood_or_refused(tmp_path, cells, typed, expected, wrong):
    def answers(cells):
        return labelling.answers(Table("c.csv", pd.DataFrame({"corrected": cells}), separator=";"), "corrected")

    labelling = load(tmp_path, cells).labelling
    assert answers(typed).tolist() == expected
    with pytest.raises(ValueError, match=r"line 3: .* is not a"):
        answers([*typed, wrong])
