import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer

from robustgen import check_data, discrepancy
from robustgen.inspection import drift, fields, neighbours
from robustgen.inspection.duplicates import related_rows


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def people(rng, n):
    table = pd.DataFrame(rng.normal(size=(n, 4)), columns=[*"abcd"])
    return table.assign(
        income=rng.lognormal(10, 1, n),
        age=np.where(rng.random(n) < 0.1, np.nan, rng.integers(18, 90, n)),
        town=rng.choice([*"uvwxyz"], n),
        joined=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=n), "D"),
    )


def sentences(rng, n, letters="abcdefghijklmnop"):
    words = ["".join(rng.choice([*letters], rng.integers(3, 9))) for _ in range(300)]
    return [" ".join(rng.choice(words, 14)) for _ in range(n)]


def groups_of(found):
    return sorted(rows.tolist() for group, rows in found.rows.groupby("duplicate_group").indices.items() if group >= 0)


def flagged(column):
    return column.index[column].tolist()


def test_copies_of_each_kind_and_their_conflicts(rng):
    table = people(rng, 400)
    table.loc[100:102] = table.loc[[0, 1, 2]].set_axis([100, 101, 102])
    table.loc[103] = table.loc[0]
    table.loc[101, [*"abcd"]] = table.loc[1, [*"abcd"]].astype(float).round(1)
    table.loc[102, "b"] = -table.loc[2, "b"] + 3
    y = np.array(["cat"] * 400, object)
    y[[100, 101]] = None, "dog"
    found = check_data(table.assign(id=range(400)).set_axis(range(1000, 1400)), y)
    assert groups_of(found) == [[0, 100, 103], [1, 101], [2, 102]]
    assert flagged(found.rows["conflict"]) == [1001, 1101] and found.test_rows is None
    assert found.findings[0] == "7 rows are exact or near copies, which stand for 3."


@pytest.mark.parametrize(("width", "size"), [(2, 2), (6, 4), (6, 15), (300, 3)])
def test_near_copies_are_found_when_every_row_has_some(rng, width, size):
    X = rng.normal(size=(60, width)).repeat(size, 0)
    found = check_data(X + 1e-4 * rng.normal(size=X.shape))
    assert groups_of(found) == np.arange(len(X)).reshape(-1, size).tolist()


@pytest.mark.parametrize("n", [20, 27, 60])
def test_the_clusters_of_a_small_table_are_not_copies(rng, n):
    kind = np.arange(n) % 3
    assert len(set(related_rows(pd.DataFrame({"x": rng.normal(10 * kind), "kind": kind.astype(str)}))[0])) >= n - 1


def test_people_of_one_kind_with_close_amounts_are_not_copies(rng):
    table = pd.DataFrame(rng.integers(3, size=(1000, 5)).astype(str)).assign(mass=rng.normal(70, 9, 1000))
    table = table.assign(age=rng.integers(18, 65, 1000))
    groups = groups_of(check_data(pd.concat([table, table[:10].round(2)])))
    assert sum([row, row + 1000] in groups for row in range(10)) >= 9 and len(groups) < 16


def test_a_search_in_cells_finds_what_an_exact_one_does(rng, monkeypatch):
    monkeypatch.setattr(neighbours, "MIN_CELL", 100)
    monkeypatch.setattr(neighbours, "BLOCK_CELLS", 2000)
    X = rng.normal(size=(1500, 8))
    X[1000:] = X[:500] + 0.02 * rng.normal(size=(500, 8))
    assert groups_of(check_data(X)) == [[row, row + 1000] for row in range(500)]
    asked = np.array([1400, 3, 700])
    np.testing.assert_array_equal(
        neighbours.nearest_rows(torch.tensor(X), asked, 4), KDTree(X).query(X[asked], 5)[1][:, 1:]
    )


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(size=(1500, 2)),
        lambda rng: rng.lognormal(0, 2, (1500, 3)),
        lambda rng: rng.standard_t(2, (1500, 5)),
        lambda rng: np.c_[rng.pareto(1.5, 1500) * (rng.random(1500) < 0.2), rng.normal(size=(1500, 4))],
        lambda rng: people(rng, 1500),
    ],
    ids=["plane", "lognormal", "student", "mostly zero", "mixed"],
)
def test_independent_rows_have_no_faults_whatever_their_tails(rng, draw):
    rows = check_data(draw(rng)).rows
    assert rows["outlier"].sum() <= 1 and (rows["duplicate_group"] >= 0).sum() <= 4


def test_outliers_of_each_kind(rng):
    table = people(rng, 1000).assign(b=lambda table: table["a"] + 0.05 * table["b"])
    table.loc[0, "income"], table.loc[1, "age"], table.loc[2, ["a", "b"]] = 1e10, -999, (2, -2)
    table.loc[3:7, [*"cd"]] = 7
    rows = check_data(table).rows
    assert flagged(rows["outlier"]) == sorted(rows["outlier_score"].nlargest(8).index) == [*range(8)]


def test_texts(rng):
    texts = sentences(rng, 300)
    texts[200:203] = texts[0].upper() + " ", texts[1].split(" ", 1)[1], texts[2][:20] + texts[2][21:]
    found = check_data(texts, X_test=[*sentences(rng, 60, "qrstuvwxyz"), texts[7] + "!"], backbone=None)
    assert groups_of(found) == [[0, 200], [1, 201], [2, 202]]
    assert found.test_rows["copy_of"].tolist() == [-1] * 60 + [7] and found.drifted
    assert groups_of(check_data([*texts[:6], texts[1] + "!"], backbone=None)) == [[1, 6]]
    vectors = rng.normal(size=(300, 16)) + 9 * (np.arange(300) == 5)[:, None]
    assert check_data(texts, embeddings=vectors).rows["outlier_score"].idxmax() == 5


def test_strangers_among_embeddings_stand_out_and_a_small_topic_does_not(rng):
    vectors = rng.normal(size=(2000, 200)) + 0.6
    vectors[:20] -= 0.8 + 0.6 * rng.normal(size=200)
    vectors[20:200] = 0.7 * vectors[20:200] + rng.normal(size=200)
    assert flagged(check_data(sentences(rng, 2000), embeddings=vectors).rows["outlier"][:200]) == [*range(20)]


def test_runs_of_letters_are_weighed_as_scikit_learn_does(rng, monkeypatch):
    monkeypatch.setattr(fields, "BLOCK_LETTERS", 500)
    texts = np.array([*sentences(rng, 30), "abc", "", "ééééé 很棒很棒很棒"], object)
    theirs = TfidfVectorizer(analyzer="char", ngram_range=(4, 4), sublinear_tf=True).fit_transform(texts)
    ours = fields._runs(texts)
    np.testing.assert_allclose((ours @ ours.T).toarray(), (theirs @ theirs.T).toarray(), atol=0.03)


def test_images(rng):
    images = load_digits().images[:500]
    images[400], images[401], images[402] = images[0], images[1] + 0.3 * rng.normal(size=(8, 8)), 16 - images[2]
    found = check_data(images[:450], X_test=np.concatenate([images[450:], 0.97 * images[9:10]]), backbone=None)
    assert groups_of(found) == [[0, 400], [1, 401]]
    assert found.rows["outlier"][402] and found.rows["outlier_score"].idxmax() == 402
    assert found.test_rows["copy_of"].tolist() == [-1] * 50 + [9]


def test_a_wide_sparse_matrix(rng):
    X = sparse.random_array((200, 50_000), density=0.001, format="csr", rng=rng)
    assert groups_of(check_data(X[[*range(200), 4]])) == [[4, 200]]


def test_test_rows_are_matched_by_name_and_drift_is_placed(rng):
    train, test = people(rng, 800), people(rng, 400)
    test = test.assign(a=test["a"] + 0.5, b=2 * test["b"], town=test["town"].replace("u", "new"))
    test.loc[:1] = train.loc[[5, 6]].set_axis([0, 1])
    found = check_data(train.assign(leak=train["c"] > 0), train["c"] > 0, test.assign(leak=test["c"] > 0).iloc[:, ::-1])
    assert flagged(found.test_rows["leaked"]) == [0, 1] and not groups_of(found)
    assert flagged(found.columns["drifted"]) == ["a", "b", "town"] and "leak" in flagged(found.columns["leaks_label"])
    assert found.columns["drift"]["a"] == pytest.approx(0.197, abs=0.06)  # 2Φ(¼) − 1
    assert "columns 'a', 'b', 'town'" in repr(found)
    with pytest.raises(ValueError, match="missing 1 column"):
        check_data(train, X_test=test.drop(columns="age"))


def test_a_change_of_correlation_alone_is_drift(rng):
    X, other = rng.normal(size=(2, 400, 3))
    other[:, 1] = 0.6 * other[:, 0] + 0.8 * other[:, 1]
    found = check_data(X, X_test=other)
    assert found.drifted and not found.columns["drifted"].any()
    both = np.vstack([X, other])
    white = np.c_[(both - both.mean(0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(both.T))).T, np.ones(800)]
    assert found.drift == pytest.approx(discrepancy(white[:400], white[400:]), rel=0.15)


def test_false_alarms_of_drift_stay_at_their_level(rng):
    def draw(n):  # Copies within a set must not count as evidence.
        return np.c_[rng.lognormal(size=(n, 3)), rng.poisson(0.1, n), rng.integers(3, size=n)].repeat(3, 0)

    alarms = [check_data(draw(60), X_test=draw(25)).drifted for _ in range(40)]
    assert np.mean(alarms) <= 2 * drift.LEVEL


def test_related_rows_join_copies_items_and_groups(rng):
    table = people(rng, 200)
    codes, column = related_rows(pd.concat([table] * 3))
    assert codes.tolist() == [*range(200)] * 3

    visits = pd.DataFrame(rng.normal(size=(150, 5)).repeat(4, 0) + 0.5 * rng.normal(size=(600, 5))).add_prefix("x")
    patient = rng.permutation(150).repeat(4)
    codes, column = related_rows(visits.assign(patient=[f"p{each}" for each in patient]))
    assert column == "patient" and np.array_equal(codes, np.arange(150).repeat(4))

    region = np.where(patient < 90, 0, patient)  # One value holds most rows.
    assert related_rows(visits.assign(region=region.astype(str), cost=9.0 * (region % 7)))[1] is None

    # A rounded measurement repeats too, and so does a merchant with unlike customers.
    codes, column = related_rows(visits.assign(size=(40 * visits["x0"]).round(), shop=rng.permutation(patient)))
    assert column is None and len(set(codes)) > 590
    assert related_rows(pd.concat([table[:3], table[:1]]), groups=["a", "b", "b", None])[0].tolist() == [0, 1, 1, 0]


def test_rows_that_chance_repeats_are_duplicates_but_not_related(rng):
    X = rng.integers(2, size=(500, 3))
    assert len(groups_of(check_data(X))) == 8 and len(set(related_rows(X)[0])) == 500


@pytest.mark.parametrize(
    "X",
    [
        [[1.0, 2.0]],
        np.ones((5, 2)),
        np.full((4, 2), np.nan),
        np.arange(6)[:, None],
        ["", ""],
        pd.DataFrame({"id": [*"abc"]}),
    ],
    ids=["one row", "constant", "all gaps", "a count", "empty texts", "an identifier"],
)
def test_the_least_data_gives_a_result(X):
    found = check_data(X, [0] * len(X), X, backbone=None)
    assert found.test_rows["leaked"].all() and not found.drifted and np.isfinite(found.rows["outlier_score"]).all()


@pytest.mark.parametrize(
    "y",
    [[["a", "b"], ["b", "a"], ["a"], []], np.array([[1, 0], [1, 0], [1, 0], [1, 1]]), torch.tensor([0.5, 0.51, 1, 2])],
    ids=["lists of tags", "rows by tags", "numbers"],
)
def test_conflicts_of_other_targets(y):
    X = np.array([[0.5, 1], [0.5, 1], [2, 3.5], [2, 3.5]])
    assert check_data(X, y).rows["conflict"].tolist() == [False, False, True, True]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="inconsistent numbers"):
        check_data(np.eye(3), [0, 1])
    with pytest.raises(ValueError, match="infinity"):
        check_data([[0.5, np.inf], [1, 2]])
    with pytest.raises(ValueError, match="2 features"):
        check_data(np.eye(3), X_test=np.eye(2))
