"""Holding a model's gradients until its optimizer steps, and noticing if it never does."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from .._errors import InvalidArgument
from .._table import Table
from ._channel import Channel
from ._ids import Gradient
from ._ranks import Ranks
from ._rows import TableRows

# More than GradScaler skips at the start, where it halves its scale at each step.
_MISSED_STEPS_MAX = 50


def _refuse_gradient(name: str, gradient: Tensor | None) -> None:
    if gradient is not None:
        raise InvalidArgument(
            f"the loss uses the parameter that stands for table {name!r}, which has no values; "
            "sum a penalty over chainring.torch.local_parameters(model), and over looked-up rows"
        )


class Owner:
    """The claim of an Optimizer, or of DenseParameters, to push some tables' gradients.

    A client keeps this object while it has unpushed gradients. It therefore refers to modules only
    weakly: they hold a worker, which must be able to finish when the program drops it.

    Args:
        members: Those that share a table collect their gradients in the first, its holder.
        witness: A parameter of the model that another optimizer trains, if there is one.
    """

    def __init__(
        self,
        members: Sequence[TableRows],
        *,
        is_optimizer: bool,
        combine_ranks: bool = False,
        witness: Tensor | None = None,
    ) -> None:
        self.is_optimizer = is_optimizer
        self._combine_ranks = combine_ranks
        self._witness = witness
        self._witness_version: int | None = None
        self._missed_steps = 0
        self._stepped = self._unpushed = self._pass_open = False
        self._holders: dict[tuple[int, str], weakref.ref[TableRows]] = {}
        self._handles = [(rows.table.name, rows.handle) for rows in members]
        self._clients = weakref.WeakSet(rows.channel.client for rows in members)
        for rows in members:
            self._holders.setdefault((id(rows.channel), rows.table.name), weakref.ref(rows))
            if rows.owner is not None:
                rows.owner._stop_checking()
            if is_optimizer and not (rows.owner and rows.owner.is_optimizer):
                trained = rows.handle.requires_grad
                hook = functools.partial(_refuse_gradient, rows.table.name)
                rows.handle.requires_grad_(True).register_hook(hook)
                rows.handle.requires_grad_(trained)
            rows.owner = self

    def holders(self) -> list[TableRows]:
        """One member for each table. An Optimizer takes members from DenseParameters for good."""
        alive = [rows for each in self._holders.values() if (rows := each()) is not None]
        return [rows for rows in alive if self.is_optimizer or rows.owner is self]

    def add(self, rows: TableRows, gradient: Gradient, ranks: Ranks | None) -> None:
        holder = self._holders[id(rows.channel), rows.table.name]() or rows
        holder.add(gradient, ranks)
        self._unpushed = self._pass_open = True

    def end_pass(self, ranks: Ranks | None) -> None:
        """After all gradients of a backward pass were added. Further calls do nothing."""
        if not self._pass_open:
            return
        self._pass_open = False
        for client in self._clients:
            client._loss_checks.add(self._describe_loss)
        if self._combine_ranks and ranks is not None and ranks.syncs:
            if ranks.uneven:
                raise InvalidArgument(
                    "under DistributedDataParallel's join, give the Optimizer combine_ranks=False"
                )
            holders = self.holders()
            means = ranks.average([rows.gradient() for rows in holders])
            for rows, mean in zip(holders, means, strict=True):
                rows.hold(mean, ranks, averaged=True)
        if not self._stepped and self._witness is not None:
            # An optimizer changes a parameter in place, which raises the parameter's version.
            version = self._witness._version
            self._missed_steps += self._witness_version not in (None, version)
            self._witness_version = version
            if self._missed_steps >= _MISSED_STEPS_MAX:
                self._stop_checking()
                raise InvalidArgument(self._describe_missed_steps())

    def push(self) -> None:
        """Makes one push for each channel. The gradients stay, as after any optimizer's step."""
        parts: dict[Channel, list[tuple[Table, Gradient]]] = {}
        for rows in self.holders():
            if len((gradient := rows.to_push()).keys):
                parts.setdefault(rows.channel, []).append((rows.table, gradient))
        self._stepped, self._unpushed = True, False
        self._stop_checking()
        for channel, its_parts in parts.items():
            channel.push(its_parts)

    def _stop_checking(self) -> None:
        for client in self._clients:
            client._loss_checks.discard(self._describe_loss)

    def _describe_missed_steps(self) -> str:
        return (
            f"the gradients of table {self._handles[0][0]!r} were never pushed, while the model's "
            "other weights were trained; call step() of its chainring.torch.Optimizer too, or "
            "freeze its module with requires_grad_(False)"
        )

    def _describe_loss(self) -> str | None:
        if not self._stepped and self._missed_steps:
            return self._describe_missed_steps()
        held = [(name, each.grad) for name, each in self._handles if each.grad is not None]
        # Gradients that are not finite are those of a step that GradScaler skipped.
        if not self._unpushed or not all(torch.isfinite(values).all() for _, values in held):
            return None
        for name, values in held:
            if values.any():
                return (
                    f"gradients of table {name!r} were computed and never pushed; after the last "
                    "backward pass, call its optimizer's step(), or zero_grad() to discard them"
                )
        return None
