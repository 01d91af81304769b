"""A batch's ids, their distinct keys, and gradients by key."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _native
from .._errors import InvalidArgument

Indices: TypeAlias = NDArray[np.int64]


def as_indices(input: Tensor) -> Indices:
    """The ids, flat and in host memory. The result may share the tensor's memory."""
    if not isinstance(input, Tensor):
        raise InvalidArgument(f"ids must be a tensor, not {type(input).__name__}")
    if input.dtype is getattr(torch, "uint64", None):
        input = input.view(torch.int64)
    if input.is_floating_point() or input.is_complex() or input.dtype is torch.bool:
        raise InvalidArgument(f"ids must be integers, not {input.dtype}")
    return np.ravel(input.to("cpu", torch.int64).numpy())


@dataclass(frozen=True, eq=False)
class Ids:
    """The ids of one or more tables. Those of each table stop at its entry of `ends`."""

    values: Indices
    ends: list[int]

    def equals(self, other: Ids) -> bool:
        return self.ends == other.ends and np.array_equal(self.values, other.values)

    def distinct(self) -> tuple[list[Indices], Indices]:
        """Each table's keys, and each id's place among the keys of its table."""
        keys, places = np.empty_like(self.values), np.empty_like(self.values)
        counts = _native.distinct(self.values, self.ends, keys, places)
        bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
        return [keys[begin:end] for begin, end in bounds], places


class Gradient(NamedTuple):
    """One row of `values` for each of the distinct `keys`."""

    keys: Indices
    values: Tensor


def summed(parts: Sequence[Gradient]) -> Gradient:
    """The sum of one table's gradients.

    No part repeats a key, so adding them one by one gives the same bits on every rank, even where
    `index_add_` is not deterministic.
    """
    if len(parts) == 1:
        return parts[0]
    ids = np.concatenate([part.keys for part in parts])
    (keys,), places = Ids(ids, [len(ids)]).distinct()
    like = parts[0].values
    total = like.new_zeros(len(keys), like.shape[1])
    sizes = [len(part.keys) for part in parts]
    targets = torch.from_numpy(places).to(like.device).split(sizes)
    for part, target in zip(parts, targets, strict=True):
        total.index_add_(0, target, part.values.to(like))
    return Gradient(keys, total)
