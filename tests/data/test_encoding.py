"""Tables, sparse matrices and text."""

import datetime
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted, validate_data
from torch.testing import assert_close
from torch.utils.data import Subset, TensorDataset

from robustgen.core.stored import storable
from robustgen.data import rows
from robustgen.data.encoding import fit_encoder
from robustgen.io.cells import known_types, needed_columns, typed
from robustgen.io.models import Saveable, load
from robustgen.io.tables import Table


def encode(X, **options):
    return fit_encoder(X, backbone=None, **options).transform(X)


def normal(n=300, d=4):
    return np.random.default_rng(0).normal(size=(n, d))


def mixed(n=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "size": rng.normal(size=n),
            "count": pd.array(rng.integers(0, 9, n), "Int64"),
            "member": rng.random(n) < 0.3,
            "colour": rng.choice(["red", "green", "blue"], n),
            "grade": pd.Categorical(rng.integers(1, 4, n)),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "wait": pd.to_timedelta(rng.integers(0, 50, n), "min"),
            "unit": 7,
            "site": "north",
        }
    )
    for gap, name in enumerate(["size", "count", "colour", "day"]):
        table.loc[gap::11, name] = None
    return table.set_axis(rng.integers(0, 50, n))


def reviews(n=400):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, n)
    return [" ".join([*(f"word{w}" for w in rng.integers(0, 60, 8)), ["dull", "superb"][k]]) for k in y], y


def bag(n=500, d=50_000):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, n)
    columns = np.column_stack([rng.integers(0, d, (n, 50)), 100 * y[:, None] + rng.integers(0, 40, (n, 4))])
    return sparse.csr_matrix((np.ones(columns.size), columns.ravel(), np.arange(n + 1) * 54), (n, d)), y


class Encoded(ClassifierMixin, BaseEstimator):
    """The least that an estimator must add to an encoder."""

    def fit(self, X, y):
        self.encoder_ = fit_encoder(X, backbone=None)
        validate_data(self, X, y, skip_check_array=True)
        self.model_ = LogisticRegression().fit(self.encoder_.transform(X).double().numpy(), y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X):
        check_is_fitted(self)
        return self.model_.predict(self.encoder_.transform(X).double().numpy())

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


@parametrize_with_checks([Encoded()])
def test_encoders_validate_as_scikit_learn_expects(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("gain", "offset"), [(1e-9, 0), (1e12, 0), (1e200, 0), (1, 1e12)])
def test_units_do_not_matter(gain, offset):
    X = np.column_stack([normal(), normal()[:, 0] > 2, np.maximum(normal()[:, 1] - 1.5, 0)])
    assert_close(encode(X * gain + offset), encode(X), atol=2e-3, rtol=0)


def test_one_outlier_leaves_the_other_rows_alone():
    X = normal()
    spoiled = X.copy()
    spoiled[0] = 1e300
    assert_close(encode(spoiled)[1:], encode(X)[1:], atol=0.05, rtol=0)
    assert encode(spoiled).abs().max() < 10


CRAMMED = {
    "a code for unknown": lambda rng: np.where(rng.random(1000) < 0.2, -999, rng.normal(size=1000)),
    "grades and 99": lambda rng: rng.choice([1, 2, 3, 4, 5, 99], 1000),
    "many orders of size": lambda rng: rng.lognormal(0, 6, 1000),
}


@pytest.mark.parametrize("column", CRAMMED.values(), ids=CRAMMED)
def test_far_values_leave_the_others_apart_and_in_order(column):
    X = np.sort(column(np.random.default_rng(0)))[:, None]
    encoder = fit_encoder(X)
    Z = encoder.transform(X)
    assert Z[550] - Z[250] > 0.3 and Z[:, 0].diff().min() >= 0
    assert_close(encode(X * 7 + 1), Z, atol=1e-3, rtol=0)
    np.testing.assert_allclose(encoder.inverse(Z)[:900], X[:900], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("spread", [1.2, 3])
def test_the_giants_of_a_long_tail_stay_apart(spread):
    X = np.sort(np.random.default_rng(0).lognormal(0, spread, 2000))[:, None]
    encoder = fit_encoder(X)
    doubled = X[-10] * np.array([[1], [2]])
    assert encoder.transform(doubled)[:, 0].diff() > 0.1
    np.testing.assert_allclose(encoder.inverse(encoder.transform(X)), X, rtol=1e-3, atol=1e-4)


def test_ordinary_columns_are_not_ranked():
    rng = np.random.default_rng(0)
    for n in (40, 100, 1000):
        X = np.c_[rng.normal(size=(n, 5)), rng.random((n, 5)), rng.poisson(3, (n, 5)), rng.gamma(2, size=(n, 5))]
        assert not fit_encoder(X).scaler.ranks


def test_rare_indicators_stay_indicators_and_rare_amounts_stay_apart():
    X = np.zeros((1000, 2))
    X[0, 0], X[:3, 1] = 1, [10, 20, 30]
    Z = encode(X)
    assert_close(Z[:, 0], torch.tensor(X[:, 0]).float())
    assert Z[:3, 1].diff().min() > 0.3


def test_input_is_neither_changed_nor_shared():
    X = normal().astype(np.float32)
    X[0, 0] = np.nan
    before = X.copy()
    encode(X).zero_()
    np.testing.assert_array_equal(X, before)


def test_every_container_gives_the_same_rows():
    X = normal() * (normal()[::-1] > 0)
    dataset = TensorDataset(torch.tensor(X), torch.zeros(len(X)))
    forms = [X.tolist(), X.astype(object), torch.tensor(X), sparse.coo_array(X), dataset, Subset(dataset, range(300))]
    for form in [*forms, pd.DataFrame(X), pd.DataFrame(X).convert_dtypes()]:
        assert torch.equal(encode(form), encode(X))


def test_a_mixed_table_survives_the_round_trip():
    table = mixed()
    encoder = fit_encoder(table)
    back = encoder.inverse(encoder.transform(table))
    back["wait"] = back["wait"].dt.round("s")
    table = table.reset_index(drop=True)
    pd.testing.assert_frame_equal(back.astype(table.dtypes), table, atol=1e-4)
    assert encoder.describe()["unit"] == encoder.describe()["site"] == "constant, ignored"


def test_any_generated_row_inverts_to_values_near_the_data():
    encoder = fit_encoder(normal())
    assert np.abs(encoder.inverse(torch.tensor([[1e6, -50, 4, 0]]))).max() < 20


@pytest.mark.parametrize("drop", [[], ["count", "wait"]])
def test_a_row_is_encoded_the_same_alone_as_in_a_batch(drop):
    table = mixed().drop(columns=drop).assign(note=reviews(300)[0])
    encoder = fit_encoder(table, backbone=None)
    assert_close(torch.cat([encoder.transform(table[i : i + 1]) for i in range(12)]), encoder.transform(table)[:12])


def test_columns_are_matched_by_name():
    table = mixed()
    encoder = fit_encoder(table)
    assert torch.equal(encoder.transform(table.iloc[:, ::-1].assign(extra=1)), encoder.transform(table))
    with pytest.raises(ValueError, match=r"missing.*'colour'"):
        encoder.transform(table.drop(columns="colour"))
    with pytest.raises(ValueError, match="more than one column named 'size'"):
        fit_encoder(table[["size", "size"]])
    for name in ["size", "day"]:
        with pytest.raises(ValueError, match=f"Column '{name}'"):
            encoder.transform(table.assign(**{name: "soon"}))


def test_unseen_levels_join_the_rare_ones():
    encoder = fit_encoder(pd.DataFrame({"c": ["a"] * 5 + ["b"] * 5 + ["once", None]}))
    assert encoder.transform(pd.DataFrame({"c": ["b", "once", "new", None]})).argmax(1).tolist() == [1, 2, 2, 3]


def test_repeated_sentences_are_text_and_not_levels():
    table = pd.DataFrame({"review": reviews(20)[0] * 5, "never": pd.NaT})
    assert fit_encoder(table, backbone=None).describe() == {
        "review": "text, as hashed words and word pairs",
        "never": "constant, ignored",
    }


def test_phrases_from_a_list_are_levels():
    charges = np.random.default_rng(0).zipf(1.3, 3000)
    table = pd.DataFrame({"charge": [f"driving without licence {n}" for n in charges]})
    assert fit_encoder(table).schema["charge"].role == "category"


def test_what_the_sample_misses_is_not_taken_for_constant(monkeypatch):
    monkeypatch.setattr(rows, "SAMPLE_ROWS", 200)
    rare = np.isin(np.arange(20_000), [5, 777, 12_345])
    table = pd.DataFrame({"flag": rare, "gap": np.where(rare, np.nan, 1), "word": np.where(rare, "odd", None)})
    for X in [table, table[["flag"]].to_numpy(), sparse.csr_array(table[["flag"]])]:
        assert len(encode(X).unique(dim=0)) == 2
    assert all(column.needed for column in fit_encoder(table).schema.values())


def test_tables_of_other_libraries_are_matched_by_name():
    polars = pytest.importorskip("polars")
    columns = {"size": normal()[:, 0], "pet": ["cat", "dog"] * 150, "v": normal()[:, 1:3].tolist()}
    plain = pd.DataFrame(columns).drop(columns="v").assign(v_0=normal()[:, 1], v_1=normal()[:, 2])
    backwards = polars.DataFrame(dict(reversed(columns.items())))
    for form in [columns, pd.DataFrame(columns), polars.DataFrame(columns), polars.DataFrame(columns).to_dicts()]:
        encoder = fit_encoder(form)
        for new in [form, plain, backwards, backwards.lazy(), backwards.to_arrow(), backwards.to_dicts()]:
            assert torch.equal(encoder.transform(new), encode(plain))
    assert torch.equal(encode(pd.Series(columns["v"])), encode(normal()[:, 1:3]))


def test_new_text_is_read_as_training_was_or_refused():
    encoder = fit_encoder(
        pd.DataFrame({"mass": ["1.200,5 kg", "3 kg", "7,5 kg"], "on": ["13/1/2020", "2/1/2020", None]})
    )
    written = pd.DataFrame({"mass": ["1.200", "500 g"], "on": ["3/2/2020", "2020-03-02"]})
    stored = pd.DataFrame({"mass": [1200, 0.5], "on": pd.to_datetime(["2020-02-03", "2020-03-02"])})
    assert torch.equal(encoder.transform(written), encoder.transform(stored))
    for name, cell in [("mass", "3 km"), ("on", "1/13/2020")]:
        with pytest.raises(ValueError, match=f"Column '{name}'.*{cell}"):
            encoder.transform(written.assign(**{name: cell}))
    with pytest.warns(UserWarning, match="month first"):
        fit_encoder(pd.DataFrame({"on": ["3/4/2020", "5/4/2020"]}))


def test_a_gap_that_training_never_had_is_filled_from_its_row():
    X = normal()[:, [0, 0, 1]] * [1, 5, 1]
    X[::7, 2] = np.nan
    encoder, damaged = fit_encoder(X), X * [1, np.nan, 1]
    assert_close(encoder.transform(damaged), encoder.transform(X), atol=0.15, rtol=0)
    assert encoder.read(X).spread(slice(None)) is None
    assert encoder.read(damaged).spread(slice(None)).any(0).tolist() == [False, True, False]


def test_half_an_emoji_is_no_obstacle():
    assert len(encode([f"so very good {n} \ud83d" for n in range(80)])) == 80


def test_a_level_is_known_without_its_outer_spaces():
    encoder = fit_encoder(pd.DataFrame({"c": [" a", " b"] * 5}))
    assert encoder.transform(pd.DataFrame({"c": ["b", " b", "a"]})).tolist() == [[0, 1], [0, 1], [1, 0]]


def test_levels_are_capped():
    assert fit_encoder(pd.DataFrame({"zip": [f"z{i % 500}" for i in range(5000)]})).shape == (101,)


def test_identifiers_have_no_effect_but_distinct_measurements_stay():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"real": rng.normal(size=300), "income": rng.choice(10**7, 300, replace=False)})
    ids = {
        "row": rng.permutation(400)[:300] + 1000,
        "code": [f"C-{i}" for i in range(300)],
        "customer_id": rng.choice(10**9, 300, replace=False),
    }
    encoder = fit_encoder(table.assign(**ids))
    assert encoder.shape == (2,)
    assert torch.equal(encoder.transform(table), encode(table))
    assert fit_encoder(np.arange(50)[:, None]).describe() == {"0": "number"}


def test_numbers_and_dates_written_as_text_are_read():
    values = normal()[:, 0]
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(i) for i in range(300)]
    stored = pd.DataFrame({"x": [np.nan, *values[1:]], "day": [None, *days[1:]]})
    written = pd.DataFrame({"x": ["?", *map(str, values[1:])], "day": ["never", *map(str, days[1:])]})
    assert_close(encode(written), encode(stored))
    assert_close(encode(stored.assign(day=pd.PeriodIndex(stored["day"], freq="D"))), encode(stored))


@pytest.mark.parametrize(
    "X", [mixed(), normal(), bag(100)[0], np.array(reviews(100)[0]), normal(40, 64).reshape(-1, 8, 8)]
)
def test_absent_rows_have_no_influence(X):
    present = np.arange(X.shape[0]) % 3 > 0
    masked, dropped = fit_encoder(X, backbone=None, present=present), fit_encoder(X[present], backbone=None)
    assert torch.equal(masked.transform(X), dropped.transform(X))


def test_large_input_is_read_in_batches(tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", normal(5000))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    monkeypatch.setattr(rows, "SAMPLE_ROWS", 1000)
    encoder = fit_encoder(X)
    whole = encoder.transform(X)
    monkeypatch.setattr(rows, "EAGER_BYTES", 0)
    lazy, index = encoder.transform(X), torch.tensor([[4999, 0], [7, 7]])
    assert not isinstance(lazy, torch.Tensor) and lazy.shape == whole.shape
    assert torch.equal(lazy[index], whole[index])


def test_wide_sparse_input_is_never_densified_and_keeps_its_signal():
    X, y = bag()
    tracemalloc.start()
    encoder = fit_encoder(X[:400])
    Z = encoder.transform(X).numpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6 and Z.shape[1] <= 2048  # Dense, it would take 200 MB.
    assert LogisticRegression().fit(Z[:400], y[:400]).score(Z[400:], y[400:]) > 0.9
    assert_close(encoder.transform(X[:3].toarray()), torch.tensor(Z[:3]))
    assert not encode(sparse.csr_array((5, 9000))).any()


def test_wide_dense_input_is_reduced_and_keeps_its_signal():
    y = np.arange(80) % 2
    Z = encode(normal(80, 3000) + 0.3 * y[:, None]).numpy()
    assert Z.shape == (80, 2048)
    assert LogisticRegression().fit(Z[:60], y[:60]).score(Z[60:], y[60:]) == 1


def test_text_is_learnable_alone_and_in_a_table():
    texts, y = reviews()
    for X in [texts, pd.DataFrame({"review": texts, "noise": normal(400)[:, 0]})]:
        encoder = fit_encoder(X[:300], backbone=None, keep_width=True)
        Z = encoder.transform(X).numpy()
        assert LogisticRegression().fit(Z[:300], y[:300]).score(Z[300:], y[300:]) > 0.9
        with pytest.raises(ValueError, match="cannot be rebuilt"):
            encoder.inverse(torch.tensor(Z))
    assert fit_encoder(X, backbone=None).shape == (5,)  # By default the rest of a table's text is left to the views.


@storable("encoder-holder", "encoder_", optional="feature_names_in_")
class EncoderHolder(Saveable, Encoded):
    pass


def test_a_stored_encoder_works_and_holds_no_rows(tmp_path):
    table = mixed().assign(note=reviews(300)[0], email=[f"person{i}@example.org" for i in range(300)])
    for X in [bag(60)[0], normal(40, 64).reshape(-1, 8, 8), table]:
        holder = EncoderHolder()
        holder.encoder_ = encoder = fit_encoder(X, backbone=None)
        holder.save(tmp_path / "model")
        assert torch.equal(load(tmp_path / "model").encoder_.transform(X), encoder.transform(X))
    assert b"person" not in pickle.dumps(encoder) and b"superb" not in pickle.dumps(encoder)


def test_a_saved_model_knows_its_columns_and_how_their_file_wrote_them(tmp_path):
    cells = pd.DataFrame({"id": ["a1", "a2", "a3", "a4"], "mass": ["1,5 kg", "900 g", "2 kg", "3 kg"], "same": "x"})
    frame, types = typed(Table("t.csv", cells), cells)
    holder = EncoderHolder()
    holder.encoder_, holder.feature_names_in_ = fit_encoder(frame), cells.columns.to_numpy(object)
    holder.encoder_.remember(types)
    holder.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert needed_columns(tmp_path / "model") == ["mass"] and known_types(loaded) == {"mass": types["mass"]}
    assert torch.equal(loaded.encoder_.transform(cells[["mass"]]), holder.encoder_.transform(frame))
    old = Path(__file__).parents[1] / "io/format1/frame.safetensors"
    assert (
        needed_columns(old)
        == [*known_types(load(old))]
        == ["size", "count", "flag", "colour", "when", "typed", "price"]
    )
    assert known_types(load(old))["price"].kind == "text"
