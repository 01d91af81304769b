"""Chainring, a parameter server that loses no acknowledged update when machines die.

    with chainring.local_cluster(servers=3) as cluster:
        with chainring.connect(cluster.address) as client:
            counts = client.table("counts")
            counts.push([7, 9, 7], [1, 1, 1]).wait()
            counts.pull([7, 9])  # [[2], [1]]

`chainring.torch` has modules for PyTorch, and `chainring.kvstore` MXNet's KVStore.
"""

import atexit as _atexit
import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

# First, so that the process has the C++ library of its environment and not the wheel's older one.
import numpy as _numpy  # noqa: F401

from . import _cluster, _exit, _native, kvstore
from ._backup import ImportResult, SnapshotInfo
from ._client import Client, Traffic, connect
from ._cluster import LocalCluster, local_cluster
from ._errors import (
    ConnectionError,
    Error,
    InvalidArgument,
    NotFound,
    Overflow,
    ResourceExhausted,
    SessionEnded,
    SettingsMismatch,
    Timeout,
)
from ._job import Chunk, Job, Progress
from ._pending import Pending, PendingManyRows, PendingRows
from ._settings import (
    SGD,
    AdaGrad,
    Adam,
    Assign,
    Constant,
    Delay,
    Ftrl,
    Initializer,
    Normal,
    Proximal,
    Retention,
    RowWiseAdaGrad,
    Sgd,
    Sum,
    TableSettings,
    Uniform,
    Updater,
    Zeros,
)
from ._table import Table
from ._worker import Worker

__version__ = _native.version

__all__ = [
    "SGD",
    "AdaGrad",
    "Adam",
    "Assign",
    "Chunk",
    "Client",
    "ConnectionError",
    "Constant",
    "Delay",
    "Error",
    "Ftrl",
    "ImportResult",
    "Initializer",
    "InvalidArgument",
    "Job",
    "LocalCluster",
    "Normal",
    "NotFound",
    "Overflow",
    "Pending",
    "PendingManyRows",
    "PendingRows",
    "Progress",
    "Proximal",
    "ResourceExhausted",
    "Retention",
    "RowWiseAdaGrad",
    "SessionEnded",
    "SettingsMismatch",
    "Sgd",
    "SnapshotInfo",
    "Sum",
    "Table",
    "TableSettings",
    "Timeout",
    "Traffic",
    "Uniform",
    "Updater",
    "Worker",
    "Zeros",
    "connect",
    "kvstore",
    "local_cluster",
]

# Tracebacks name an error by its module, which should be the public one.
for _name in __all__:
    if isinstance(_class := globals()[_name], type) and issubclass(_class, Error):
        _class.__module__ = __name__

# Handlers run last to first, and a client may still have writes for a cluster.
_atexit.register(_cluster.stop_clusters)
_atexit.register(_exit.close_clients)

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("ray", "torch"):
            return _importlib.import_module(f"chainring.{name}")
        raise AttributeError(f"module 'chainring' has no attribute {name!r}")
