"""Arithmetic across the processes of a `torch.distributed` group. Alone, each function is the identity."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def world() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


class _Average(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        total = value.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total / world()[1]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return _Average.apply(*gradients)


def average(value: Tensor) -> Tensor:
    """The mean of `value` over all processes; differentiable."""
    return value if world()[1] == 1 else _Average.apply(value)


def batch_mean(values: Tensor) -> Tensor:
    """The mean over the first axis of a batch that is split evenly between the processes."""
    return average(values.mean(0))
