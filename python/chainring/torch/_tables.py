"""Opening the tables of modules, and creating them with the rows that PyTorch or TorchRec would."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Mapping
from typing import Any

import torch

from .._client import Client
from .._errors import InvalidArgument, NotFound
from .._settings import Constant, Initializer, Normal, Uniform, Updater, Zeros
from .._table import Table
from .._worker import Worker

_DTYPES = {"FP32": None, "FP16": "float16", "BF16": "bfloat16"}
_EFFECTS = {"sum": "climb the gradient", "assign": "replace the weights by their gradient"}


def check_updater(name: str, updater: Updater | str) -> None:
    """Refuses an updater that does not take gradients."""
    rule = updater.name if isinstance(updater, Updater) else updater
    if rule in _EFFECTS:
        raise InvalidArgument(
            f"table {name!r} has the updater {rule}, which would {_EFFECTS[rule]}; create it with "
            "one such as chainring.AdaGrad(lr=0.05), or give a module that only reads freeze=True"
        )


def client_of(client: Client | None, worker: Worker | None) -> Client:
    if worker is None and client is None:
        raise InvalidArgument("to find a table by its name, give a client or a worker")
    if worker is not None and client is not None and worker._client is not client:
        raise InvalidArgument("the worker belongs to another client")
    return worker._client if worker is not None else client  # type: ignore[return-value]


def open_table(
    client: Client, name: str, settings: Mapping[str, Any], exists: bool, freeze: bool
) -> Table:
    """Never creates a table that the module would then refuse."""
    updater = settings.get("updater")
    if updater is None and not exists:
        raise NotFound(
            f"there is no table {name!r}; to create it, give an updater such as "
            "chainring.AdaGrad(lr=0.05)"
        )
    if updater is not None and not freeze:
        check_updater(name, updater)
    return client.table(name, **settings)


def table_names(client: Client) -> set[str]:
    return {each.name for each in client.tables()}


def settings_of(config: Any, given: Mapping[str, Any], exists: bool) -> dict[str, Any]:
    """The table settings for one of TorchRec's configs. Those that are `given` come first."""
    settings = {"dim": config.embedding_dim, **given}
    if settings["dim"] != config.embedding_dim:
        raise InvalidArgument(f"table {config.name!r} takes its dim from its config")
    if settings.get("seed") is not None:
        # With one seed, all tables would start with the same row for the same id.
        settings["seed"] ^= zlib.crc32(config.name.encode())
    if exists:
        return settings
    if settings.get("initializer") is None:
        settings["initializer"] = _initializer_of(config)
    if settings.get("dtype") is None:
        if config.data_type.name not in _DTYPES:
            raise InvalidArgument(
                f"table {config.name!r} has the data_type {config.data_type.name}; "
                f"tables store {', '.join(_DTYPES)}"
            )
        if dtype := _DTYPES[config.data_type.name]:
            settings["dtype"] = dtype
    return settings


def _initializer_of(config: Any) -> Initializer:
    """TorchRec's own `init_fn` is a partial of `uniform_`."""
    function, options = config.init_fn, {}
    if isinstance(function, functools.partial) and not function.args:
        options, function = function.keywords, function.func
    init = torch.nn.init
    if function is init.uniform_:
        return Uniform(options.get("a", 0), options.get("b", 1))
    if function is init.normal_:
        return Normal(options.get("mean", 0), options.get("std", 1))
    if function is init.constant_:
        return Constant(options["val"])
    if function is init.ones_:
        return Constant(1)
    if function is init.zeros_:
        return Zeros()
    raise InvalidArgument(
        f"servers cannot run the init_fn of table {config.name!r}; give an initializer, such as "
        "chainring.Normal(0, 0.01)"
    )
