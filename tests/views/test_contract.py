"""What every view promises."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from robustgen.data.encoding import fit_encoder
from robustgen.tasks.classes import Classes
from robustgen.views import VIEWS
from robustgen.views.base import Source

pytestmark = pytest.mark.parametrize("kind", VIEWS)


def table(hint, rng):
    """Numbers, a column of many levels and a text, each of which follows `hint`."""
    n = len(hint)
    words = 20 * hint[:, None] + rng.integers(30, size=(n, 8))
    return (
        pd.DataFrame(rng.normal(size=(n, 20)) + 0.6 * hint[:, None])
        .add_prefix("x")
        .assign(
            shop=[f"s{level}" for level in 70 * hint + rng.integers(70, size=n)],
            note=[" ".join(f"w{word}" for word in row) for row in words],
        )
    )


def scores_of(kind, X, y, **known):
    task, examples = Classes.read(y, None, None, None, **known)
    encoder = fit_encoder(X, backbone=None)
    view = kind.of(Source(encoder, X, np.arange(len(X))), task)
    return view.cross_fit(replace(examples, rows=encoder.transform(X)), task, 0), encoder


def test_it_learns_a_planted_signal_and_scores_unlabelled_rows(kind, capfd):
    truth, hidden = np.arange(900) % 2, np.arange(900) % 5 == 0
    X = table(truth, np.random.default_rng(0))
    scores, encoder = scores_of(kind, X, np.where(hidden, np.nan, truth))
    assert (scores.predictions or scores.scorer) and capfd.readouterr() == ("", "")
    for predicted in scores.predictions.values():
        assert predicted.shape == (900, 2) and predicted.dtype == np.float32
        assert np.mean((predicted.argmax(1) == truth)[hidden]) > 0.85
    if scores.scorer is not None:
        columns = scores.scorer.columns(encoder, X)
        assert columns.shape == scores.columns.shape == (900, scores.scorer.width)
        assert np.corrcoef(columns.ravel(), scores.columns.ravel())[0, 1] > 0.8


def test_it_never_sees_a_rows_own_group(kind):
    rng, groups = np.random.default_rng(0), np.arange(300).repeat(4)
    X, y = table(rng.integers(2, size=300), rng).iloc[groups], rng.integers(2, size=300)[groups]
    scores = scores_of(kind, X, y, groups=groups)[0]
    for column in np.hstack(
        [np.empty((1200, 0)), *scores.predictions.values(), *[scores.columns][: bool(scores.scorer)]]
    ).T:
        assert abs(np.corrcoef(column, y)[0, 1]) < 0.2
