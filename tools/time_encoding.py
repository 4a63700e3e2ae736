"""Time the encoders in CPU seconds, and compare hashed text with TF-IDF.

Usage: python tools/time_encoding.py [TEXT.npz ...], each file holding text_train, y_true, text_test and y_test.
"""

import sys
import time
import timeit
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from robustgen.core.model import chunks
from robustgen.data.encoding import fit_encoder


def seconds(job: Callable[[], object], number: int = 1) -> float:
    return min(timeit.repeat(job, timer=time.process_time, number=number, repeat=3)) / number


def time_tables() -> None:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1_000_000, 100), np.float32)
    encoder = fit_encoder(X)
    print(f"fit, 1,000,000 x 100: {seconds(lambda: fit_encoder(X)):.2f} s")
    print(f"stream: {len(X) / seconds(lambda: sum(map(len, chunks(encoder.read(X))))):,.0f} rows/s")
    numeric = pd.DataFrame(X[:1000]).add_prefix("x")
    mixed = numeric.iloc[:, :6].assign(**{f"c{j}": rng.choice(list("abcde"), 1000) for j in range(8)})
    bag = sparse.random_array((500, 50_000), density=0.001, format="csr", rng=rng)
    for name, table in {"array": X[:1000], "numeric DataFrame": numeric, "mixed DataFrame": mixed, "CSR": bag}.items():
        transform, row = fit_encoder(table).transform, table[:1]
        print(f"one row, {name}: {1e6 * seconds(lambda f=transform, x=row: f(x), 1000):.0f} µs")


def compare_text(path: str) -> None:
    data = np.load(path)
    texts = data["text_train"], data["text_test"]
    encoder, tfidf = fit_encoder(texts[0], backbone=None), TfidfVectorizer(ngram_range=(1, 2)).fit(texts[0])
    for name, (train, test) in {
        "hashed": [encoder.transform(part).numpy() / encoder.shape[0] ** 0.5 for part in texts],
        "TF-IDF": [tfidf.transform(part) for part in texts],
    }.items():
        model = LogisticRegression(C=10, max_iter=300).fit(train, data["y_true"])
        print(f"{path}, {name}: {100 * model.score(test, data['y_test']):.1f}% accurate")


if __name__ == "__main__":
    time_tables()
    for path in sys.argv[1:]:
        compare_text(path)
