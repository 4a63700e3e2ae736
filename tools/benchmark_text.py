"""Compare robustgen with linear models on raw text whose labels are partly wrong.

    OMP_NUM_THREADS=1 python tools/benchmark_text.py reviews.csv questions.csv

Each file has the columns `text`, `y` (the given label), `y_true` (empty where unknown) and `split` (train or test).
Times are the CPU seconds of fitting, embedding included, with no cache.
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.classification import CleanLearning
from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, log_loss
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from robustgen import RobustClassifier
from robustgen.data.backbones import DEFAULTS


def cleanlab_on(features: object) -> Pipeline:
    linear = LogisticRegression(alpha=0.5, max_iter=200)
    return make_pipeline(features, CleanLearning(linear, seed=0, find_label_issues_kwargs={"n_jobs": 1}))


def tfidf() -> object:
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), max_features=30_000, sublinear_tf=True),
    )


def minilm() -> FunctionTransformer:
    model = SentenceTransformer(DEFAULTS["text"])
    return FunctionTransformer(lambda texts: 1.5 * model.encode(texts))


CONTENDERS = {
    "robustgen": lambda: RobustClassifier(random_state=0),
    "robustgen-no-backbone": lambda: RobustClassifier(backbone=None, random_state=0),
    "plain-tfidf": lambda: make_pipeline(tfidf(), LogisticRegression(alpha=0.5, max_iter=200)),
    "cleanlab-tfidf": lambda: cleanlab_on(tfidf()),
    "cleanlab-minilm": lambda: cleanlab_on(minilm()),
}


def measure(name: str, table: pd.DataFrame) -> dict[str, float]:
    classes = pd.Index(sorted(table["y_true"].dropna().unique()))
    train, test = table.query("split == 'train' and y.notna()"), table.query("split == 'test' and y_true.notna()")
    given, truth, answers = (classes.get_indexer(labels) for labels in (train["y"], train["y_true"], test["y_true"]))
    model, started = CONTENDERS[name](), time.process_time()
    model.fit(train["text"].fillna("").tolist(), given)
    seconds = time.process_time() - started
    new = test["text"].fillna("").tolist()
    # A pipeline cannot tell that CleanLearning is fitted.
    chances = (
        model[1].predict_proba(model[0].transform(new)) if isinstance(model, Pipeline) else model.predict_proba(new)
    )
    scores = {"error": 100 * np.mean(chances.argmax(1) != answers), "log loss": log_loss(answers, chances)}
    if name.startswith("robustgen"):
        doubt, flagged = model.label_issues_["p_wrong"], model.label_issues_["flagged"]
    elif name.startswith("cleanlab"):
        doubt, flagged = -model[-1].get_label_issues()["label_quality"], model[-1].get_label_issues()["is_label_issue"]
    else:
        return scores | {"seconds": seconds}
    known = truth >= 0
    wrong = (given != truth)[known]
    found = {"AP": average_precision_score(wrong, doubt[known]), "F1": f1_score(wrong, flagged[known])}
    return scores | found | {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    options = parser.parse_args()
    os.environ["ROBUSTGEN_CACHE_MB"] = "0"
    warnings.simplefilter("ignore")
    results = {}
    for path in options.files:
        for name in options.contenders:
            results[name, path.name] = measure(name, pd.read_csv(path))
            print(path.name, name, pd.Series(results[name, path.name]).round(3).to_dict(), flush=True)
    by_contender = pd.DataFrame(results).T.groupby(level=0)
    print(by_contender.mean().assign(seconds=by_contender["seconds"].sum()).round(3).to_string())


if __name__ == "__main__":
    main()
