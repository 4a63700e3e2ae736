"""The mathematics of mixing generators, and scores for what they generate."""

from robustgen.ensembles.features import FourierFeatures
from robustgen.ensembles.metrics import Likelihoods, frechet_distance, likelihoods
from robustgen.ensembles.weights import boosting_weights, smallest_norm

__all__ = ["FourierFeatures", "Likelihoods", "boosting_weights", "frechet_distance", "likelihoods", "smallest_norm"]
