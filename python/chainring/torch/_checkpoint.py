"""Saving a model's local weights, its optimizers and its tables at one cut, and resuming."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .._backup import FilePath
from .._errors import Error, InvalidArgument, NotFound
from ._dense import DenseParameters, dense_parameters_of
from ._optimizer import Optimizer
from ._ranks import unwrapped
from ._rows import local_state_dict, rows_in, rows_left_out

_FORMAT = 1
# The file has all but the tables, and names the folder of their snapshot. Replacing it is what
# replaces the checkpoint.
_FILE, _SNAPSHOT_PREFIX = "checkpoint.pt", "chainring-snapshot-"


class _Run:
    """A model's tables, and the ranks that train them."""

    def __init__(self, model: torch.nn.Module, optimizers: Iterable[Any]) -> None:
        self.members = rows_in(model)
        self.model = unwrapped(model)
        self.dense = dense_parameters_of(model)
        self.tables = [each.table for each in self.members] + [each.table for each in self.dense]
        # The state of DenseParameters is all in their table.
        self.optimizers = [each for each in optimizers if not isinstance(each, DenseParameters)]
        channels = [each.channel for each in self.members] + [each._channel for each in self.dense]
        if not channels:
            raise InvalidArgument("the model has nothing in tables; use torch.save and torch.load")
        self._channels = list(dict.fromkeys(channels))
        self.client = channels[0].client
        if any(each.client is not self.client for each in channels):
            raise InvalidArgument("a checkpoint's tables must have been opened by one client")

    def shapes(self) -> dict[str, list[int]]:
        return {each.name: [each.dim, each.settings().dense_size] for each in self.tables}

    def on_first_rank(self, action: Callable[[], object]) -> None:
        """Runs it while all ranks wait, after every push of theirs has been applied."""
        for channel in self._channels:
            channel.sender.flush()
        workers = [each.worker for each in self._channels if each.worker is not None]
        if dist.is_available() and dist.is_initialized():
            self._on_first_of_process_group(action)
        elif workers:
            workers[0].barrier()
            try:
                if workers[0].rank == 0:
                    action()
            finally:
                workers[0].barrier(timeout=math.inf)
        else:
            action()

    @staticmethod
    def _on_first_of_process_group(action: Callable[[], object]) -> None:
        dist.barrier()
        failure: list[str | None] = [None]
        try:
            if dist.get_rank() == 0:
                action()
        except BaseException as error:
            failure = [repr(error)]
            raise
        finally:
            dist.broadcast_object_list(failure, src=0)
        if failure[0] is not None:
            raise Error(f"rank 0 failed: {failure[0]}")


def save(
    folder: FilePath, model: torch.nn.Module, optimizers: Iterable[Any] = (), extra: Any = None
) -> None:
    """Saves the model, the optimizers, and a snapshot of the cluster's tables, between two steps.

    Every rank calls it: those of torch.distributed, or else those of the modules' worker group.
    Rank 0 writes its own local state. An earlier checkpoint in the folder is replaced only once the
    new one is complete.

    Args:
        optimizers: Anything with a `state_dict`, so also schedulers and a GradScaler.
        extra: What `load` returns, such as the epoch. It must be something that torch.load takes.
    """
    run = _Run(model, optimizers)
    run.on_first_rank(lambda: _write(Path(folder), run, extra))


def _write(folder: Path, run: _Run, extra: Any) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    earlier = list(folder.glob(_SNAPSHOT_PREFIX + "*"))
    if (folder / _FILE).exists() and not earlier:
        raise InvalidArgument(f"{folder / _FILE} is not a checkpoint of chainring.torch.save")
    snapshot = Path(tempfile.mkdtemp(prefix=_SNAPSHOT_PREFIX, dir=folder))
    try:
        state = {
            "format": _FORMAT,
            "snapshot": snapshot.name,
            "tables": run.shapes(),
            "model": local_state_dict(run.model),
            "optimizers": [each.state_dict() for each in run.optimizers],
            "extra": extra,
        }
        run.client.snapshot(snapshot)
        with (snapshot / _FILE).open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        shutil.rmtree(snapshot)
        raise
    os.replace(snapshot / _FILE, folder / _FILE)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    for each in earlier:
        shutil.rmtree(each)


def load(folder: FilePath, model: torch.nn.Module, optimizers: Iterable[Any] = ()) -> Any:
    """Resumes from what `save` wrote, in the same cluster or another, and returns its `extra`.

    Every rank calls it, and must be able to read the folder. It replaces the model's tables, with
    their updaters' state and their settings, and leaves the cluster's other tables alone.

    Args:
        optimizers: Those that were given to `save`, in the same order, or none.

    Raises:
        NotFound: The folder has no checkpoint.
    """
    run, file = _Run(model, optimizers), Path(folder) / _FILE
    if not file.is_file():
        raise NotFound(f"there is no checkpoint in {folder}")
    state = torch.load(file, map_location="cpu")
    if not isinstance(state, dict) or state.get("format") != _FORMAT or "snapshot" not in state:
        raise InvalidArgument(f"{file} is not a checkpoint of this release's chainring.torch.save")
    for name, shape in run.shapes().items():
        if state["tables"].get(name) != shape:
            raise InvalidArgument(f"{folder} has no table {name!r} of the model's size")
    if run.optimizers and len(run.optimizers) != len(state["optimizers"]):
        raise InvalidArgument(
            f"{folder} has {len(state['optimizers'])} optimizers, not {len(run.optimizers)}"
        )

    # The tables come last, so that a checkpoint of another model does not replace them.
    with rows_left_out():
        run.model.load_state_dict(state["model"])
    for each, saved in zip(run.optimizers, state["optimizers"], strict=False):
        (each._load_rates if isinstance(each, Optimizer) else each.load_state_dict)(saved)
    snapshot, names = Path(folder) / Path(state["snapshot"]).name, list(run.shapes())
    run.on_first_rank(lambda: run.client.restore(snapshot, names, replace=True))

    # The restored tables are new ones, and the program's own Table objects must reach them too.
    for table in run.tables:
        table._native = run.client.open_table(table.name)._native
    for rows in run.members:
        rows.on_restored()
    for dense in run.dense:
        dense._load()
    return state["extra"]
