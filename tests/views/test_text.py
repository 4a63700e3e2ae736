"""The views of free text."""

import unicodedata
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from torch import nn

from robustgen import RobustClassifier, load
from robustgen.data import encoding
from robustgen.data.encoding import fit_encoder
from robustgen.data.text import COUNTERS, _hashed, _runs, count_letters
from robustgen.fitting.survey import Survey
from robustgen.tasks.classes import Classes
from robustgen.views import views_of
from robustgen.views.base import Source
from robustgen.views.text import Dual, Problem


def test_the_slopes_are_those_of_a_weighted_ridge_regression():
    rng = np.random.default_rng(0)
    x = sparse.random_array((80, 200), density=0.05, format="csr", dtype=np.float32, rng=rng)
    signal, weights = rng.normal(size=(80, 3)).astype(np.float32), rng.uniform(0.2, 2, 80).astype(np.float32)
    fit = Dual(x, signal, weights)
    root = np.sqrt(fit.emphasis.T)
    for strength in 10, 1:
        exact = Ridge(strength, fit_intercept=False).fit(x.toarray() * root, signal, weights).coef_ * root
        assert np.linalg.norm(fit.slopes(strength) - exact.T) < 0.05 * np.linalg.norm(exact)


def test_useless_features_predict_nothing_and_useful_ones_a_number():
    rng = np.random.default_rng(0)
    x, noise = (rng.normal(size=(2, 400, 25)) / 5).astype(np.float32)
    problem = Problem(5 * x[:, :1], np.ones(400, np.float32), np.arange(400) % 5)
    assert np.abs(problem.solve(x)[1] - problem.signal).max() < 0.1
    assert problem.solve(noise)[1].std() < 0.1


def test_letters_are_counted_as_if_text_by_text():
    texts = ["to be or not to be", "", "很棒 ü a"]
    plain = _hashed(texts, lambda text: [run for word in text.split() for run in _runs(word)])
    assert (count_letters(texts) != plain).nnz == 0 and count_letters([" "]).nnz == 0


@pytest.mark.parametrize("count", COUNTERS.values())
def test_both_spellings_of_an_accent_count_alike(count):
    assert (count(["crème brûlée"]) != count([unicodedata.normalize("NFD", "crème brûlée")])).nnz == 0


@pytest.mark.parametrize(
    ("filler", "clues", "space", "length"),
    [
        (["the", "form", "was", "filed", "with", "others"], ["approved", "rejected"], " ", 300),
        (["产品", "快递", "包装", "客服", "价格"], ["满意", "失望"], "", 6),
        (["यह", "किताब", "मुझे", "आज", "मिली"], ["अच्छी", "बुरी"], " ", 6),
    ],
    ids=["long", "chinese", "hindi"],
)
def test_one_word_anywhere_decides(filler, clues, space, length):
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    texts = [space.join(rng.permutation([*rng.choice(filler, length), clues[k]])) for k in y]
    assert RobustClassifier(backbone=None, steps=60).fit(texts[:120], y[:120]).score(texts[120:], y[120:]) > 0.95


def test_a_table_learns_from_its_text_and_its_numbers_and_stores_no_word(tmp_path):
    rng = np.random.default_rng(0)
    clue, size = rng.integers(2, size=500), rng.normal(size=500)
    notes = [" ".join([*(f"word{w}" for w in rng.integers(400, size=9)), ["routine", "urgently"][k]]) for k in clue]
    X, y = pd.DataFrame({"size": size, "note": notes}), clue + (size > 0)
    X.loc[:2, "note"] = None, "", "?"
    RobustClassifier(backbone=None, steps=150).fit(X[:400], y[:400]).save(path := tmp_path / "model.safetensors")
    model = load(path)
    assert model.score(X[400:][["note", "size"]], y[400:]) > 0.9
    np.testing.assert_allclose(model.predict_proba(X[:1]), model.predict_proba(X)[:1], atol=1e-5)
    assert b"urgen" not in path.read_bytes()


def test_a_ready_made_network_gets_the_wide_encoding_alone():
    texts, y = [f"note {i % 13} says {['yes', 'no'][i % 2]}" for i in range(60)], np.arange(60) % 2
    network = nn.Linear(fit_encoder(texts, backbone=None, keep_width=True).shape[0], 2)
    model = RobustClassifier(classifier=network, backbone=None, steps=60).fit(texts, y)
    assert not model.scorers_ and model.score(texts, y) == 1


def test_no_view_reads_a_rows_label_out_of_the_appended_scores(monkeypatch):
    rng, texts = np.random.default_rng(0), [f"this is text {i}" for i in range(1000)]
    vectors = (rng.normal(size=(1000, 150)) / np.sqrt(np.arange(1, 151))).astype(np.float32)
    hint, flipped = (vectors.sum(1) > 0).astype(int), rng.random(1000) < 0.25
    backbone = SimpleNamespace(name="stand-in", embed=lambda texts, **options: vectors)
    monkeypatch.setattr(encoding, "choose_backbone", lambda *choice: backbone)
    task, examples = Classes.read(hint ^ flipped, None, None, None)
    encoder = fit_encoder(texts)
    examples = replace(examples, rows=encoder.transform(texts), form=encoder.form)
    survey = Survey.of(examples, task, views_of(Source(encoder, texts, np.arange(1000)), task), 0)
    for name, predicted in survey.predictions.items():
        assert np.corrcoef(predicted[np.arange(1000), 1 - hint], flipped)[0, 1] < 0.1, name
