"""A table's place in a model: its stand-in parameter, its gradient and its state."""

from __future__ import annotations

import contextlib
import contextvars
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter

from .._errors import InvalidArgument
from .._table import Table
from .._worker import Worker
from ._channel import Channel
from ._ids import Gradient, Indices, summed
from ._ranks import Ranks
from ._state import ENTRIES, read_state, write_state
from ._tables import check_updater

if TYPE_CHECKING:
    from ._owner import Owner

_by_handle: weakref.WeakValueDictionary[int, TableRows] = weakref.WeakValueDictionary()
_rows_left_out = contextvars.ContextVar("rows_left_out", default=False)


class _Held(NamedTuple):
    """What goes with a handle's gradient. If it is `averaged`, all ranks have the same."""

    keys: Indices
    ranks: Ranks | None = None
    averaged: bool = False


class TableRows(Module):
    """Stands in a model for the rows of a table.

    Its parameter `handle` has no values. The handle's gradient is that of the rows which were
    looked up, so clipping, GradScaler, `zero_grad`, `requires_grad_` and `to` need no code of ours.
    """

    def __init__(
        self, table: Table, worker: Worker | None, freeze: bool, num_embeddings: int | None = None
    ) -> None:
        super().__init__()
        settings = table.settings()
        if not freeze:
            check_updater(table.name, settings.updater)
        self.table = table
        self.channel = Channel.of(table._client if worker is None else worker)
        self.num_embeddings = num_embeddings
        # With a second dimension, DistributedDataParallel could not broadcast an empty tensor.
        self.handle = Parameter(torch.empty(0), requires_grad=not freeze)
        self.owner: Owner | None = None
        # The table's rate, as last read or set here.
        self.rate = settings.updater.settings.get("lr")
        # Goes up when the rows are replaced, which outdates what was fetched ahead.
        self.generation = 0
        self._updater = settings.updater.name
        self._sequential = settings.delay == "sequential"
        self._held = _Held(np.empty(0, np.int64))
        _by_handle[id(self.handle)] = self

    def extra_repr(self) -> str:
        return f"table={self.table.name!r}, dim={self.table.dim}"

    def _apply(self, *args: Any, **options: Any) -> Any:
        """`to` makes a new handle for some devices, such as XLA's."""
        super()._apply(*args, **options)  # type: ignore[no-untyped-call]
        _by_handle[id(self.handle)] = self
        return self

    def check_trainable(self) -> None:
        check_updater(self.table.name, self._updater)
        if self._sequential and self.channel.worker is None:
            raise InvalidArgument(
                f"the sequential table {self.table.name!r} is trained through a worker"
            )

    def gradient(self) -> Gradient:
        """The gradient that is held, which may have no rows."""
        values = self.handle.grad
        if values is None:
            return Gradient(self._held.keys[:0], self.handle.new_empty(0, self.table.dim))
        if len(values) != len(self._held.keys):
            raise InvalidArgument(f"table {self.table.name!r} has a gradient that no lookup made")
        return Gradient(self._held.keys, values)

    def hold(self, gradient: Gradient, ranks: Ranks | None, averaged: bool) -> None:
        """Replaces the gradient. The handle takes its shape, though not the memory for it."""
        handle = self.handle
        handle.grad = None
        handle.data = handle.new_zeros(()).expand(gradient.values.shape)
        if len(gradient.keys):
            handle.grad = gradient.values.to(handle).contiguous()
        self._held = _Held(gradient.keys, ranks, averaged)

    def add(self, gradient: Gradient, ranks: Ranks | None) -> None:
        # `zero_grad(set_to_none=False)` leaves rows of zeros, which must not pile up.
        if (earlier := self.handle.grad) is not None and earlier.any():
            gradient = summed([self.gradient(), gradient])
        self.hold(gradient, ranks, averaged=False)

    def clear(self) -> None:
        handle = self.handle
        handle.grad = None
        handle.data = handle.new_empty(0)

    def to_push(self) -> Gradient:
        ranks, gradient = self._held.ranks, self.gradient()
        return gradient if ranks is None else ranks.share(gradient, self._held.averaged)

    def on_restored(self) -> None:
        self.clear()
        self.rate = self.table.settings().updater.settings.get("lr")
        self.generation += 1

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, *args: Any, **options: Any
    ) -> Iterator[tuple[str, Parameter]]:
        """Hides the handle from DistributedDataParallel, which would wait for a dense gradient.

        That asks each module with `recurse=False`, whereas a model's `parameters()` does not ask.
        """
        return super().named_parameters(prefix, recurse, *args, **options) if recurse else iter(())

    def __getstate__(self) -> NoReturn:
        raise InvalidArgument(
            f"the rows of table {self.table.name!r} are in a cluster, so deepcopy, pickle and "
            "torch.save cannot copy its module; give them its state_dict(), or call "
            "chainring.torch.save"
        )

    def _replicate_for_data_parallel(self) -> NoReturn:
        raise InvalidArgument(
            f"DataParallel cannot train table {self.table.name!r}; use DistributedDataParallel"
        )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if not _rows_left_out.get():
            self.channel.sender.flush()
            for entry, tensor in read_state(self.table, self.num_embeddings).items():
                destination[prefix + entry] = tensor

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        mine = {key[len(prefix) :]: state_dict[key] for key in state_dict if key.startswith(prefix)}
        unexpected_keys += [prefix + entry for entry in mine if entry not in ENTRIES]
        if "weight" in mine or "keys" in mine:
            self.channel.sender.flush()
            self.generation += 1
            try:
                write_state(self.table, mine)
            except InvalidArgument as error:
                error_msgs.append(f"While loading table {self.table.name!r} at {prefix!r}: {error}")
        elif _rows_left_out.get():
            pass
        elif self.num_embeddings is not None:
            missing_keys.append(prefix + "weight")
        # The state_dicts of release 0.1.0 have neither rows nor metadata for this module.
        elif "version" in local_metadata:
            missing_keys.append(prefix + "keys")


def rows_in(model: Module) -> list[TableRows]:
    if not isinstance(model, Module):
        raise InvalidArgument(f"expected the model, a torch.nn.Module, not {type(model).__name__}")
    return [module for module in model.modules() if isinstance(module, TableRows)]


def rows_of(parameter: Tensor) -> TableRows | None:
    """The rows for which a parameter is the handle."""
    rows = _by_handle.get(id(parameter))
    return rows if rows is not None and rows.handle is parameter else None


@contextlib.contextmanager
def rows_left_out() -> Iterator[None]:
    """Within it, `state_dict` reads no rows, and `load_state_dict` misses none."""
    token = _rows_left_out.set(True)
    try:
        yield
    finally:
        _rows_left_out.reset(token)


def local_parameters(model: Module) -> list[Parameter]:
    """The model's parameters that are not in tables, for an ordinary optimizer."""
    handles = {id(rows.handle) for rows in rows_in(model)}
    return [each for each in model.parameters() if id(each) not in handles]


def local_state_dict(model: Module) -> dict[str, Any]:
    """The model's `state_dict()` without the tables' rows. Load it with `strict=False`."""
    with rows_left_out():
        return model.state_dict()
