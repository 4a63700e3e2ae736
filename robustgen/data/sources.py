"""Data sets by name, for configs and examples."""

import gzip
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from robustgen.core.words import nearest

BUNDLED = ("breast_cancer", "digits", "iris", "wine")
TORCHVISION = {name.lower(): name for name in ("MNIST", "CIFAR10", "CIFAR100", "USPS", "CelebA")}
TORCHVISION["fashion_mnist"] = "FashionMNIST"
RING_CENTRES = np.column_stack([wave(2 * np.pi * np.arange(9) / 9) for wave in (np.cos, np.sin)])
RING_SIGMA = 0.05


@dataclass(frozen=True)
class Split:
    """Training and test rows. Where `y_train` is known to be noisy, `y_true` may hold its clean labels, for scoring."""

    X_train: Any
    y_train: Any
    X_test: Any = None
    y_test: Any = None
    y_true: Any = None
    votes: Any = None


def load_source(
    name: str | Path,
    *,
    root: str | Path = "datasets",
    download: bool = False,
    label: str | None = None,
    label_file: str | Path | None = None,
    test_size: float = 0.25,
    seed: int = 0,
) -> Split:
    """Load a data set by name, or an .npz file that holds X and y, or X_train, y_train, X_test and y_test.

    Parameters
    ----------
    root, download : where torchvision keeps its files, or a folder of gzipped idx files; whether it may fetch them
    label : the key of the training labels in the .npz file or in `label_file`, or CelebA's attribute ("Smiling")
    label_file : a CIFAR-N file (.pt or .npz), whose labels replace those of the training rows
    test_size, seed : how scikit-learn's bundled sets are divided

    Examples
    --------
    >>> load_source("iris").X_train.shape
    (112, 4)
    """
    name = str(name)
    if name.endswith(".npz"):
        split = _from_npz(name, None if label_file else label)
    elif name in BUNDLED:
        from sklearn import datasets, model_selection

        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        X, X_test, y, y_test = model_selection.train_test_split(
            X, y, test_size=test_size, random_state=seed, stratify=y
        )
        split = Split(X, y, X_test, y_test)
    elif name == "ring":
        split = Split(*ring(10_000, seed), *ring(10_000, seed + 1))
    elif name in TORCHVISION:
        train, test = (_from_torchvision(name, Path(root), part, download, label) for part in (True, False))
        split = Split(*train, *test)
    else:
        raise ValueError(f"No data set is called {name!r}. {nearest(name, [*BUNDLED, *TORCHVISION, 'ring'])}")
    return split if label_file is None else _with_labels(split, Path(label_file), label)


def ring(n: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Draw `n` points, and the mode of each, from nine Gaussians with σ = 0.05 evenly spaced on the unit circle."""
    rng = np.random.default_rng(seed)
    modes = rng.integers(len(RING_CENTRES), size=n)
    return RING_CENTRES[modes] + RING_SIGMA * rng.standard_normal((n, 2)), modes


def pick(arrays: Any, path: object, *keys: str) -> np.ndarray:
    """The first of `keys` that the file has."""
    for key in keys:
        if key in arrays:
            return np.asarray(arrays[key])
    raise ValueError(f"{path} has no array called {keys[0]!r}. {nearest(keys[0], arrays)}")


def _from_npz(path: str, label: str | None) -> Split:
    with np.load(path) as arrays:
        X = pick(arrays, path, "X", "X_train")
        y = pick(arrays, path, *([label] if label else ["y", "y_train", "y_noisy"]))
        X_test, y_test = (arrays["X_test"], pick(arrays, path, "y_test")) if "X_test" in arrays else (None, None)
        return Split(X, y, X_test, y_test, arrays.get("y_true"), arrays.get("votes"))


def _from_torchvision(name: str, root: Path, train: bool, download: bool, label: str | None) -> tuple[Any, np.ndarray]:
    stem = "train" if train else "t10k"
    if name.endswith("mnist") and (images := root / f"{stem}-images-idx3-ubyte.gz").exists():
        X = np.frombuffer(gzip.decompress(images.read_bytes()), np.uint8, offset=16)
        y = np.frombuffer(gzip.decompress((root / f"{stem}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
        return X.reshape(-1, 28, 28), y.astype(int)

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
    return data, pick(dict(zip(data.attr_names, data.attr.T, strict=False)), "CelebA", label or "Smiling")


def _with_labels(split: Split, path: Path, label: str | None) -> Split:
    import torch

    if path.suffix == ".npz":
        with np.load(path) as file:
            arrays = dict(file)
    else:
        # The official files pickle numpy arrays under numpy 1's module name. Allow that much and nothing else.
        rebuild = np.empty(0).__reduce__()[0]
        allowed: list[Any] = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
        with torch.serialization.safe_globals([*allowed, *(type(np.dtype(code)) for code in "bBhilq")]):
            arrays = torch.load(path, weights_only=True)
    noisy = pick(arrays, path, *([label] if label else ["aggre_label", "noisy_label", "y_noisy"]))
    clean = arrays.get("clean_label", arrays.get("y_true", split.y_train))
    if len(noisy) != len(split.y_train) or not np.array_equal(clean, split.y_train):
        raise ValueError(f"The labels in {path} belong to other images, or to the same ones in another order.")
    annotators = [arrays[key] for key in sorted(arrays) if key.startswith("random_label")]
    votes = np.column_stack(annotators) if annotators else arrays.get("votes")
    return replace(split, y_train=noisy, y_true=split.y_train, votes=votes)
