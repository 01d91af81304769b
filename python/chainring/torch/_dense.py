"""A model's ordinary parameters in one dense table."""

from __future__ import annotations

import hashlib
import itertools
import threading
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._errors import InvalidArgument, SettingsMismatch, Timeout
from .._settings import Delay, Updater
from .._worker import Worker
from ._channel import Channel
from ._owner import Owner
from ._ranks import unwrapped
from ._rows import rows_of
from ._tables import check_updater, table_names

# A table's attributes: digests of its tensors' shapes and of their names, in the table's order.
_LAYOUT, _NAMES = "torch.layout", "torch.names"

Parameters: TypeAlias = (
    torch.nn.Module | Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Tensor]
)
_Named: TypeAlias = Sequence[tuple[str | None, Tensor]]

_all: weakref.WeakSet[DenseParameters] = weakref.WeakSet()
_all_lock = threading.Lock()


def _with_names(parameters: Parameters) -> _Named:
    if isinstance(parameters, torch.nn.Module):
        return list(unwrapped(parameters).named_parameters())
    items: Iterable[Any] = parameters.items() if isinstance(parameters, Mapping) else parameters
    named = [(None, each) if isinstance(each, Tensor) else (each[0], each[1]) for each in items]
    names = [name for name, _ in named]
    if set(names) != {None} and (None in names or len(set(names)) < len(names)):
        raise InvalidArgument("give each parameter a name of its own, or give none a name")
    return named


def _digests(named: _Named) -> dict[str, str]:
    lists: dict[str, object] = {_LAYOUT: [tuple(each.shape) for _, each in named]}
    if named[0][0] is not None:
        lists[_NAMES] = [name for name, _ in named]
    return {key: hashlib.sha256(str(each).encode()).hexdigest()[:16] for key, each in lists.items()}


class DenseParameters:
    """Keeps a model's ordinary parameters in one dense table, in place of an optimizer.

    Every worker of the group makes one. A new table starts with rank 0's values, and an existing
    one keeps its own; either way the parameters then hold the table's. Frozen parameters, and
    buffers such as BatchNorm's statistics, stay each worker's own.

    It also pushes the gradients of the embeddings among the parameters, unless those have an
    Optimizer. Beside one, a step is `dense.push(); optimizer.step(); dense.pull()`.

    Args:
        parameters: The model or its `named_parameters()`, which are matched by name. Tensors with
            no names, such as `model.parameters()`, must be in the same order in every run.
        worker: The member of the group that trains them.
        name: Of the table.
        updater: Such as chainring.Adam(lr=0.001).
        delay: How many iterations this worker may run ahead of the slowest. By default 0 in a new
            table, and an existing one keeps its own.
        settings: Further ones of Client.table.
    """

    def __init__(
        self,
        parameters: Parameters,
        worker: Worker,
        name: str,
        *,
        updater: Updater,
        delay: Delay | None = None,
        **settings: Any,
    ) -> None:
        check_updater(name, updater)
        given = _with_names(parameters)
        self._named = [
            (its_name, each)
            for its_name, each in given
            if each.requires_grad and each.numel() and rows_of(each) is None
        ]
        if not self._named:
            raise InvalidArgument("there are no parameters to train")
        self._worker = worker
        self._channel = Channel.of(worker)
        if delay is None and name not in table_names(worker._client):
            delay = 0
        size = sum(each.numel() for _, each in self._named)
        self.table = worker._client.table(
            name, dim=1, dense_size=size, updater=updater, delay=delay, **settings
        )
        self._load()
        self._embeddings = [
            rows
            for _, each in given
            if (rows := rows_of(each)) and not (rows.owner and rows.owner.is_optimizer)
        ]
        self._owner = Owner(self._embeddings, is_optimizer=False)
        with _all_lock:
            _all.add(self)

    def _load(self) -> None:
        by_name = sorted(self._named, key=lambda pair: pair[0] or "")
        stored = self._initialized(by_name)
        order = self._order_of(stored, by_name)
        self._parameters = [each for _, each in order]
        self._sizes = [each.numel() for each in self._parameters]
        self.pull()

    def _initialized(self, order: _Named) -> Mapping[str, str]:
        """The attributes say that the values are in. A barrier would not do for a late joiner."""
        client, name = self._worker._client, self.table.name
        deadline = time.monotonic() + client._timeout
        while _LAYOUT not in (stored := client.open_table(name).settings().attributes):
            if self._worker.rank == 0:
                self.table.set_range(0, _flat(each for _, each in order)).wait()
                self.table.configure(attributes=_digests(order))
            elif time.monotonic() > deadline:
                raise Timeout(f"rank 0 has not given table {name!r} its first values")
            else:
                time.sleep(0.01)
        return stored

    def _order_of(self, stored: Mapping[str, str], by_name: _Named) -> _Named:
        """A table that began with no names keeps its order, and learns the names for that order."""
        name = self.table.name
        order: _Named = self._named
        if _NAMES in stored:
            if _digests(by_name).get(_NAMES) == stored[_NAMES]:
                order = by_name
            elif _digests(order).get(_NAMES) != stored[_NAMES]:
                raise SettingsMismatch(
                    f"table {name!r} holds parameters of other names; give it the model, or the "
                    "named_parameters(), that it was made for"
                )
        digests = _digests(order)
        if digests[_LAYOUT] != stored[_LAYOUT]:
            raise SettingsMismatch(f"table {name!r} holds parameters of other shapes")
        if _NAMES in digests and _NAMES not in stored:
            self.table.configure(attributes=digests)
        return order

    def push(self) -> None:
        """Pushes the gradients, and clears them. A parameter that has none does not move."""
        first = 0
        for missing, run in itertools.groupby(self._parameters, lambda each: each.grad is None):
            neighbours = list(run)
            if not missing:
                gradients = _flat(each.grad for each in neighbours if each.grad is not None)
                # The concatenation is a copy that nothing else changes.
                push = self._worker.push_range(self.table, first, gradients, lend=True)
                self._channel.track(push)
            first += sum(each.numel() for each in neighbours)
        for each in self._parameters:
            each.grad = None
        self._owner.push()
        for rows in self._owner.holders():
            rows.clear()

    def pull(self) -> None:
        """Copies the table's values into the parameters, waiting as the delay demands."""
        values = torch.from_numpy(self._worker.pull_range(self.table, 0, sum(self._sizes)))
        with torch.no_grad():
            for each, part in zip(self._parameters, values.split(self._sizes), strict=True):
                each.copy_(part.view(each.shape))

    def step(self) -> None:
        """After the backward pass: pushes, ends the iteration in every table, and pulls."""
        self.push()
        self._worker.next_iteration()
        self.pull()


def dense_parameters_of(model: torch.nn.Module) -> list[DenseParameters]:
    """Those that keep any of the model's parameters, and whose client is open."""
    mine = {id(each) for each in model.parameters()}
    with _all_lock:
        found = [each for each in _all if not mine.isdisjoint(map(id, each._parameters))]
    return [each for each in found if not each._worker._client._closed]


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    dense = (each.to_dense() if each.is_sparse else each for each in tensors)
    return torch.cat([each.detach().reshape(-1).to("cpu", torch.float32) for each in dense])
