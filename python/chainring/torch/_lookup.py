"""What all modules share: from a batch's ids to its rows, which may have been fetched ahead."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._arrays import Rows
from .._errors import InvalidArgument
from ._backward import Route
from ._channel import Channel
from ._device import to_device
from ._ids import Ids, Indices
from ._ranks import Ranks, running_wrapper
from ._rows import TableRows

_PREFETCHES_MAX = 8
_jit: Any = torch.jit  # PyTorch 1.13 has no types for it.
_Function = TypeVar("_Function", bound=Callable[..., Any])


def uncompiled(function: _Function) -> _Function:
    """Makes torch.compile break its graph at the function, and run it as it is."""
    compiler = getattr(torch, "compiler", None)
    result: _Function = function if compiler is None else compiler.disable(function)
    return result


@dataclass
class Lookup:
    """A module's batch. Each member has keys, and each id a place among its member's keys."""

    members: list[TableRows]
    ids: Ids
    keys: list[Indices]
    places: Indices

    def sizes(self) -> list[int]:
        """How many floats each member's rows have."""
        return [
            len(keys) * each.table.dim for each, keys in zip(self.members, self.keys, strict=True)
        ]

    def generations(self) -> list[int]:
        return [each.generation for each in self.members]


class _Request:
    """One pull for the lookups of one or more modules."""

    def __init__(self, channel: Channel, lookups: Sequence[Lookup], max_age: float | None) -> None:
        parts = [
            (rows.table, keys)
            for lookup in lookups
            for rows, keys in zip(lookup.members, lookup.keys, strict=True)
        ]
        self._channel = channel
        self._iteration = channel.iteration
        self.max_age = max_age
        if max_age is None:
            self._pull = channel.sender.pull_many_async(parts)
        else:
            self._pull = channel.client.pull_many_async(parts, max_age=max_age)
        self._bounds = np.cumsum([0, *(sum(lookup.sizes()) for lookup in lookups)])

    def floats(self, part: int) -> Rows:
        """Waits for the rows of one lookup."""
        return self._pull._floats()[self._bounds[part] : self._bounds[part + 1], 0]

    def older_than(self, delay: Callable[[], float]) -> bool:
        age = self._channel.iteration - self._iteration
        if age == 0:
            return False
        allowed = delay()
        if age > allowed or self._channel.worker is None:
            return age > allowed
        self._pull._floats()
        return age + self._pull.staleness > allowed


@dataclass
class _Prefetched:
    lookup: Lookup
    generations: list[int]
    request: _Request
    part: int


class Reader(torch.nn.Module):
    """A module that looks ids up in the tables of its members, which share a channel."""

    # Whether a backward pass with no owner is an error. Otherwise the pass itself pushes.
    _needs_owner = False

    def __init__(
        self, members: list[TableRows], padding_idx: int | None, max_age: float | None
    ) -> None:
        super().__init__()
        self.max_age = max_age
        self.padding_idx = padding_idx
        self.worker = members[0].channel.worker
        self._members = members
        self._channel = members[0].channel
        self._prefetched: deque[_Prefetched] = deque()
        self._wrapper: Callable[[], object] = lambda: None

    def _ids_of(self, input: Any) -> Ids:
        raise NotImplementedError

    def prefetch(self, input: Any) -> None:
        """Starts the pull for a later `forward` of equal ids.

        The rows are those of now, so they lack this step's push. If that would break the table's
        delay, as it always would in a sequential table, `forward` pulls them again.
        """
        prefetch([(self, input)])

    def _delay(self) -> float:
        """How many iterations old the rows may be."""
        delays = (each.table.settings().delay for each in self._members)
        return min((0 if isinstance(each, str) else each for each in delays), default=math.inf)

    def _plan(self, ids: Ids) -> Lookup:
        """The padding id has no key, and the place after the last."""
        if self.padding_idx is None:
            return Lookup(self._members, ids, *ids.distinct())
        real = ids.values.view(np.uint64) != np.uint64(self.padding_idx % 2**64)
        keys, real_places = Ids(ids.values[real], [int(real.sum())]).distinct()
        places = np.full_like(ids.values, len(keys[0]))
        places[real] = real_places
        return Lookup(self._members, ids, keys, places)

    def _fetch(self, ids: Ids, max_age: float | None) -> tuple[Lookup, Rows]:
        for index, entry in enumerate(self._prefetched):
            if entry.lookup.ids.equals(ids):
                # Those before it were passed over, and would be ever staler.
                for _ in range(index + 1):
                    self._prefetched.popleft()
                lookup = entry.lookup
                same_rows = entry.generations == lookup.generations()
                same_kind = entry.request.max_age in (None, max_age)
                if same_rows and same_kind and not entry.request.older_than(self._delay):
                    return lookup, entry.request.floats(entry.part)
                break
        else:
            lookup = self._plan(ids)
        return lookup, _Request(self._channel, [lookup], max_age).floats(0)

    def _trains(self, rows: TableRows) -> bool:
        """As in PyTorch, eval mode freezes nothing. But only an Optimizer's step writes in it."""
        stepped = rows.owner is not None and rows.owner.is_optimizer
        return torch.is_grad_enabled() and rows.handle.requires_grad and (self.training or stepped)

    def _age_allowed(self) -> float | None:
        """A gradient is never computed from a replica's older rows, even in eval mode."""
        serves = self.max_age is not None and not self.training
        return self.max_age if serves and not any(map(self._trains, self._members)) else None

    def _look_up(self, ids: Ids, ids_device: torch.device) -> tuple[Lookup, Tensor]:
        """The flat rows of the distinct ids, on the module's device, or else on that of the ids."""
        device = self._members[0].handle.device
        if device.type == "meta" or _jit.is_tracing():
            raise InvalidArgument(
                f"table {self._members[0].table.name!r} is read from a cluster at each call, which "
                "neither torch.jit.trace nor the meta device can do"
            )
        # Activation checkpointing repeats a forward pass outside the wrapper, so it is remembered.
        if (wrapper := running_wrapper()) is not None:
            self._wrapper = weakref.ref(wrapper)
        trained = [self._trains(each) for each in self._members]
        lookup, array = self._fetch(ids, self._age_allowed())
        floats = to_device(array, ids_device if device.type == "cpu" else device)
        if any(trained):
            ranks = Ranks.of(self._wrapper())
            route = Route(self._members, lookup.keys, trained, ranks, self._needs_owner)
            floats = route.attach(floats)
        return lookup, floats

    def _as_output(self, tensor: Tensor) -> Tensor:
        """In the type that `to` has given the module. Rows are pooled in float32."""
        output: Tensor = tensor.to(self._members[0].handle.dtype)
        return output


def fetch_ahead(inputs: Sequence[tuple[Reader, Any]], kept: int) -> None:
    """Makes one request, for modules that share a channel. Each keeps its last `kept` batches."""
    lookups = []
    for module, input in inputs:
        ids = module._ids_of(input)
        lookups.append(module._plan(Ids(ids.values.copy(), ids.ends)))
    ages = {module._age_allowed() for module, _ in inputs}
    request = _Request(inputs[0][0]._channel, lookups, ages.pop() if len(ages) == 1 else None)
    for part, ((module, _), lookup) in enumerate(zip(inputs, lookups, strict=True)):
        module._prefetched.append(_Prefetched(lookup, lookup.generations(), request, part))
        while len(module._prefetched) > max(kept, _PREFETCHES_MAX):
            module._prefetched.popleft()


@uncompiled
def prefetch(inputs: Iterable[tuple[Reader, Any]]) -> None:
    """As `module.prefetch(input)` for each pair, in one request.

    The modules have one worker, or none and one client. Just before their `forward`, this saves the
    wait for each module's own pull.
    """
    pairs = list(inputs)
    if len({module._channel for module, _ in pairs}) > 1:
        raise InvalidArgument("modules that prefetch together need the same worker, or all none")
    if pairs:
        fetch_ahead(pairs, len(pairs))
