"""Image arrays, Datasets, folders and backbones."""

import sqlite3
import sys
import types
from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torch.utils.data import Subset, TensorDataset

from robustgen.data import backbones, rows
from robustgen.data.datasets import ImageFolder, labels_of
from robustgen.data.encoding import fit_encoder


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


@pytest.mark.parametrize(("shape", "encoded"), [((9, 7), (1, 9, 7)), ((3, 9, 7), (3, 9, 7)), ((9, 7, 3), (3, 9, 7))])
def test_images_are_standardised_and_come_back_as_they_were(shape, encoded):
    X = pixels(20, *shape)
    encoder = fit_encoder(X)
    Z = encoder.transform(X)
    assert (encoder.kind, Z.shape[1:], Z.dtype) == ("image", encoded, torch.float32)
    assert abs(Z.mean()) < 1e-4 and abs(Z.std() - 1) < 1e-2
    np.testing.assert_array_equal(encoder.inverse(Z), X, strict=True)


def test_layouts_containers_and_pixel_ranges_are_interchangeable():
    X = pixels(20, 9, 7, 3)
    unit = torch.tensor(X).permute(0, 3, 1, 2) / 255
    forms = [X, X / 1.0, unit, Subset(TensorDataset(unit, torch.zeros(20)), range(20)), [*map(Image.fromarray, X)]]
    expected = fit_encoder(X).transform(X)
    for encoder in map(fit_encoder, forms):
        for form in forms:
            assert_close(encoder.transform(form), expected)


def test_large_images_stay_bytes_and_are_indexed_on_their_device(monkeypatch):
    X = pixels(20, 8, 8)
    encoder = fit_encoder(X)
    whole = encoder.transform(X)
    monkeypatch.setattr(rows, "EAGER_BYTES", 0)
    lazy, index = encoder.transform(X), torch.tensor([3, 19, 3])
    assert lazy.nbytes == lazy.to("cpu").pixels.nbytes == X.nbytes
    assert torch.equal(lazy[index], whole[index]) and torch.equal(lazy.to("cpu")[index], whole[index])
    # The meta device holds no values, so anything that needed them on the host would raise.
    assert lazy.to("meta")[index.to("meta")].shape == (3, 1, 8, 8)


def test_bad_images_are_refused():
    encoder = fit_encoder(pixels(5, 3, 8, 8))
    for X, message in [
        (pixels(5, 64), "Expected"),
        (pixels(5, 2, 8, 8), "2 channels"),
        (np.full((1, 8, 8), np.nan), "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoder.transform(X)


def test_a_folder_with_mixed_and_stray_files(tmp_path):
    for name in ["cat", "dog/deep", ".thumbnails"]:
        (tmp_path / name).mkdir(parents=True)
    upright, exif = Image.fromarray(pixels(12, 16, 3)), Image.Exif()
    exif[0x0112] = 6
    upright.save(tmp_path / "cat/a.png")
    upright.rotate(90, expand=True).save(tmp_path / "cat/b.PNG", exif=exif)
    upright.convert("P").save(tmp_path / "dog/c.gif")
    upright.convert("CMYK").resize((40, 30)).save(tmp_path / "dog/deep/d.jpg")
    Image.fromarray(np.full((12, 16), 128 * 256, np.uint16)).save(tmp_path / "dog/e.png")
    Image.new("RGBA", (16, 12)).save(tmp_path / "loose.png")
    for stray in ["cat/notes.txt", "cat/._a.png", ".thumbnails/a.png"]:
        (tmp_path / stray).write_text("stray")
    (tmp_path / "cat/up").symlink_to(tmp_path)

    folder = ImageFolder(tmp_path)
    assert labels_of(folder).tolist() == ["cat", "cat", "dog", "dog", "dog", None]
    encoder = fit_encoder(folder)
    seen = encoder.inverse(encoder.transform(tmp_path))
    assert (seen[0] == upright).all() and (seen[1] == upright).all()
    assert (seen[4] == 128).all() and (seen[5] == 255).all()

    (tmp_path / "dog/cut.png").write_bytes((tmp_path / "cat/a.png").read_bytes()[:200])
    with pytest.raises(ValueError, match=r"cut\.png"):
        encoder.transform(tmp_path)


def test_labels_are_read_without_decoding_where_possible():
    assert labels_of(Subset(types.SimpleNamespace(targets=[5, 6, 7]), [2, 0])).tolist() == [7, 5]
    assert labels_of([(pixels(2, 2), torch.tensor(k)) for k in (1, 0)]).tolist() == [1, 0]
    with pytest.raises(ValueError, match="pairs"):
        labels_of(TensorDataset(torch.zeros(3, 2)))


def test_photographs_without_timm_are_shrunk_with_one_warning(monkeypatch):
    monkeypatch.setattr(backbones.Backbone, "installed", staticmethod(lambda medium: False))
    with pytest.warns(UserWarning, match="from scratch") as caught:
        assert fit_encoder(pixels(4, 96, 128, 3)).shape == (3, 48, 64)
    assert len(caught) == 1
    with pytest.raises(ImportError, match=r"robustgen\[images\]"):
        fit_encoder(pixels(4, 8, 8), backbone="resnet18")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Stand-ins for both packages, which count what they embed."""
    hub = types.SimpleNamespace(embedded=0, gain=1.0, cache=tmp_path / "cache/embeddings.sqlite")

    class Tiny(torch.nn.Linear):
        def forward(self, images):
            hub.embedded += len(images)
            return hub.gain * super().forward(images.flatten(1))

    class SentenceTransformer:
        def __init__(self, name, device, trust_remote_code):
            assert trust_remote_code is False

        def encode(self, texts, show_progress_bar):
            hub.embedded += len(texts)
            return np.array([[len(text), text.count("1")] for text in texts])

    config = {"mean": [0.5] * 3, "std": [0.5] * 3, "input_size": (3, 4, 4)}
    timm = types.SimpleNamespace(
        create_model=lambda name, **options: Tiny(48, 5),
        data=types.SimpleNamespace(resolve_model_data_config=lambda model: config),
    )
    monkeypatch.setitem(sys.modules, "timm", timm)
    monkeypatch.setitem(
        sys.modules, "sentence_transformers", types.SimpleNamespace(SentenceTransformer=SentenceTransformer)
    )
    monkeypatch.setitem(backbones.DEFAULTS, "images", "tiny")
    monkeypatch.setattr(backbones.Backbone, "installed", staticmethod(lambda medium: True))
    monkeypatch.setenv("ROBUSTGEN_CACHE", str(hub.cache.parent))
    yield hub
    backbones._load_timm.cache_clear()
    backbones._load_sentences.cache_clear()


@pytest.mark.parametrize("X", [pixels(20, 70, 70, 3), [f"this is text {i}" for i in range(20)]], ids=["photos", "text"])
def test_each_input_is_embedded_once_into_a_private_cache(hub, X):
    state = torch.get_rng_state()
    encoder = fit_encoder(X)
    Z = encoder.transform(X)
    assert encoder.kind == "embedding" and abs(Z.square().mean() - 1) < 1e-4
    assert torch.equal(encoder.transform(X[::-1]), Z.flip(0))
    assert hub.embedded == 21  # One more than the inputs, for the signature.
    assert torch.equal(torch.get_rng_state(), state)
    assert sys.platform == "win32" or hub.cache.stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(hub.cache)) as cache:
        assert cache.execute("SELECT count(*) FROM vectors").fetchone() == (20,)
    hub.cache.write_text("damaged")
    assert_close(encoder.transform(X), Z)


def test_other_weights_under_the_same_name_are_noticed(hub):
    X = pixels(20, 8, 8)
    encoder = fit_encoder(X, backbone="tiny")
    hub.gain = -1.0
    backbones._load_timm.cache_clear()
    with pytest.raises(ValueError, match="other weights"):
        encoder.transform(X)
    assert_close(fit_encoder(X, backbone="tiny").whole.centre, -encoder.whole.centre)
