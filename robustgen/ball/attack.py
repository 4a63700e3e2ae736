"""Moves that really raise a network's loss or make it wrong. They give the lower bounds."""

import numpy as np
import torch
from torch import Tensor

from robustgen.ball.scored import Score, Scored, row_losses, row_norms
from robustgen.core.arrays import as_array


def deficit(logits: Tensor, codes: Tensor) -> Tensor:
    """The best other logit minus the label's own. Its gradient does not fade with confidence, as the loss's does."""
    own = codes[:, None]
    return logits.scatter(1, own, -torch.inf).amax(1) - logits.gather(1, own)[:, 0]


def advance(x: Tensor, gradient: Tensor, length: Tensor | float) -> Tensor:
    """Move each row by `length` in the direction of its gradient."""
    return x + length * gradient / row_norms(gradient).clamp_min(1e-30)


def ascent(scored: Scored, n_steps: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Walk each row uphill in steps that double. Returns losses and distances, ``(n_rows, 1 + n_steps)``."""
    found = []
    for start, codes in scored.batches():
        x, path = start, []
        for step in range(1 + n_steps):
            logits, _, gradient = scored.gradient(deficit, x, codes)
            moved = row_norms(x.cpu().double() - start.cpu()).flatten()
            path.append(torch.stack([row_losses(logits.cpu().double(), codes.cpu()), moved]))
            if step == 0:  # The first step takes about one nat off the row's margin.
                length = 1 / row_norms(gradient).clamp_min(1e-12)
            x = advance(x, gradient, length * 2**step)
        found.append(as_array(torch.stack(path, 2)))
    losses, distances = np.concatenate(found, 1)
    return losses, distances


def boundary_distances(scored: Scored, n_steps: int = 12) -> np.ndarray:
    """For each row, the length of a move that makes it wrong, by Newton steps on its margin; inf if none is found."""
    found = []
    for start, codes in scored.batches():
        x, distances = start.clone(), torch.full_like(codes, torch.inf, dtype=start.dtype)
        active = torch.arange(len(x), device=x.device)
        for step in range(n_steps):
            _, behind, gradient = scored.gradient(deficit, x[active], codes[active])
            wrong = behind >= 0
            distances[active[wrong]] = row_norms(x[active] - start[active]).flatten()[wrong]
            slope = row_norms(gradient).clamp_min(1e-12)
            overshoot = 1 + 0.01 * 2**step  # Newton steps alone can approach the boundary without crossing it.
            x[active] = advance(x[active], gradient, -overshoot * behind.view_as(slope) / slope)
            active = active[~wrong]
            if not len(active):
                break
        found.append(as_array(distances))
    return np.concatenate(found)


def in_box(
    scored: Scored, score: Score, x: Tensor, codes: Tensor, low: Tensor, high: Tensor, n_steps: int = 10
) -> Tensor:
    """The highest `score` found for each row between two corners, in steps that shrink from the box's full width."""
    best = score(scored.forward(x), codes)
    for step in range(n_steps):
        gradient = scored.gradient(deficit, x, codes)[2]
        x = (x + gradient.sign() * (high - low) / (1 + step)).clamp(low, high)
        best = torch.maximum(best, score(scored.forward(x), codes))
    return best
