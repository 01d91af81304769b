"""TorchRec's EmbeddingBagCollection and EmbeddingCollection, with a table for each config."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .._client import Client
from .._errors import InvalidArgument
from .._worker import Worker
from ._device import to_device
from ._ids import Ids, Indices, as_indices
from ._lookup import Reader, uncompiled
from ._pooling import Bags, pool
from ._rows import TableRows
from ._tables import client_of, open_table, settings_of, table_names


def _torchrec() -> Any:
    """It is optional, and slow to import. Whoever has its configs has imported it."""
    return importlib.import_module("torchrec")


class _Batch(NamedTuple):
    """A KeyedJaggedTensor's ids, in the order of a collection's features.

    `lengths` has a line for each feature. `taken` has each id's place in the tensor's own values,
    unless the order is the same.
    """

    ids: Ids
    lengths: Indices
    taken: Indices | None

    def select(self, per_id: Tensor) -> Tensor:
        return per_id if self.taken is None else per_id[to_device(self.taken, per_id.device)]


class Collection(Reader):
    """What the two collections share. Their arguments are described at EmbeddingBagCollection."""

    _needs_owner = True

    def __init__(
        self,
        configs: list[Any],
        *,
        client: Client | None = None,
        worker: Worker | None = None,
        freeze: bool = False,
        max_age: float | None = None,
        per_table: Mapping[str, Mapping[str, Any]] | None = None,
        **settings: Any,
    ) -> None:
        names = [config.name for config in configs]
        if not names:
            raise InvalidArgument("a collection needs at least one config")
        for name, count in Counter(names).items():
            if count > 1 or not name or "." in name:
                raise InvalidArgument(f"each config needs a name of its own, with no dot: {name!r}")
        if unknown := sorted(set(per_table or ()) - set(names)):
            raise InvalidArgument(f"per_table names {unknown[0]!r}, which no config has")
        client = client_of(client, worker)
        existing = table_names(client)
        wanted = [
            settings_of(config, settings | dict((per_table or {}).get(name, {})), name in existing)
            for name, config in zip(names, configs, strict=True)
        ]
        members = []
        for config, its_settings in zip(configs, wanted, strict=True):
            table = open_table(client, config.name, its_settings, config.name in existing, freeze)
            members.append(TableRows(table, worker, freeze, config.num_embeddings))
            # TorchRec's models read this default from the config, where its collections leave it.
            config.feature_names = config.feature_names or [config.name]
        super().__init__(members, None, max_age)

        self._configs = configs
        self._features = [name for config in configs for name in config.feature_names]
        uses = Counter(self._features)
        self._names_by_table = [
            [name if uses[name] == 1 else f"{name}@{config.name}" for name in config.feature_names]
            for config in configs
        ]
        self._names = [name for its_names in self._names_by_table for name in its_names]
        counts = [len(config.feature_names) for config in configs]
        self._table_of_feature = np.repeat(np.arange(len(configs)), counts)
        self._last_features = np.cumsum(counts) - 1

    @property
    def device(self) -> torch.device:
        device: torch.device = self._members[0].handle.device
        return device

    def _reads(self, features: Any) -> bool:
        return set(self._features) <= set(features.keys())

    def _batch(self, features: Any) -> _Batch:
        if not isinstance(features, _torchrec().KeyedJaggedTensor):
            raise InvalidArgument(f"expected a KeyedJaggedTensor, not {type(features).__name__}")
        if features.variable_stride_per_key() or features.inverse_indices_or_none() is not None:
            raise InvalidArgument("a KeyedJaggedTensor with a variable stride is not supported")
        numbers = {name: number for number, name in enumerate(features.keys())}
        if missing := [name for name in self._features if name not in numbers]:
            raise InvalidArgument(f"the batch has no feature {missing[0]!r}")
        values, lengths = as_indices(features.values()), as_indices(features.lengths())
        count = len(features.keys())
        if len(lengths) % count or (lengths < 0).any() or lengths.sum() != len(values):
            raise InvalidArgument(
                f"the batch's {len(lengths)} lengths do not divide its {len(values)} ids among "
                f"{count} features"
            )
        lengths = lengths.reshape(count, len(lengths) // count)
        sizes, taken = lengths.sum(axis=1), None
        order = [numbers[name] for name in self._features]
        if order != list(range(count)):
            ends = np.cumsum(sizes)
            taken = np.concatenate([np.arange(ends[f] - sizes[f], ends[f]) for f in order])
            values, lengths, sizes = values[taken], lengths[order], sizes[order]
        return _Batch(Ids(values, np.cumsum(sizes)[self._last_features].tolist()), lengths, taken)

    def _ids_of(self, input: Any) -> Ids:
        return self._batch(input).ids


class EmbeddingBagCollection(Collection):
    """torchrec.EmbeddingBagCollection over tables. Train it with an Optimizer.

    Any 64-bit integer is an id. A config's `num_embeddings` only sets the range of a new table's
    first values and the size of `weight` in `state_dict()`, as in TorchRec.

    Args:
        tables: TorchRec's EmbeddingBagConfigs. Each one's name is its table's.
        is_weighted: Multiplies each id's row by its weight in the batch.
        device: Where to pool, as after `to(device)`.
        client: Opens or creates the tables, if there is no worker.
        worker: Pulls and pushes for its group, within the tables' delay.
        freeze: Starts with `requires_grad_(False)`, and so takes tables with any updater.
        max_age: In eval mode, unless it is trained, reads from any replica; see Table.pull.
        per_table: Settings for single tables, by name, which override the common ones.
        settings: Those of Client.table. New tables need an `updater`. Each table gets a seed of its
            own from `seed`.
    """

    def __init__(
        self,
        tables: Iterable[Any],
        is_weighted: bool = False,
        device: torch.device | str | None = None,
        **options: Any,
    ) -> None:
        configs = list(tables)
        for config in configs:
            if getattr(getattr(config, "pooling", None), "name", None) not in ("SUM", "MEAN"):
                raise InvalidArgument(f"table {config.name!r} needs the pooling SUM or MEAN")
        super().__init__(configs, **options)
        self.embedding_bags = torch.nn.ModuleDict({each.table.name: each for each in self._members})
        self._is_weighted = is_weighted
        self._dims = np.array([config.embedding_dim for config in configs])
        self._means = np.array([config.pooling.name == "MEAN" for config in configs])
        self._widths = self._dims[self._table_of_feature].tolist()
        self.to(device)

    def embedding_bag_configs(self) -> list[Any]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    @uncompiled
    def forward(self, features: Any) -> Any:
        """From a KeyedJaggedTensor to a KeyedTensor, with one pull for all tables."""
        batch = self._batch(features)
        weights = features.weights_or_none() if self._is_weighted else None
        if self._is_weighted and (weights is None or weights.shape != features.values().shape):
            raise InvalidArgument("a weighted collection needs a weight for each id of the batch")
        lookup, floats = self._look_up(batch.ids, features.values().device)
        if weights is not None:
            weights = batch.select(weights).to(floats)

        counts = np.array([len(keys) for keys in lookup.keys])
        sizes = counts * self._dims
        tables = np.stack([np.cumsum(sizes) - sizes, counts, self._dims, self._means], axis=1)
        offsets = np.concatenate([[0], np.cumsum(batch.lengths)])
        pooled = pool(Bags(tables[self._table_of_feature], lookup.places, offsets), floats, weights)
        return _torchrec().KeyedTensor(
            keys=self._names, length_per_key=self._widths, values=self._as_output(pooled)
        )


class EmbeddingCollection(Collection):
    """torchrec.EmbeddingCollection over tables, which have one dim.

    It takes EmbeddingConfigs, and the other arguments of EmbeddingBagCollection. With
    `need_indices`, the weights of each result are its ids.
    """

    def __init__(
        self,
        tables: Iterable[Any],
        device: torch.device | str | None = None,
        need_indices: bool = False,
        **options: Any,
    ) -> None:
        configs = list(tables)
        if len(dims := sorted({config.embedding_dim for config in configs})) > 1:
            raise InvalidArgument(f"an EmbeddingCollection's tables need one dim, not {dims}")
        super().__init__(configs, **options)
        self.embeddings = torch.nn.ModuleDict({each.table.name: each for each in self._members})
        self._need_indices = need_indices
        self.to(device)

    def embedding_configs(self) -> list[Any]:
        return self._configs

    def embedding_dim(self) -> int:
        return self._members[0].table.dim

    def embedding_names_by_table(self) -> list[list[str]]:
        return self._names_by_table

    def need_indices(self) -> bool:
        return self._need_indices

    @uncompiled
    def forward(self, features: Any) -> dict[str, Any]:
        """From a KeyedJaggedTensor to a JaggedTensor for each feature, with one pull."""
        batch = self._batch(features)
        lookup, floats = self._look_up(batch.ids, features.values().device)
        device, sizes = floats.device, batch.lengths.sum(axis=1)
        first_rows = np.cumsum([0, *(len(keys) for keys in lookup.keys)])
        places = lookup.places + np.repeat(first_rows[self._table_of_feature], sizes)
        rows = floats.view(first_rows[-1], self.embedding_dim())
        values = self._as_output(functional.embedding(to_device(places, device), rows))
        lengths = to_device(batch.lengths, device).to(features.lengths().dtype)
        ids = [None] * len(sizes)
        if self._need_indices:
            ids = batch.select(features.values()).to(device).split(sizes.tolist())
        jagged = _torchrec().JaggedTensor
        return {
            name: jagged(values=its_values, lengths=its_lengths, weights=its_ids)
            for name, its_values, its_lengths, its_ids in zip(
                self._names, values.split(sizes.tolist()), lengths, ids, strict=True
            )
        }
