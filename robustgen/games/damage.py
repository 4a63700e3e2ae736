"""What happens to the cells of a table in service, as random changes to a batch."""

import torch
from torch import Tensor, nn

from robustgen.core.random import Random

PATTERNS = 1024  # Drawing a fresh one for every row would take a quarter of a step.


class Damage(nn.Module):
    """Makes some rows' cells stale, so that they hold another row's value, and other rows' cells imprecise.

    Parameters
    ----------
    stale_rows, stale_cells : the share of the rows that have stale cells, and the share of their cells that are
    jittered_rows : the share of the rows that get Gaussian noise
    jitter : its standard deviation for each feature
    """

    stale: Tensor
    noise: Tensor | None

    def __init__(self, stale_rows: float, stale_cells: float, jittered_rows: float, jitter: Tensor) -> None:
        super().__init__()
        rng, place = Random(0), torch.arange(PATTERNS)[:, None] / PATTERNS
        stale = (rng.uniform(PATTERNS, len(jitter)) < stale_cells) & (place < stale_rows)
        noise = rng.normal(PATTERNS, len(jitter)) * jitter * (place >= 1 - jittered_rows) if jittered_rows else None
        self.register_buffer("stale", stale.float(), persistent=False)
        self.register_buffer("noise", noise, persistent=False)

    def forward(self, x: Tensor, rng: Random) -> Tensor:
        patterns, n = rng.integers(PATTERNS, len(x)), len(x)
        donors = x.index_select(0, (torch.arange(n, device=x.device) ^ 1).clamp_max(n - 1))
        x = x.lerp(donors, self.stale.index_select(0, patterns))
        return x if self.noise is None else x.add_(self.noise.index_select(0, patterns))
