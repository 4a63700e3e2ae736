"""Exact Wasserstein-robust logistic regression."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_consistent_length, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from robustgen.ball import WassersteinBall
from robustgen.ball.logistic import fit_logistic
from robustgen.ball.models import GIVEN_SPACE
from robustgen.core.arrays import as_array
from robustgen.core.fingerprint import Fingerprint
from robustgen.core.stored import storable
from robustgen.io.models import Saveable


@storable(
    "robust-logistic",
    "n_features_in_ coef_ intercept_ classes_ ball_ fingerprint_ worst_case_loss_ n_iter_",
    optional="feature_names_in_",
)
class RobustLogisticRegression(Saveable, ClassifierMixin, BaseEstimator):
    """The linear model with the least cross-entropy under the worst distribution in a Wasserstein ball.

    It minimises ``sup{E_Q loss : W(Q, data) ≤ radius}`` for the cost ``‖x' − x‖₂ + label_cost·1[y' ≠ y]``, on the
    features as given and with a free intercept. Scale the features first if their units differ.

    Parameters
    ----------
    radius : float, default=0.02
        0 gives unpenalised logistic regression.
    label_cost : float, default=1
        The adversary can flip a share ``radius / label_cost`` of the labels. Infinity keeps them fixed.
    tol : float, default=1e-5
        The duality gap at which the solver stops.
    max_iter : int, default=1000
        The most Newton steps.

    Attributes
    ----------
    coef_ : array of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : array of shape (n_classes,), or (1,)
    worst_case_loss_ : float
        The exact objective at `coef_` and `intercept_`.
    ball_ : WassersteinBall
    classes_, n_features_in_, feature_names_in_, n_iter_
        As in scikit-learn.

    Examples
    --------
    >>> X, y = [[2.0], [1.0], [-1.0], [0.5]], ["yes", "yes", "no", "no"]
    >>> model = RobustLogisticRegression(radius=0.05, label_cost=1.0).fit(X, y)
    >>> model.predict([[3.0], [-2.0]]).tolist()
    ['yes', 'no']
    >>> round(model.worst_case_loss_, 4) == round(model.ball_.worst_case_loss(model, X, y).value, 4)
    True
    """

    def __init__(self, radius: float = 0.02, label_cost: float = 1.0, tol: float = 1e-5, max_iter: int = 1000) -> None:
        self.radius = radius
        self.label_cost = label_cost
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on dense or sparse `X`. `sample_weight` is each row's mass in the ball's centre."""
        ball = WassersteinBall(self.radius, self.label_cost, GIVEN_SPACE)
        check_scalar(self.tol, "tol", (int, float), min_val=0, include_boundaries="neither")
        check_scalar(self.max_iter, "max_iter", (int, np.integer), min_val=1)
        X, y, sample_weight = map(_on_host, (X, y, sample_weight))
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32])
        check_classification_targets(y)
        weights = np.ones(len(y))
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=float, ensure_non_negative=True)
            check_consistent_length(y, weights)
            if weights.ndim != 1 or not weights.any():
                raise ValueError("sample_weight must hold one weight for each row, and not all of them zero.")
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; at least two are needed.")
        solution = fit_logistic(X, codes, weights, ball, self.tol, self.max_iter)
        if solution.gap > self.tol:
            message = f"Stopped after max_iter={self.max_iter} steps with a duality gap of about {solution.gap:.2g}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        W = np.diff(solution.weights, axis=0) if len(classes) == 2 else solution.weights
        self.coef_, self.intercept_ = W[:, :-1].copy(), W[:, -1].copy()
        self.classes_, self.ball_, self.fingerprint_ = classes, ball, Fingerprint.of(X, codes)
        self.worst_case_loss_, self.n_iter_ = solution.value, solution.n_steps
        return self

    def encode(self, X: Any) -> np.ndarray | sparse.csr_array:
        """`X`, validated. This model measures its radius in the features as given."""
        check_is_fitted(self, "coef_")
        return validate_data(self, _on_host(X), accept_sparse="csr", dtype=[np.float64, np.float32], reset=False)

    def decision_function(self, X: Any) -> np.ndarray:
        """The logits, ``(n_rows, n_classes)``; for two classes the log-odds of the second, ``(n_rows,)``."""
        logits = self.encode(X) @ self.coef_.T + self.intercept_
        return logits[:, 0] if len(self.coef_) == 1 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities, ``(n_rows, n_classes)``, in the order of `classes_`."""
        logits = self.decision_function(X)
        return special.softmax(np.outer(logits, [0, 1]) if logits.ndim == 1 else logits, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        logits = self.decision_function(X)
        return self.classes_[(logits > 0).astype(int) if logits.ndim == 1 else logits.argmax(1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _on_host(values: Any) -> Any:
    """scikit-learn's checks cannot read a tensor that has a gradient or is on a GPU."""
    return as_array(values) if isinstance(values, Tensor) else values
