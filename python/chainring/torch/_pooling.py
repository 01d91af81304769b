"""Pooling the bags of many features at once: in our own loops on the CPU, or on a device."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .. import _native
from ._device import to_device
from ._ids import Indices

# The columns of `Bags.features`.
_FIRST_FLOAT, _ROWS, _DIM, _MEAN = range(4)


@dataclass(frozen=True)
class Bags:
    """One bag for each feature and example, feature after feature.

    Attributes:
        features: For each feature, where its table's rows begin among the floats, how many rows
            those are, their dim, and whether it pools by the mean. Features of one table are
            neighbours, and the tables are in the order of their rows.
        places: Each id's place among the rows of its table.
        offsets: Where each bag begins among the ids, and then their number.
    """

    features: Indices
    places: Indices
    offsets: Indices

    @property
    def examples(self) -> int:
        return (len(self.offsets) - 1) // len(self.features)


def pool(bags: Bags, floats: Tensor, weights: Tensor | None) -> Tensor:
    """A line for each example, with the features side by side. An empty bag gives zeros."""
    if floats.device.type != "cpu":
        return pool_on_device(bags, floats, weights)
    pooled: Tensor = _PoolOnHost.apply(bags, floats, weights)
    return pooled


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.detach().contiguous().numpy()


class _PoolOnHost(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bags: Bags, floats: Tensor, weights: Tensor | None) -> Tensor:
        ctx.loops = _native.Bags(bags.features, bags.places, bags.offsets)
        ctx.save_for_backward(floats, weights)
        pooled: Tensor = floats.new_empty(bags.examples, int(bags.features[:, _DIM].sum()))
        ctx.loops.pool(_array(floats), _array(weights), _array(pooled))
        return pooled

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        floats, weights = ctx.saved_tensors
        of_pooled, of_floats, of_weights = _array(gradient), None, None
        if ctx.needs_input_grad[1]:
            of_floats = floats.new_empty(len(floats))
            ctx.loops.sum_gradients(of_pooled, _array(weights), _array(of_floats))
        if ctx.needs_input_grad[2]:
            of_weights = floats.new_empty(len(weights))
            ctx.loops.weight_gradients(of_pooled, _array(floats), _array(of_weights))
        return None, of_floats, of_weights


def pool_on_device(bags: Bags, floats: Tensor, weights: Tensor | None) -> Tensor:
    """As `pool`, in PyTorch's own kernels: one `embedding_bag` for neighbours of one dim."""
    device, examples = floats.device, bags.examples
    if bags.features[:, _MEAN].any():
        lengths = np.diff(bags.offsets)
        divisors = np.where(np.repeat(bags.features[:, _MEAN], examples), lengths, 1)
        shares = to_device(1 / np.repeat(divisors, lengths).astype(np.float32), device)
        weights = shares if weights is None else weights * shares

    pooled, first = [], 0
    for dim, run in itertools.groupby(bags.features[:, _DIM].tolist()):
        count = len(list(run))
        features = bags.features[first : first + count]
        offsets = bags.offsets[first * examples : (first + count) * examples + 1]
        first += count
        begin = int(features[0, _FIRST_FLOAT])
        end = int(features[-1, _FIRST_FLOAT] + features[-1, _ROWS] * dim)
        ids = slice(int(offsets[0]), int(offsets[-1]))
        ids_a_feature = np.diff(offsets[np.arange(count + 1) * examples])
        first_rows = np.repeat((features[:, _FIRST_FLOAT] - begin) // dim, ids_a_feature)
        sums = functional.embedding_bag(
            to_device(bags.places[ids] + first_rows, device),
            floats[begin:end].view((end - begin) // dim, dim),
            to_device(offsets[:-1] - offsets[0], device),
            mode="sum",
            per_sample_weights=None if weights is None else weights[ids],
        )
        pooled.append(
            sums.view(count, examples, dim).transpose(0, 1).reshape(examples, count * dim)
        )
    return pooled[0] if len(pooled) == 1 else torch.cat(pooled, dim=1)
