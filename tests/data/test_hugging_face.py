import numpy as np
import pandas as pd
import pytest
from PIL import Image

from robustgen import RobustClassifier
from robustgen.data.encoding import fit_encoder
from robustgen.data.frames import as_frame

datasets = pytest.importorskip("datasets")

TABLE = pd.DataFrame({"size": np.linspace(0, 1, 30), "kind": [*"abc"] * 10, "label": np.arange(30) // 15})


def test_a_dataset_is_the_table_that_it_shows():
    dataset = datasets.Dataset.from_pandas(TABLE)
    pd.testing.assert_frame_equal(as_frame(dataset.select([4, 2])), TABLE.loc[[4, 2]].reset_index(drop=True))
    assert as_frame(dataset.with_format("torch", columns=["size"])).columns.tolist() == ["size"]
    with pytest.raises(ValueError, match=r"X\['train'\]"):
        as_frame(datasets.DatasetDict(train=dataset))


def test_a_column_of_images_is_decoded():
    pixels = np.random.default_rng(0).integers(256, size=(30, 8, 8), dtype="uint8")
    dataset = datasets.Dataset.from_dict({"image": [*map(Image.fromarray, pixels)], "label": TABLE["label"]})
    for X in dataset["image"], dataset.remove_columns("label"):
        np.testing.assert_allclose(fit_encoder(X).transform(X), fit_encoder(pixels).transform(pixels), 1e-5)
    with pytest.raises(ValueError, match=r"X\['image'\]"):
        as_frame(dataset)


def test_a_column_of_tags_is_tags():
    tags = datasets.Dataset.from_dict({"tags": [["large"] * label + ["any"] for label in TABLE["label"]]})["tags"]
    assert RobustClassifier(steps=2).fit(TABLE[["size"]], tags).classes_.tolist() == ["any", "large"]
