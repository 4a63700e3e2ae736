"""Keeping NumPy's and SciPy's threads out of torch's way."""

from collections.abc import Callable

import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded to be found.
from threadpoolctl import ThreadpoolController

_CONTROLLER = ThreadpoolController()


def on_one_blas_thread[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For many small products, which gain nothing from more. Idle threads spin, and take the cores from the rest."""
    return _CONTROLLER.wrap(limits=1, user_api="blas")(function)
