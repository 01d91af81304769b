"""Copies between host memory and a model's device.

With CUDA they go through pinned memory on a side stream, so that they overlap the kernels that are
already queued.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .._arrays import Rows


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """A tensor that the device's current stream may use at once. On the CPU it is no copy."""
    host = torch.from_numpy(array)
    if device.type != "cuda":
        moved: Tensor = host.to(device)
        return moved
    side, current = _side_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(side):
        # PyTorch's allocator does not reuse the pinned block until the copy has ended.
        copy: Tensor = host.pin_memory().to(device, non_blocking=True)
    current.wait_stream(side)
    # The memory belongs to the side stream, which could otherwise reuse it under a later kernel.
    copy.record_stream(current)
    return copy


def to_host(tensors: Sequence[Tensor]) -> list[Rows]:
    """The tensors as flat arrays of float32. From one CUDA device, all cross in one copy."""
    flat = [each.detach().reshape(-1).float() for each in tensors]
    if any(each.is_cuda for each in flat) and len({each.device for each in flat}) == 1:
        joined = torch.cat(flat)
        pinned = torch.empty(len(joined), dtype=torch.float32, device="cpu", pin_memory=True)
        side = _side_stream(joined.device)
        side.wait_stream(torch.cuda.current_stream(joined.device))
        with torch.cuda.stream(side):
            pinned.copy_(joined, non_blocking=True)
        side.synchronize()
        flat = list(pinned.split([len(each) for each in flat]))
    return [each.cpu().numpy() for each in flat]
