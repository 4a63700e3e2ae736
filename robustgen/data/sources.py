"""Data sets by name, for configs and examples."""

import difflib
import gzip
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

BUNDLED = ("breast_cancer", "digits", "iris", "wine")
TORCHVISION = {
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "usps": "USPS",
}
NAMES = (*BUNDLED, *TORCHVISION, "celeba", "ring")
RING_CENTRES = np.column_stack([wave(2 * np.pi * np.arange(9) / 9) for wave in (np.cos, np.sin)])
RING_SIGMA = 0.05


@dataclass(frozen=True)
class Split:
    """Training and test rows. Where `y_train` is known to be noisy, `y_true` may hold its clean labels, for scoring."""

    X_train: Any
    y_train: Any
    X_test: Any
    y_test: Any
    y_true: Any = None
    votes: Any = None


def load_source(
    name: str | os.PathLike[str],
    *,
    root: str | os.PathLike[str] = "data",
    download: bool = False,
    labels: str | None = None,
    label_file: str | os.PathLike[str] | None = None,
    test_size: float = 0.25,
    seed: int = 0,
) -> Split:
    """Load a data set as training and test parts.

    Parameters
    ----------
    name : str or path
        One of `NAMES`, or an .npz file holding X and y, or X_train, y_train, X_test and y_test.
    root, download
        Where torchvision keeps its files, and whether it may fetch them. For "mnist" and "fashion_mnist", `root`
        may also be a folder with the four gzipped idx files.
    labels : str, optional
        The key of the training labels in the .npz file or in `label_file`, such as "worse_label", or the attribute
        of CelebA to classify ("Smiling" by default).
    label_file : path, optional
        A CIFAR-N file (.pt or .npz), whose labels replace those of the training rows.
    test_size, seed
        For data that comes undivided.

    Examples
    --------
    >>> load_source("iris").X_train.shape
    (112, 4)
    """
    name = os.fspath(name)
    if name.endswith(".npz"):
        split = _from_npz(name, None if label_file else labels, test_size, seed)
    elif name in BUNDLED:
        from sklearn import datasets

        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        split = _divide(X, y, test_size, seed)
    elif name == "ring":
        split = Split(*ring(10_000, seed), *ring(10_000, seed + 1))
    elif name in NAMES:
        train, test = (
            _from_torchvision(name, Path(root).expanduser(), part, download, labels) for part in (True, False)
        )
        split = Split(*train, *test)
    else:
        nearest = difflib.get_close_matches(name.lower(), NAMES, 1, 0)[0]
        raise ValueError(
            f"No data set is called {name!r}. Did you mean {nearest!r}? Use an .npz file or one of {NAMES}."
        )
    return split if label_file is None else _with_labels(split, Path(label_file), labels)


def ring(n: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Draw `n` points, and the mode of each, from nine Gaussians with σ = 0.05 evenly spaced on the unit circle."""
    rng = np.random.default_rng(seed)
    modes = rng.integers(len(RING_CENTRES), size=n)
    return RING_CENTRES[modes] + RING_SIGMA * rng.standard_normal((n, 2)), modes


def _divide(X: np.ndarray, y: np.ndarray, test_size: float, seed: int) -> Split:
    from sklearn.model_selection import train_test_split

    strata = y if np.unique(y, return_counts=True)[1].min() > 1 else None
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=test_size, random_state=seed, stratify=strata)
    return Split(X_train, y_train, X_test, y_test)


def _pick(arrays: Any, path: object, *keys: str) -> np.ndarray:
    """The first of `keys` that the file has."""
    for key in keys:
        if key in arrays:
            return np.asarray(arrays[key])
    raise ValueError(f"{path} has no array called {keys[0]!r}. It has: {', '.join(arrays)}.")


def _from_npz(path: str, labels: str | None, test_size: float, seed: int) -> Split:
    with np.load(path, allow_pickle=False) as arrays:
        if "X_train" not in arrays:
            return _divide(_pick(arrays, path, "X"), _pick(arrays, path, labels or "y"), test_size, seed)
        y = _pick(arrays, path, *([labels] if labels else ["y_train", "y_noisy"]))
        test = _pick(arrays, path, "X_test"), _pick(arrays, path, "y_test")
        return Split(arrays["X_train"], y, *test, arrays.get("y_true"), arrays.get("votes"))


def _from_torchvision(name: str, root: Path, train: bool, download: bool, labels: str | None) -> tuple[Any, np.ndarray]:
    stem = "train" if train else "t10k"
    if name.endswith("mnist") and (root / f"{stem}-images-idx3-ubyte.gz").exists():
        X, y = (
            gzip.decompress((root / f"{stem}-{part}-ubyte.gz").read_bytes()) for part in ("images-idx3", "labels-idx1")
        )
        return np.frombuffer(X, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(y, np.uint8, offset=8).astype(
            int
        )

    from torchvision import datasets, transforms

    try:
        if name != "celeba":
            data = getattr(datasets, TORCHVISION[name])(str(root), train=train, download=download)
            return np.asarray(data.data), np.asarray(data.targets)
        face = transforms.Compose([transforms.CenterCrop(178), transforms.Resize(64)])
        data = datasets.CelebA(str(root), "train" if train else "test", transform=face, download=download)
    except (RuntimeError, OSError) as error:
        advice = "" if download else " Set download to true to fetch it."
        raise FileNotFoundError(f"Could not load {name} from {root}.{advice} ({error})") from error
    return data, _pick(dict(zip(data.attr_names, data.attr.T, strict=False)), "CelebA", labels or "Smiling")


def _with_labels(split: Split, path: Path, labels: str | None) -> Split:
    if path.suffix == ".npz":
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    else:
        # The official files pickle numpy arrays under numpy 1's module name. Allow that much and nothing else.
        rebuild = np.empty(0).__reduce__()[0]
        allowed: list[Any] = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
        with torch.serialization.safe_globals([*allowed, *(type(np.dtype(code)) for code in "bBhilq")]):
            arrays = torch.load(path, weights_only=True)
    noisy = _pick(arrays, path, *([labels] if labels else ["aggre_label", "noisy_label", "y_noisy"]))
    clean = arrays.get("clean_label", arrays.get("y_true", split.y_train))
    if len(noisy) != len(split.y_train) or not np.array_equal(clean, split.y_train):
        raise ValueError(f"The labels in {path} belong to other images, or to the same ones in another order.")
    annotators = [arrays[key] for key in sorted(arrays) if key.startswith("random_label")]
    votes = np.column_stack(annotators) if annotators else arrays.get("votes")
    return replace(split, y_train=noisy, y_true=split.y_train, votes=votes)
