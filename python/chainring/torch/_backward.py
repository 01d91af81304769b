"""Taking the gradient of pulled rows out of autograd, to its owner or straight to the servers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgument
from ._ids import Gradient, Indices
from ._ranks import Ranks
from ._rows import TableRows


def _at_end_of_pass(callback: partial[None]) -> None:
    """The callbacks run in order, also those that a callback adds. A pass that fails runs none."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


@dataclass(frozen=True)
class Route:
    """Where the gradient of one lookup goes. It holds no rows, which would make a cycle."""

    members: list[TableRows]
    keys: list[Indices]
    trained: list[bool]
    ranks: Ranks | None
    needs_owner: bool

    def attach(self, floats: Tensor) -> Tensor:
        """The flat rows of all members, as a part of the graph."""
        handles = [rows.handle for rows, on in zip(self.members, self.trained, strict=True) if on]
        attached: Tensor = _Attach.apply([floats], self, *handles)
        return attached

    def deliver(self, floats: Tensor) -> None:
        sizes = [
            len(keys) * rows.table.dim for rows, keys in zip(self.members, self.keys, strict=True)
        ]
        owners, staged = {}, False
        for rows, keys, trained, part in zip(
            self.members, self.keys, self.trained, floats.split(sizes), strict=True
        ):
            if not trained:
                continue
            rows.check_trainable()
            gradient = Gradient(keys, part.view(len(keys), rows.table.dim))
            if (owner := rows.owner) is not None:
                owner.add(rows, gradient, self.ranks)
                owners[id(owner)] = owner
            elif self.needs_owner:
                raise InvalidArgument(
                    f"nothing would push the gradients of table {rows.table.name!r}; make a "
                    "chainring.torch.Optimizer(model), or freeze it with requires_grad_(False)"
                )
            else:
                if self.ranks is not None:
                    gradient = self.ranks.share(gradient, averaged=False)
                rows.channel.stage(rows.table, gradient)
                staged = True
        # These come after the deliveries of the pass's other lookups.
        for owner in owners.values():
            _at_end_of_pass(partial(owner.end_pass, self.ranks))
        if staged:
            _at_end_of_pass(partial(self.members[0].channel.push_staged))


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, floats: list[Tensor], route: Route, *handles: Tensor) -> Tensor:
        ctx.route = route
        ctx.set_materialize_grads(False)
        return floats[0].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, ...]:
        if gradients[0] is not None:
            _at_end_of_pass(partial(ctx.route.deliver, gradients[0].detach()))
        return (None,) * len(ctx.needs_input_grad)
