"""Solves Wasserstein-robust logistic regression by Newton's method with conjugate gradients.

With logits z and class vectors w, the convex program (after Shafieezadeh-Abadeh et al., 2015) is

    minimise    t + mean[ logsumexp(z) + max_k(−z_k − t·(label_cost/radius)·1[k ≠ y]) ]
    subject to  radius·‖w_j − w_k‖ ≤ t  for all classes j and k

The constraints get a logarithmic barrier. Each row's maximum is the adversary's choice of label weights; a round
charges it for leaving its last choice, which makes the objective smooth (the method of multipliers).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from robustgen.ball import WassersteinBall
from robustgen.ball.duals import worst_loss

WARM_START_ROWS = 50_000
BLOCK_WORK = 1e9  # Multiplications that one preconditioner may take, however small the data.


class Solution(NamedTuple):
    weights: np.ndarray  # (n_classes, n_features + 1), the intercept last.
    value: float
    n_steps: int
    gap: float


class _Round(NamedTuple):
    plan: np.ndarray  # The adversary's last label weights, (n_classes, n_rows).
    charge: float
    barrier: float  # The duality gap that the barriers leave.


@dataclass
class _Problem:
    design: Any  # (n_rows, width), dense or CSR; the last column is 1.
    other: np.ndarray  # (n_classes, n_rows): 1 where the class is not the row's label.
    mass: np.ndarray  # (n_rows,), summing to 1.
    squares: np.ndarray  # (width,): each column's mean square.
    radius: float
    flip_rate: float  # label_cost / radius, or 0 if labels are fixed.

    def split(self, theta: np.ndarray) -> tuple[np.ndarray, float]:
        return theta[:-1].reshape(len(self.other), -1), theta[-1]

    def logits(self, W: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(W @ self.design.T)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("kn,kn->n", a, b)


def _softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-sum-exp and the softmax of each column."""
    top = logits.max(0)
    weights = np.exp(np.maximum(logits - top, -100))  # Subnormal numbers are very slow.
    total = weights.sum(0)
    return top + np.log(total), weights / total


def _above_level(points: np.ndarray) -> np.ndarray:
    """Shift each column so that its positive part sums to 1, which is its projection on the simplex (Michelot)."""
    level, n_before = points.max(0) - 1, -1
    while True:
        kept = points > level
        n_kept = int(np.count_nonzero(kept))
        if n_kept == n_before:
            return points - level
        level, n_before = np.maximum(level, (_dot(kept, points) - 1) / kept.sum(0)), n_kept


def _spread(pairs: np.ndarray, W: np.ndarray) -> np.ndarray:
    """``Σ_k pairs[j, k]·(w_j − w_k)`` for each class j, without the intercept."""
    matrix = squareform(pairs, checks=False)
    result = (np.diag(matrix.sum(1)) - matrix) @ W
    result[:, -1] = 0
    return result


class _Point:
    """One round's objective at `theta`, with its derivatives. Its `value` is infinite outside the constraints.

    `theta` holds the class vectors W and then t. For each row, p is the model's probabilities and q the adversary's
    label weights. For each pair of classes, `room` is the constraint's slack and `pull` the barrier's force.
    """

    def __init__(self, problem: _Problem, theta: np.ndarray, round: _Round) -> None:
        self.problem, self.theta, self.round, self.value = problem, theta, round, math.inf
        self.W, self.t = problem.split(theta)
        lengths = problem.radius * pdist(self.W[:, :-1])
        if not self.t > lengths.max():
            return
        self.room = (self.t - lengths) * (self.t + lengths)
        self.pull = round.barrier / len(lengths) / self.room
        logits = problem.logits(self.W)
        normaliser, self.p = _softmax(logits)
        price = self.t * problem.flip_rate if problem.flip_rate else 1e30
        flips = logits + price * problem.other
        best = flips.min(0)
        self.height = _above_level(round.plan + (best - flips) / round.charge)
        self.q = np.maximum(self.height, 0)
        self.regret, moved = problem.mass @ _dot(self.q, flips - best), self.q - round.plan
        rows = problem.mass @ (normaliser - best - round.charge / 2 * _dot(moved, moved)) - self.regret
        self.value = self.t + rows - round.barrier / 2 * np.log(self.room).mean()

    def _gather(self, p: np.ndarray, q: np.ndarray, on_weights: np.ndarray, on_t: float) -> np.ndarray:
        problem = self.problem
        on_weights = problem.radius**2 * on_weights + ((p - q) * problem.mass) @ problem.design
        return np.append(on_weights, on_t - problem.flip_rate * _dot(q, problem.other) @ problem.mass)

    def gradient(self) -> np.ndarray:
        return self._gather(self.p, self.q, _spread(self.pull, self.W), 1 - self.t * self.pull.sum())

    def hessian(self, caution: float) -> tuple[Callable, Callable]:
        """The product with the Hessian, and a preconditioner for it.

        A label that the adversary nearly uses has no curvature yet, and Newton steps stall on such kinks one at a
        time. So it is given some in advance, if it is within about `caution` of being used.
        """
        problem, damping = self.problem, 1e-4 * caution
        stiffness = caution / (caution + (self.q - self.height)) / self.round.charge
        share = stiffness / stiffness.sum(0)

        def product(direction: np.ndarray) -> np.ndarray:
            V, t = problem.split(direction)
            logits = problem.logits(V)
            flips = logits + t * problem.flip_rate * problem.other
            p = self.p * (logits - _dot(self.p, logits)) + damping * logits
            q = stiffness * (_dot(share, flips) - flips)
            inner = self.W[:, :-1] @ V[:, :-1].T
            inner = inner.diagonal() - inner
            stretch = problem.radius**2 * squareform(inner + inner.T, checks=False)
            pull = 2 * self.pull * (stretch - self.t * t) / self.room
            on_t = -t * self.pull.sum() - self.t * pull.sum()
            return self._gather(p, q, _spread(self.pull, V) + _spread(pull, self.W), on_t)

        kinks = stiffness * (1 - share)
        on_t = problem.flip_rate**2 * _dot(kinks, 1 - problem.other) @ problem.mass
        return product, self._inverse(kinks + damping, on_t + self.pull @ (2 * self.t**2 / self.room - 1))

    def _inverse(self, extra: Any, on_t: float) -> Callable:
        """Inverts the Hessian's block for each class, on a sample of the rows, or its diagonal if blocks are large."""
        problem = self.problem
        n_rows, width = problem.design.shape
        rows, size = (self.p * (1 - self.p) + extra) * problem.mass, 20 * width
        ridge = np.outer(problem.radius**2 * squareform(self.pull).sum(1), np.arange(width) < width - 1) + 1e-100
        work = width**2 * (4 * width + min(n_rows, size))
        if len(rows) == 2 or len(rows) * work > BLOCK_WORK:  # The classes share one block.
            rows, ridge = rows.mean(0, keepdims=True), ridge.mean(0, keepdims=True)
        if work > BLOCK_WORK + 5000 * problem.design.size:
            squares = problem.design.power(2) if sparse.issparse(problem.design) else problem.design**2
            diagonal = np.append(np.broadcast_to(rows @ squares + ridge, self.W.shape), on_t)
            return lambda residual: residual / diagonal
        blocks = []
        for weights, floor in zip(rows, ridge, strict=True):
            unit, part = weights.sum() / size, problem.design
            if n_rows > size:  # Systematic sampling in proportion to curvature, much of which sits on a few rows.
                chosen = weights.cumsum().searchsorted((np.arange(size) + 0.5) * unit)
                chosen, counts = np.unique(chosen, return_counts=True)
                part, weights = part[chosen], counts * unit
            part = (part.toarray() if sparse.issparse(part) else part) * np.sqrt(weights)[:, None]
            blocks.append(part.T @ part + np.diag(floor + 0.01 * unit * problem.squares))
        inverses = np.linalg.inv(blocks)
        return lambda residual: np.append(
            residual[:-1].reshape(len(inverses), -1, width) @ inverses, residual[-1] / on_t
        )

    def gaps(self, gradient: np.ndarray) -> tuple[float, float]:
        """The two parts of the duality gap: objective minus Lagrangian, and about how far the latter can still fall.

        The Newton decrement would not do for the second: it includes the smoothing's stiffness, and so looks small
        far from the optimum.
        """
        # The Lagrangian is linear in t, so its slope there counts for as far as t may still move.
        unfinished = gradient @ self._inverse(1e-4, math.inf)(gradient) + abs(gradient[-1]) * (self.t / 10 + 0.01)
        return self.regret + self.round.barrier, unfinished


def _newton_step(gradient: np.ndarray, product: Callable, precondition: Callable) -> np.ndarray:
    """Preconditioned conjugate gradients, until the residual has shrunk tenfold.

    SciPy's `cg` measures that residual without the preconditioner, which makes it depend on the features' units.
    """
    step, residual = np.zeros_like(gradient), -gradient
    direction = precondition(residual)
    size = first = residual @ direction
    for _ in range(200):
        bent = product(direction)
        if not (curvature := direction @ bent) > 0:
            break
        step += size / curvature * direction
        residual = residual - size / curvature * bent
        solved = precondition(residual)
        size, previous = residual @ solved, size
        if size < 0.01 * first:
            break
        direction = solved + size / previous * direction
    return step


def _start(problem: _Problem, tol: float, max_iter: int) -> _Point:
    """Zero weights or, for many rows, the solution on a tenth of them."""
    n_classes, n_rows = problem.other.shape
    theta = np.append(np.zeros(n_classes * problem.design.shape[1]), 0.1)
    if n_rows < max(WARM_START_ROWS, 100 * len(theta)):
        return _Point(problem, theta, _Round(1 - problem.other, 4.0, 0.1))
    rows = np.union1d(np.random.default_rng(0).choice(n_rows, n_rows // 10), problem.other.argmin(1))
    mass = problem.mass[rows] / problem.mass[rows].sum()
    part = replace(problem, design=problem.design[rows], other=problem.other[:, rows], mass=mass)
    warm = _solve(part, max(tol, 1e-4), max_iter)[0]
    return _Point(problem, warm.theta, warm.round._replace(plan=1 - problem.other))


def _solve(problem: _Problem, tol: float, max_iter: int) -> tuple[_Point, int, float]:
    """Return the last point, the number of Newton steps on all the rows, and the duality gap."""
    point, caution = _start(problem, tol, max_iter), 0.1
    gradient, n_steps, gap = point.gradient(), 0, math.inf
    while gap > tol and n_steps < max_iter:
        step, length = _newton_step(gradient, *point.hessian(caution)), 1.0
        promised = -gradient @ step
        while length > 1e-10:
            trial = _Point(problem, point.theta + length * step, point.round)
            if trial.value <= point.value - 0.1 * length * promised + 1e-14:
                point = trial
                break
            length /= 3
        caution = max(caution / 3, 1e-8) if length == 1 else min(2 * caution / length, 1.0)
        gradient = point.gradient()
        slack, unfinished = point.gaps(gradient)
        unfinished = max(unfinished, promised * (1 - length))
        n_steps, gap = n_steps + 1, slack + unfinished
        if gap > tol and unfinished < 2 * slack:
            # A barrier far below the rest of the gap pins the iterates to a constraint, and one that rises cycles.
            barrier = min(point.round.barrier, max((slack + promised) / 5, tol / 3))
            point = _Point(problem, point.theta, _Round(point.q, max(point.round.charge / 2, 0.02), barrier))
            gradient = point.gradient()
    return point, n_steps, gap


def fit_logistic(
    X: Any, codes: np.ndarray, weights: np.ndarray, ball: WassersteinBall, tol: float, max_iter: int
) -> Solution:
    """Minimise the worst-case cross-entropy over `ball`, around the rows `X` with class numbers `codes`."""
    ones, mass = np.ones((len(codes), 1)), weights / weights.sum()
    if sparse.issparse(X):
        design, centre = sparse.hstack([X, ones], format="csr"), np.zeros(X.shape[1] + 1)
        squares = mass @ design.power(2)
    else:
        design = np.hstack([X, ones])
        centre = np.append(mass @ design[:, :-1], 0)
        design -= centre  # The intercept is free, so this changes only the conditioning.
        squares = np.einsum("n,nd,nd->d", mass, design, design)
    other = (np.arange(codes.max() + 1)[:, None] != codes).astype(float)
    flip_rate = ball.label_cost / ball.radius if ball.radius > 0 and ball.label_cost < math.inf else 0.0
    problem = _Problem(design, other, mass, squares, ball.radius, flip_rate)
    point, n_steps, gap = _solve(problem, tol, max_iter)
    W = point.W - point.W.mean(0)
    logits = problem.logits(W)
    own = logits[codes, np.arange(len(codes))]
    losses, slope = _softmax(logits)[0] - own, pdist(W[:, :-1]).max()
    value = worst_loss(losses, own - logits.min(0), slope, ball.radius, ball.label_cost, mass)[0]
    W[:, -1] -= W @ centre
    return Solution(W, value, n_steps, gap)
