"""PyTorch modules whose weights live in Chainring tables, where the servers optimise them."""

from __future__ import annotations

import hashlib
import itertools
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ._errors import InvalidArgument, SettingsMismatch, Timeout
from ._pending import Pending, PendingRows
from ._settings import Delay, Updater
from ._table import Table
from ._worker import Worker

try:
    import torch
    from torch import Tensor
    from torch.nn import functional
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "chainring.torch needs PyTorch: install torch, or this package's extra [torch]",
        name="torch",
    ) from None

__all__ = ["DenseParameters", "Embedding", "EmbeddingBag"]

_PREFETCHES_MAX = 8
_LAYOUT = "torch.layout"


class _Pushes:
    """Pushes that nobody waits for. One that fails is raised at a later one, not at the end."""

    def __init__(self) -> None:
        self._pending: deque[Pending] = deque()

    def add(self, push: Pending) -> None:
        self._pending.append(push)
        while self._pending and self._pending[0].done():
            self._pending.popleft().wait()


@dataclass
class _Lookup:
    """A batch's pull. The padding id has no key, and the place after the last."""

    ids: Tensor
    keys: Tensor
    places: Tensor
    pull: PendingRows
    iteration: int


class _Rows(torch.nn.Module):
    def __init__(self, table: Table, worker: Worker | None, padding_idx: int | None) -> None:
        super().__init__()
        if worker is None and table.settings().delay == "sequential":
            self._unwritable = f"the sequential table {table.name!r} is trained through a worker"
        else:
            self._unwritable = ""
        self.table = table
        self.worker = worker
        self.padding_idx = padding_idx
        self.embedding_dim = table.dim
        self._prefetched: deque[_Lookup] = deque(maxlen=_PREFETCHES_MAX)
        self._pushes = _Pushes()

    def extra_repr(self) -> str:
        return f"table={self.table.name!r}, embedding_dim={self.embedding_dim}"

    def prefetch(self, input: Tensor) -> None:
        """Starts the pull for a later `forward` of equal ids.

        The rows are those of now, so they lack this step's push. If that would break the table's
        delay, as it always would in a sequential table, `forward` pulls them again.
        """
        self._prefetched.append(self._start(self._signed(input).clone()))

    @staticmethod
    def _signed(input: Tensor) -> Tensor:
        if input.dtype is getattr(torch, "uint64", None):
            input = input.view(torch.int64)
        if input.is_floating_point() or input.is_complex() or input.dtype is torch.bool:
            raise InvalidArgument(f"ids must be integers, not {input.dtype}")
        ids: Tensor = input.to("cpu", torch.int64)
        return ids

    def _pull(self, keys: Tensor) -> tuple[PendingRows, int]:
        if self.worker is None:
            return self.table.pull_async(keys), 0
        return self.worker.pull_async(self.table, keys), self.worker.iteration

    def _start(self, ids: Tensor) -> _Lookup:
        if self.padding_idx is None:
            keys, places = torch.unique(ids, return_inverse=True)
        else:
            real = ids != self.padding_idx
            keys, real_places = torch.unique(ids[real], return_inverse=True)
            places = torch.full_like(ids, len(keys))
            places[real] = real_places
        return _Lookup(ids, keys, places, *self._pull(keys))

    def _too_old(self, lookup: _Lookup) -> bool:
        if self.worker is None or not (age := self.worker.iteration - lookup.iteration):
            return False
        delay = self.table.settings().delay
        if isinstance(delay, str):
            return True
        lookup.pull.wait()
        return age + lookup.pull.staleness > delay

    def _lookup(self, ids: Tensor) -> _Lookup:
        for index, lookup in enumerate(self._prefetched):
            if torch.equal(lookup.ids, ids):
                # Those before it were passed over, and would be ever staler.
                for _ in range(index + 1):
                    self._prefetched.popleft()
                if self._too_old(lookup):
                    lookup.pull, lookup.iteration = self._pull(lookup.keys)
                return lookup
        return self._start(ids)

    def _push(self, keys: Tensor, gradient: Tensor) -> None:
        if self._unwritable:
            raise InvalidArgument(self._unwritable)
        if self.worker is None:
            self._pushes.add(self.table.push(keys, gradient))
        else:
            self._pushes.add(self.worker.push(self.table, keys, gradient))

    def _weights(self, input: Tensor) -> tuple[Tensor, Tensor, int | None]:
        """A row for each distinct id, each id's place among them, and that of the padding."""
        lookup = self._lookup(self._signed(input))
        keys = lookup.keys
        weights = torch.from_numpy(lookup.pull.wait())
        if self.training and torch.is_grad_enabled():
            weights.requires_grad_()
            weights.register_hook(lambda gradient: self._push(keys, gradient))
        padding = None
        if self.padding_idx is not None:
            padding = len(keys)
            weights = functional.pad(weights, (0, 0, 0, 1))
        return weights.to(input.device), lookup.places.to(input.device), padding


class Embedding(_Rows):
    """torch.nn.Embedding over a table, so that any 64-bit integer is an id.

    `forward` pulls the distinct ids, and the backward pass pushes their gradients to the table's
    updater. The module has no parameters, and writes nothing in eval mode or under no_grad.

    Args:
        table: Its dim is the embedding's.
        worker: Pulls and pushes for its group, within the table's delay; call its
            `next_iteration` after each backward pass. Without one, nobody is waited for.
        padding_idx: An id that gives zeros, and is neither pulled nor pushed.
    """

    def __init__(
        self, table: Table, worker: Worker | None = None, *, padding_idx: int | None = None
    ) -> None:
        super().__init__(table, worker, padding_idx)

    def forward(self, input: Tensor) -> Tensor:
        """From ids of any shape to their rows, in one more dimension."""
        weights, places, _ = self._weights(input)
        return functional.embedding(places, weights)


class EmbeddingBag(_Rows):
    """torch.nn.EmbeddingBag over a table. See Embedding; padding counts in no bag."""

    def __init__(
        self,
        table: Table,
        worker: Worker | None = None,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgument(f"mode must be sum, mean or max, not {mode!r}")
        super().__init__(table, worker, padding_idx)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """One row for each bag: a row of a 2-D `input`, or a part of a 1-D one from `offsets`."""
        weights, places, padding = self._weights(input)
        return functional.embedding_bag(
            places,
            weights,
            None if offsets is None else offsets.long(),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )


class DenseParameters:
    """Keeps a model's ordinary parameters in one dense table, in place of an optimizer.

    Every worker of the group makes one. A new table starts with rank 0's values, and an existing
    one keeps its own; either way the parameters then hold the table's. Frozen parameters, and
    buffers such as BatchNorm's statistics, stay each worker's own.

    Args:
        parameters: Such as `model.parameters()`, in the same order on every worker.
        worker: The member of the group that trains them.
        name: Of the table.
        updater: Such as chainring.Adam(lr=0.001).
        delay: How many iterations this worker may run ahead of the slowest. By default 0 in a new
            table, and an existing one keeps its own.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        worker: Worker,
        name: str,
        *,
        updater: Updater,
        delay: Delay | None = None,
    ) -> None:
        self._parameters = [each for each in parameters if each.requires_grad and each.numel()]
        if not self._parameters:
            raise InvalidArgument("there are no parameters to train")
        self._worker = worker
        self._sizes = [each.numel() for each in self._parameters]
        self._pushes = _Pushes()
        if delay is None and all(each.name != name for each in worker._client.tables()):
            delay = 0
        self.table = worker._client.table(
            name, dim=1, dense_size=sum(self._sizes), updater=updater, delay=delay
        )
        self._initialize()
        self.pull()

    def _initialize(self) -> None:
        """The attribute says that the values are in. A barrier would not do for a late joiner."""
        shapes = str([tuple(each.shape) for each in self._parameters])
        layout = hashlib.sha256(shapes.encode()).hexdigest()[:16]
        client, name = self._worker._client, self.table.name
        deadline = time.monotonic() + client._timeout
        while (stored := client.open_table(name).settings().attributes.get(_LAYOUT)) is None:
            if self._worker.rank == 0:
                self.table.set_range(0, _flat(self._parameters)).wait()
                self.table.configure(attributes={_LAYOUT: layout})
            elif time.monotonic() > deadline:
                raise Timeout(f"rank 0 has not given table {name!r} its first values")
            else:
                time.sleep(0.01)
        if stored != layout:
            raise SettingsMismatch(f"table {name!r} holds parameters of other shapes")

    def push(self) -> None:
        """Pushes the gradients, and clears them. A parameter that has none does not move."""
        first = 0
        for missing, run in itertools.groupby(self._parameters, lambda each: each.grad is None):
            neighbours = list(run)
            if not missing:
                gradients = _flat(each.grad for each in neighbours if each.grad is not None)
                self._pushes.add(self._worker.push_range(self.table, first, gradients))
            first += sum(each.numel() for each in neighbours)
        for each in self._parameters:
            each.grad = None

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


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    dense = (each.to_dense() if each.is_sparse else each for each in tensors)
    return torch.cat([each.detach().reshape(-1).to("cpu", torch.float32) for each in dense])
