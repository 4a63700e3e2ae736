"""The Wasserstein ball: its ground cost, and the worst that can happen inside it."""

from robustgen.ball.wasserstein import WassersteinBall

__all__ = ["WassersteinBall"]
