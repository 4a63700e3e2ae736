"""CatBoost as the benchmarks run it."""

import pandas as pd
from catboost import CatBoostClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import train_test_split


def boosted(make, X, y, stratify=None, **settings):
    """A CatBoost model of the class `make`, on the raw columns, stopped early on a fifth of the rows."""
    X, X_check, y, y_check = train_test_split(X, y, test_size=0.2, stratify=stratify, random_state=0)
    levels = list(X.select_dtypes(exclude="number")) if isinstance(X, pd.DataFrame) else None
    model = make(1000, 0.06, cat_features=levels, one_hot_max_size=16, allow_writing_files=False, **settings)
    return model.fit(X, y, eval_set=(X_check, y_check), early_stopping_rounds=30, verbose=0)


class CatBoost(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.model_ = boosted(CatBoostClassifier, X, y, stratify=y)
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)
