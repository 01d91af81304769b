"""PyTorch modules whose weights live in Chainring tables, where the servers optimise them."""

from __future__ import annotations

import hashlib
import itertools
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ._client import Client
from ._errors import InvalidArgument, SettingsMismatch, Timeout
from ._pending import Pending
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

__all__ = ["DenseParameters", "Embedding", "EmbeddingBag", "prefetch"]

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


class _Request:
    """One pull of the keys of one or more tables, whose gradients go back in one push."""

    def __init__(
        self, sender: Worker | Client, parts: Sequence[tuple[Table, Tensor]], pushes: _Pushes
    ) -> None:
        self._return = _Return(sender, parts, pushes)
        self.pull = sender.pull_many_async(parts)
        self.iteration = sender.iteration if isinstance(sender, Worker) else 0
        self._rows: list[Tensor] = []
        self._trained: Sequence[Tensor] = ()

    def rows(self, part: int, trained: bool) -> Tensor:
        """Waits for one table's rows. If they are `trained`, their gradient is pushed."""
        if not self._rows:
            self._rows = [torch.from_numpy(rows) for rows in self.pull.wait()]
        if not trained:
            return self._rows[part]
        if not self._trained:
            # Autograd records a function only if one of its inputs needs a gradient.
            anchor = torch.empty(0, requires_grad=True)
            self._trained = _PushInBackward.apply(anchor, self._rows, self._return)
        return self._trained[part]


@dataclass
class _Return:
    """Where a request's gradients go. It holds no rows, which would make a cycle with the graph."""

    sender: Worker | Client
    parts: Sequence[tuple[Table, Tensor]]
    pushes: _Pushes

    def push(self, gradients: Sequence[Tensor | None]) -> None:
        parts = [
            (table, keys, gradient)
            for (table, keys), gradient in zip(self.parts, gradients, strict=True)
            if gradient is not None
        ]
        self.pushes.add(self.sender.push_many(parts))


class _PushInBackward(torch.autograd.Function):
    """One node for the rows of all tables, so that autograd hands over all gradients at once."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, rows: list[Tensor], back: _Return) -> tuple[Tensor, ...]:
        ctx.back = back
        ctx.set_materialize_grads(False)
        return tuple(each.detach() for each in rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, None, None]:
        ctx.back.push(gradients)
        return None, None, None


def _refuse_sequential(name: str, gradient: Tensor | None) -> None:
    if gradient is not None:
        raise InvalidArgument(f"the sequential table {name!r} is trained through a worker")


@dataclass
class _Lookup:
    """A batch's part in a request. The padding id has no key, and the place after the last."""

    ids: Tensor
    keys: Tensor
    places: Tensor
    request: _Request
    part: int


class _Rows(torch.nn.Module):
    def __init__(self, table: Table, worker: Worker | None, padding_idx: int | None) -> None:
        super().__init__()
        self._unwritable = worker is None and table.settings().delay == "sequential"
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
        prefetch([(self, input)])

    @staticmethod
    def _signed(input: Tensor) -> Tensor:
        if input.dtype is getattr(torch, "uint64", None):
            input = input.view(torch.int64)
        if input.is_floating_point() or input.is_complex() or input.dtype is torch.bool:
            raise InvalidArgument(f"ids must be integers, not {input.dtype}")
        ids: Tensor = input.to("cpu", torch.int64)
        return ids

    def _sender(self) -> Worker | Client:
        return self.table._client if self.worker is None else self.worker

    def _pull(self, keys: Tensor) -> _Request:
        return _Request(self._sender(), [(self.table, keys)], self._pushes)

    def _distinct(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The keys to pull, and each id's place among them."""
        if self.padding_idx is None:
            keys, places = torch.unique(ids, return_inverse=True)
        else:
            real = ids != self.padding_idx
            keys, real_places = torch.unique(ids[real], return_inverse=True)
            places = torch.full_like(ids, len(keys))
            places[real] = real_places
        return keys, places

    def _too_old(self, request: _Request) -> bool:
        if self.worker is None or not (age := self.worker.iteration - request.iteration):
            return False
        delay = self.table.settings().delay
        if isinstance(delay, str):
            return True
        request.rows(0, trained=False)
        return age + request.pull.staleness > delay

    def _lookup(self, ids: Tensor) -> _Lookup:
        for index, lookup in enumerate(self._prefetched):
            if torch.equal(lookup.ids, ids):
                # Those before it were passed over, and would be ever staler.
                for _ in range(index + 1):
                    self._prefetched.popleft()
                if self._too_old(lookup.request):
                    lookup.request, lookup.part = self._pull(lookup.keys), 0
                return lookup
        keys, places = self._distinct(ids)
        return _Lookup(ids, keys, places, self._pull(keys), 0)

    def _weights(self, input: Tensor) -> tuple[Tensor, Tensor, int | None]:
        """A row for each distinct id, each id's place among them, and that of the padding."""
        lookup = self._lookup(self._signed(input))
        weights = lookup.request.rows(lookup.part, self.training and torch.is_grad_enabled())
        if self._unwritable and weights.requires_grad:
            weights.register_hook(partial(_refuse_sequential, self.table.name))
        padding = None
        if self.padding_idx is not None:
            padding = len(lookup.keys)
            weights = functional.pad(weights, (0, 0, 0, 1))
        return weights.to(input.device), lookup.places.to(input.device), padding


def prefetch(inputs: Iterable[tuple[_Rows, Tensor]]) -> None:
    """As `module.prefetch(input)` for each pair, in one request. The gradients go back in one too.

    The modules are Embeddings or EmbeddingBags with one worker, or with none and one client. Just
    before their `forward`, this saves the wait for each module's own pull.
    """
    pairs = [(module, module._signed(input).clone()) for module, input in inputs]
    if not pairs:
        return
    first = pairs[0][0]
    if any(module._sender() is not first._sender() for module, _ in pairs):
        raise InvalidArgument("modules that prefetch together need the same worker, or all none")
    distinct = [module._distinct(ids) for module, ids in pairs]
    parts = [(module.table, keys) for (module, _), (keys, _) in zip(pairs, distinct, strict=True)]
    request = _Request(first._sender(), parts, first._pushes)
    for part, (module, ids) in enumerate(pairs):
        module._prefetched.append(_Lookup(ids, *distinct[part], request, part))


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
                # The concatenation is a copy that nothing else changes.
                self._pushes.add(self._worker.push_range(self.table, first, gradients, lend=True))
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
