"""Keeping NumPy's and SciPy's threads out of torch's way."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded to be found.
from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
T = TypeVar("T")

_CONTROLLER = ThreadpoolController()


def on_one_blas_thread(function: Callable[P, T]) -> Callable[P, T]:
    """For many small products, which gain nothing from more. Idle threads spin, and take the cores from the rest."""
    return _CONTROLLER.wrap(limits=1, user_api="blas")(function)
