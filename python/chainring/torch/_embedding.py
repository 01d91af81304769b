"""torch.nn.Embedding and torch.nn.EmbeddingBag over a table."""

from __future__ import annotations

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from .._client import Client
from .._errors import InvalidArgument
from .._settings import Normal
from .._table import Table
from .._worker import Worker
from ._device import to_device
from ._ids import Ids, as_indices
from ._lookup import Reader, uncompiled
from ._rows import TableRows
from ._tables import client_of, open_table, table_names


class _OneTable(Reader):
    def __init__(
        self,
        table: Table | str,
        worker: Worker | None = None,
        *,
        padding_idx: int | None = None,
        freeze: bool = False,
        max_age: float | None = None,
        client: Client | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(table, str):
            client = client_of(client, worker)
            exists = table in table_names(client)
            if not exists and settings.get("initializer") is None:
                settings["initializer"] = Normal(0, 1)
            table = open_table(client, table, settings, exists, freeze)
        elif not isinstance(table, Table):
            raise InvalidArgument(f"expected a chainring.Table or a table's name, not {table!r}")
        elif settings:
            raise InvalidArgument(f"an open table takes no {', '.join(settings)}")
        rows = TableRows(table, worker, freeze)
        super().__init__([rows], padding_idx, max_age)
        self.rows = rows
        self.table = table
        self.embedding_dim = table.dim

    def _ids_of(self, input: Tensor) -> Ids:
        values = as_indices(input)
        return Ids(values, [len(values)])

    def _weights(self, input: Tensor) -> tuple[Tensor, Tensor, int | None]:
        """A row for each distinct id, each id's place among them, and that of the padding."""
        lookup, floats = self._look_up(self._ids_of(input), input.device)
        count = len(lookup.keys[0])
        weights, padding = floats.view(count, self.embedding_dim), None
        if self.padding_idx is not None:
            weights, padding = functional.pad(weights, (0, 0, 0, 1)), count
        return weights, to_device(lookup.places, weights.device).view(input.shape), padding

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        """Also takes the state of PyTorch's own module."""
        if prefix + "weight" in state_dict:
            state_dict[prefix + "rows.weight"] = state_dict.pop(prefix + "weight")
        super()._load_from_state_dict(state_dict, prefix, *rest)  # type: ignore[no-untyped-call]


class Embedding(_OneTable):
    """torch.nn.Embedding over a table, so that any 64-bit integer is an id.

    `forward` pulls the distinct ids. Their gradients are pushed to the table's updater by the step
    of an Optimizer, or of DenseParameters that were given the module's parameters. With neither,
    each backward pass pushes. Only an Optimizer trains a module that is in eval mode.

    Args:
        table: A Table, or the name of one. A new table's rows start at Normal(0, 1), as PyTorch's.
        worker: Pulls and pushes for its group, within the table's delay. With no Optimizer, call
            its `next_iteration` after each backward pass. Without a worker, nobody is waited for.
        padding_idx: An id that gives zeros, and is neither pulled nor pushed.
        freeze: Starts with `requires_grad_(False)`, and so takes a table with any updater.
        max_age: In eval mode, unless it is trained, reads from any replica; see Table.pull.
        client: For a table that is given by name, if there is no worker.
        settings: For such a table, those of Client.table, such as `dim` and `updater`.
    """

    @uncompiled
    def forward(self, input: Tensor) -> Tensor:
        """From ids of any shape to their rows, in one more dimension."""
        weights, places, _ = self._weights(input)
        return self._as_output(functional.embedding(places, weights))


class EmbeddingBag(_OneTable):
    """torch.nn.EmbeddingBag over a table. See Embedding; padding counts in no bag."""

    def __init__(
        self,
        table: Table | str,
        worker: Worker | None = None,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        **options: Any,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgument(f"mode must be sum, mean or max, not {mode!r}")
        super().__init__(table, worker, **options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @uncompiled
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """One row for each bag: a row of a 2-D `input`, or a part of a 1-D one from `offsets`."""
        weights, places, padding = self._weights(input)
        pooled = functional.embedding_bag(
            places,
            weights,
            None if offsets is None else offsets.to(weights.device, torch.int64),
            mode=self.mode,
            per_sample_weights=None
            if per_sample_weights is None
            else per_sample_weights.to(weights),
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )
        return self._as_output(pooled)
