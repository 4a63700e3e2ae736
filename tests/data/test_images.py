"""Image arrays, Datasets and folders."""

import struct
import types
import zlib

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
    assert (seen[0] / 257 == upright).all() and (seen[1] / 257 == upright).all()  # The deepest file sets the scale.
    assert (seen[4] == 128 * 256).all() and (seen[5] == 65535).all()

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


def save_colour_png(path, values):
    """PIL cannot write 16 bits a colour."""
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in values))
    parts = [b"IHDR" + header, b"IDAT" + lines, b"IEND"]
    chunks = [struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


@pytest.mark.parametrize("top", [200, 4096])
@pytest.mark.parametrize(("suffix", "colours"), [("png", ()), ("tif", ()), ("png", (3,))])
def test_sixteen_bit_files_keep_every_level(tmp_path, top, suffix, colours):
    X = np.random.default_rng(0).integers(top, size=(6, 9, 7, *colours), dtype=np.uint16)
    for number, values in enumerate(X):
        path = tmp_path / f"{number}.{suffix}"
        save_colour_png(path, values) if colours else Image.fromarray(values).save(path)
    encoder = fit_encoder(tmp_path)
    np.testing.assert_array_equal(encoder.inverse(encoder.transform(tmp_path)), X, strict=True)
    assert_close(encoder.transform(Subset(ImageFolder(tmp_path), [4, 1])), encoder.transform(X[[4, 1]]))
    shallow = fit_encoder(pixels(*X.shape))  # As every model of format 1 is.
    assert_close(shallow.transform(tmp_path), shallow.transform((X >> 8).astype(np.uint8)))
