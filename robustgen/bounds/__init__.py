"""Certificates for practice, and the theorems of both papers in their sound forms. Each returns a `Certificate`."""

from robustgen.ball.duals import kl_bound
from robustgen.bounds.assumptions import AnyNoise, KnownTransition, MarginNoise, SymmetricNoise
from robustgen.bounds.generalization import generalization_bound
from robustgen.bounds.holdout import certify, certify_audit, draw_audit
from robustgen.bounds.robustness import robustness_gap
from robustgen.bounds.sampling import discrepancy_bound, ensemble_bound
from robustgen.bounds.transfer import adaptation_bound, transfer_bound
from robustgen.core.certificate import Certificate
from robustgen.networks.lipschitz import LipschitzClassifier

__all__ = [
    "AnyNoise",
    "Certificate",
    "KnownTransition",
    "LipschitzClassifier",
    "MarginNoise",
    "SymmetricNoise",
    "adaptation_bound",
    "certify",
    "certify_audit",
    "discrepancy_bound",
    "draw_audit",
    "ensemble_bound",
    "generalization_bound",
    "kl_bound",
    "robustness_gap",
    "transfer_bound",
]
