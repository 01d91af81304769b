"""Averaging gradients over the ranks of DistributedDataParallel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ._ids import Gradient, summed


def running_wrapper() -> DistributedDataParallel | None:
    """The DistributedDataParallel whose `forward` is running."""
    wrapper: DistributedDataParallel | None = vars(DistributedDataParallel)["_active_ddp_module"]
    return wrapper


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """Without DistributedDataParallel and torch.compile, which put prefixes on its names."""
    inner = model.module if isinstance(model, DistributedDataParallel) else None
    inner = getattr(model, "_orig_mod", inner)
    return model if inner is None else unwrapped(inner)


@dataclass(frozen=True)
class Ranks:
    """A forward pass's ranks. `syncs` is false under `no_sync`, and `uneven` true under `join`."""

    group: Any
    size: int
    rank: int
    syncs: bool
    uneven: bool

    @staticmethod
    def of(wrapper: Any) -> Ranks | None:
        if wrapper is None or (size := dist.get_world_size(wrapper.process_group)) == 1:
            return None
        group, syncs = wrapper.process_group, wrapper.require_backward_grad_sync
        return Ranks(group, size, dist.get_rank(group), syncs, wrapper._join_config.enable)

    def _gather(self, mine: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        """Each rank's flat tensor, whose lengths all ranks know."""
        padded = torch.nn.functional.pad(mine, (0, max(lengths) - len(mine)))
        everyones = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather(everyones, padded, self.group)
        return [each[:length] for each, length in zip(everyones, lengths, strict=True)]

    def average(self, gradients: Sequence[Gradient]) -> list[Gradient]:
        """Gives every rank the same mean of each table's gradients. All ranks must call it."""
        device = gradients[0].values.device
        dims = [each.values.shape[1] for each in gradients]
        my_counts = torch.tensor([len(each.keys) for each in gradients], device=device)
        counts = torch.stack(self._gather(my_counts, [len(gradients)] * self.size)).cpu().numpy()
        if not counts.any():
            return list(gradients)
        my_keys = torch.from_numpy(np.concatenate([each.keys for each in gradients])).to(device)
        my_values = torch.cat([each.values.to(device).reshape(-1).float() for each in gradients])
        keys = self._gather(my_keys, counts.sum(axis=1).tolist())
        values = self._gather(my_values.div(self.size), (counts * dims).sum(axis=1).tolist())

        parts: list[list[Gradient]] = [[] for _ in gradients]
        for rank, sizes in enumerate(counts):
            its_keys = keys[rank].cpu().split(sizes.tolist())
            its_values = values[rank].split((sizes * dims).tolist())
            for table, dim in enumerate(dims):
                rows = its_values[table].view(sizes[table], dim)
                parts[table].append(Gradient(its_keys[table].numpy(), rows))
        return [summed(each) for each in parts]

    def share(self, gradient: Gradient, averaged: bool) -> Gradient:
        """What this rank pushes, so that the pushes of all ranks add up to the mean.

        Of a gradient that all ranks have, each pushes different rows, which makes one update a row.
        """
        if not averaged:
            return Gradient(gradient.keys, gradient.values.div(self.size))
        count = len(gradient.keys)
        mine = slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)
        return Gradient(gradient.keys[mine], gradient.values[mine])
