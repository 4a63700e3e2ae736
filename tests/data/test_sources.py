import bz2
import fractions
import gzip
import pickle
import zipfile

import numpy as np
import pytest
import torch

from robustgen.data.sources import RING_CENTRES, load_source


def test_bundled_sets_are_split_by_class():
    split = load_source("iris", test_size=0.2)
    assert np.bincount(split.y_test).tolist() == [10] * 3 and split.X_train.shape == (120, 4)


def test_the_ring_has_nine_modes_of_the_stated_size():
    split = load_source("ring")
    assert len(set(split.y_train)) == 9 and np.allclose(np.linalg.norm(RING_CENTRES, axis=1), 1)
    assert (split.X_train - RING_CENTRES[split.y_train]).std() == pytest.approx(0.05, rel=0.03)


def test_idx_files(tmp_path):
    images = np.arange(2 * 784).astype(np.uint8)
    for stem in ["train", "t10k"]:
        (tmp_path / f"{stem}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + images.tobytes()))
        (tmp_path / f"{stem}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + bytes([7, 2])))
    split = load_source("fashion_mnist", root=tmp_path)
    assert (split.X_test == images.reshape(2, 28, 28)).all() and split.y_train.tolist() == [7, 2]


def test_a_torchvision_loader(tmp_path):
    for name in ["usps.bz2", "usps.t.bz2"]:
        (tmp_path / name).write_bytes(bz2.compress(("4 " + " ".join(f"{i}:1" for i in range(256))).encode()))
    split = load_source("usps", root=tmp_path)
    assert (split.X_train == np.full((1, 16, 16), 255)).all() and split.y_test.tolist() == [3]


@pytest.mark.parametrize("name", ["mnist", "cifar100", "celeba"])
def test_absent_data_says_how_to_get_it(name, tmp_path):
    with pytest.raises(FileNotFoundError, match="download"):
        load_source(name, root=tmp_path)


def test_a_mistyped_name_gets_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'fashion_mnist'"):
        load_source("Fashion-MNIST")


def test_cifar_n_labels_load_without_running_code(tmp_path):
    clean, data, file = np.arange(6) % 3, tmp_path / "data.npz", tmp_path / "labels.pt"
    np.savez(data, X_train=np.eye(6), y_train=clean, X_test=np.eye(6), y_test=clean)
    labels = {"clean_label": clean, "worse_label": clean[::-1].copy(), "random_label1": clean, "random_label2": clean}
    torch.save(labels, tmp_path / "new.pt")
    # The official files were written under numpy 1, whose modules had other names.
    with zipfile.ZipFile(tmp_path / "new.pt") as new, zipfile.ZipFile(file, "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core", b"numpy.core"))
    for path in [file, tmp_path / "new.pt"]:
        split = load_source(data, label_file=path, label="worse_label")
        assert (split.y_train == clean[::-1]).all() and (split.y_true == clean).all() and split.votes.shape == (6, 2)

    torch.save(labels | {"clean_label": clean[::-1].copy()}, file)
    with pytest.raises(ValueError, match="another order"):
        load_source(data, label_file=file, label="worse_label")
    torch.save(labels | {"other": fractions.Fraction(1, 2)}, file)
    with pytest.raises(pickle.UnpicklingError):
        load_source(data, label_file=file, label="worse_label")
