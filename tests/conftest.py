import gc

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, make_blobs
from sklearn.model_selection import train_test_split

from robustgen.data.corruptions import symmetric_noise

torch.set_num_threads(1)  # The networks here are small, and the test processes share the cores.


def pytest_collection_finish():
    gc.freeze()  # Every collection would otherwise walk all that the libraries have imported.


@pytest.fixture(scope="session")
def blobs():
    """Three separate classes, a quarter of their labels wrong: X, y, truth."""
    X, truth = make_blobs(600, centers=5 * np.eye(3, 4), random_state=0)
    return X, symmetric_noise(truth, 0.25), truth


@pytest.fixture(scope="session")
def digits():
    """X, X_test, y, y_test."""
    return train_test_split(*load_digits(return_X_y=True), test_size=0.3, random_state=0)
