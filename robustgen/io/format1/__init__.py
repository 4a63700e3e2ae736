"""The migration from model files of format 1, which named each class as Python did and held all of its attributes.

An upgrade changes, in place, what such a file says of one object into what format 2 would. Inner objects come first.
"""

from collections.abc import Callable
from typing import Any

from robustgen.io.format1 import classifier, encoders, generative, media, networks

TAGS = {
    "ADDAClassifier": "adda-classifier",
    "AdaGAN": "adagan",
    "Auditor": "auditor",
    "Backbone": "backbone",
    "Bag": "bag",
    "Category": "category-column",
    "Certificate": "certificate",
    "Committee": "committee",
    "ConvCritic": "conv-critic",
    "ConvGenerator": "conv-generator",
    "ConvNet": "conv-net",
    "Date": "date-column",
    "DenseCritic": "dense-critic",
    "DenseGenerator": "dense-generator",
    "EDGAN": "edgan",
    "Fingerprint": "fingerprint",
    "GAN": "gan",
    "Geometry": "geometry",
    "GivenSample": "given-sample",
    "ImageEncoder": "image-encoder",
    "LipschitzClassifier": "lipschitz-classifier",
    "Mover": "mover",
    "NoiseModel": "noise-model",
    "PhotoEncoder": "photo-encoder",
    "Ramps": "ramps",
    "Reduction": "reduction",
    "RobustClassifier": "robust-classifier",
    "RobustLogisticRegression": "robust-logistic",
    "Scaler": "column-scaler",
    "SparseEncoder": "sparse-encoder",
    "StackedMLP": "stacked-mlp",
    "TableEncoder": "table-encoder",
    "Text": "text-column",
    "WassersteinBall": "ball",
    "WaveCritic": "wave-critic",
    "Whole": "whole-scaler",
}

# By tag. One for a torch module gets its constructor's arguments, and its weights under "state".
UPGRADES: dict[str, Callable[[dict[str, Any]], None]] = (
    classifier.UPGRADES | encoders.UPGRADES | generative.UPGRADES | media.UPGRADES | networks.UPGRADES
)
