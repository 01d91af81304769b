"""Fetching the rows of the next batches while this one computes."""

from __future__ import annotations

import dataclasses
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch

from .._errors import InvalidArgument
from ._channel import Channel
from ._collections import Collection
from ._lookup import Reader, fetch_ahead
from ._rows import rows_in

_Batch = TypeVar("_Batch")
_Inputs = Iterable[tuple[Reader, Any]]


def _jagged_tensors(batch: Any) -> Iterator[Any]:
    if isinstance(batch, sys.modules["torchrec"].KeyedJaggedTensor):
        yield batch
        return
    if isinstance(batch, Mapping):
        parts = list(batch.values())
    elif isinstance(batch, tuple | list):
        parts = list(batch)
    elif dataclasses.is_dataclass(batch):
        parts = [getattr(batch, field.name) for field in dataclasses.fields(batch)]
    else:
        parts = []
    for part in parts:
        yield from _jagged_tensors(part)


def _inputs_in(batch: Any, collections: Sequence[Collection]) -> _Inputs:
    tensors = list(_jagged_tensors(batch))
    pairs = [(module, each) for module in collections for each in tensors if module._reads(each)]
    if not pairs:
        raise InvalidArgument(
            f"look_ahead found no KeyedJaggedTensor with the model's features in a batch of type "
            f"{type(batch).__name__}; give `inputs`"
        )
    return pairs


def look_ahead(
    loader: Iterable[_Batch],
    model: torch.nn.Module,
    batches: int = 2,
    *,
    inputs: Callable[[_Batch], _Inputs] | None = None,
) -> Iterator[_Batch]:
    """Yields the loader's batches, having started one pull for each of the next `batches`.

    Rows that are fetched k batches ahead lack the last k steps. It looks no further ahead than the
    least delay of the model's tables, so with a delay of 0, or a sequential table, it changes no
    result. The loader must not reuse a batch's memory for a later one.

    Args:
        loader: A batch is a KeyedJaggedTensor, or has such in tuples, lists, dicts or dataclasses.
        model: Its collections get the tensors that have their features.
        inputs: Gives a batch's pairs of a module and its input instead. Embedding and EmbeddingBag
            need this, as in `lambda batch: [(model.items, batch.item_ids)]`.
    """
    if not isinstance(batches, int) or batches < 0:
        raise InvalidArgument(f"batches must be a whole number, at least 0, not {batches!r}")
    if not rows_in(model):
        raise InvalidArgument("the model has no module of chainring.torch")
    readers = [module for module in model.modules() if isinstance(module, Reader)]
    collections = [module for module in readers if isinstance(module, Collection)]
    if inputs is None and not collections:
        raise InvalidArgument("for an Embedding or an EmbeddingBag, look_ahead needs `inputs`")
    find = inputs or (lambda batch: _inputs_in(batch, collections))
    depth = int(min(batches, *(module._delay() for module in readers)))
    return _fetching(loader, readers, find, depth)


def _fetching(
    loader: Iterable[_Batch],
    readers: Sequence[Reader],
    find: Callable[[_Batch], _Inputs],
    depth: int,
) -> Iterator[_Batch]:
    ahead: deque[_Batch] = deque()
    try:
        for batch in loader:
            by_channel: dict[Channel, list[tuple[Reader, Any]]] = {}
            for module, input in find(batch):
                by_channel.setdefault(module._channel, []).append((module, input))
            for pairs in by_channel.values():
                uses = max(Counter(module for module, _ in pairs).values())
                fetch_ahead(pairs, kept=(depth + 1) * uses)
            ahead.append(batch)
            if len(ahead) > depth:
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()
    finally:
        # After a `break`, a later epoch must not find these rows.
        for module in readers:
            module._prefetched.clear()
