"""The torch.optim.Optimizer whose step is a push."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .._errors import InvalidArgument
from .._settings import TableSettings
from ._lookup import uncompiled
from ._owner import Owner
from ._rows import TableRows, local_parameters, rows_in, rows_of

# A table's attribute with two rates: that at which an Optimizer began, and the last that it set.
_RATES = "torch.rates"


def _first_rate(settings: TableSettings) -> float | None:
    """The table's rate, but not one that an earlier schedule left, which may even be 0."""
    rate = settings.updater.settings.get("lr")
    first, _, last = settings.attributes.get(_RATES, "").partition(" ")
    return float(first) if last and float(last) == rate else rate


def _has_state(settings: TableSettings) -> bool:
    updater = settings.updater
    return updater.name not in ("sgd", "proximal") or bool(updater.settings.get("momentum"))


@uncompiled
def _refuse_other_optimizer(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if isinstance(optimizer, Optimizer):
        return
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (rows := rows_of(parameter)) is not None and parameter.grad is not None:
                raise InvalidArgument(
                    f"{type(optimizer).__name__} cannot train table {rows.table.name!r}; give it "
                    "chainring.torch.local_parameters(model)"
                )


@functools.cache
def _watch_other_optimizers() -> None:
    """PyTorch 1 has no such hook. There the step fails too, when it writes to the handle."""
    if not torch.__version__.startswith("1."):
        hooks = importlib.import_module("torch.optim.optimizer")
        hooks.register_optimizer_step_pre_hook(_refuse_other_optimizer)


class Optimizer(torch.optim.Optimizer):
    """Trains the tables of a model's modules, by the updaters that those tables have.

    There is a parameter group for each table, with the keys "table" and "lr". Gradients add up
    until `zero_grad`, and nothing reaches a table before `step`. Gradients that are still unpushed
    when the client closes are an error.

    Args:
        model: Any module that contains modules of chainring.torch. For its other parameters, see
            `local_parameters`.
        combine_ranks: Under DistributedDataParallel, all ranks exchange their gradients after each
            backward pass, so that clipping and GradScaler see the mean. False saves that traffic,
            for loops that use neither: each rank then pushes its own gradient, divided by the
            number of ranks.
    """

    def __init__(self, model: torch.nn.Module, *, combine_ranks: bool = True) -> None:
        members = rows_in(model)
        if not members:
            raise InvalidArgument("the model has no module of chainring.torch")
        witness = next((each for each in local_parameters(model) if each.requires_grad), None)
        self._owner = Owner(
            members, is_optimizer=True, combine_ranks=combine_ranks, witness=witness
        )
        self._members = members
        self._holders = self._owner.holders()
        self._first_rates: list[float] = []
        groups = []
        for rows in self._holders:
            settings = rows.table.settings()
            rows.rate = settings.updater.settings.get("lr")
            # A plugin's default rate is unknown here, but every scheduler needs a number.
            rate = _first_rate(settings)
            self._first_rates.append(0.0 if rate is None else rate)
            groups.append(
                {"params": [rows.handle], "table": rows.table.name, "lr": self._first_rates[-1]}
            )
        super().__init__(groups, {})
        _watch_other_optimizers()

    def add_param_group(self, param_group: Any) -> None:
        if len(self.param_groups) == len(self._holders):
            raise InvalidArgument("an Optimizer has only its model's tables; make a new one")
        super().add_param_group(param_group)

    @uncompiled
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Sets the rates that have changed, pushes, and ends the iteration of the modules' workers.

        It does not wait for the push. One that the servers refuse raises in a later step.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for rows, group, first in zip(
            self._holders, self.param_groups, self._first_rates, strict=True
        ):
            self._set_rate(rows, float(group["lr"]), first)
        self._owner.push()
        for channel in dict.fromkeys(rows.channel for rows in self._holders):
            if channel.worker is not None:
                channel.worker.next_iteration()
        return loss

    @staticmethod
    def _set_rate(rows: TableRows, rate: float, first: float) -> None:
        if rows.rate is None and rate != 0:
            raise InvalidArgument(f"table {rows.table.name!r} was given no rate that could change")
        if rows.rate is not None and rate != rows.rate:
            rows.table.configure(lr=rate, attributes={_RATES: f"{first!r} {rate!r}"})
            rows.rate = rate

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the gradients. They always become None, since the next batch has other rows."""
        for rows in self._holders:
            rows.clear()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the rates. The updaters' state, such as AdaGrad's sums, is in the tables."""
        self._load_rates(state_dict)
        stateful = [rows.table.name for rows in self._holders if _has_state(rows.table.settings())]
        if stateful:
            warnings.warn(
                f"a state_dict does not hold the updater's state of table {stateful[0]!r}; to "
                "resume with it, use chainring.torch.save and load",
                stacklevel=2,
            )

    def _load_rates(self, state_dict: dict[str, Any]) -> None:
        """The groups are matched by their tables' names, or in order if the names are others."""
        names = [rows.table.name for rows in self._holders]
        groups = state_dict["param_groups"]
        saved = {group.get("table"): group for group in groups}
        if saved.keys() == set(names) and len(groups) == len(saved):
            groups = [saved[name] for name in names]
        super().load_state_dict({"state": {}, "param_groups": groups})
        for group, name in zip(self.param_groups, names, strict=True):
            group["table"] = name

    def __getstate__(self) -> NoReturn:
        raise InvalidArgument("an Optimizer cannot be copied or pickled; use its state_dict()")
