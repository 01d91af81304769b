"""Trains TorchRec's DLRM on random ids, and talks as `chainring bench --json --on-cue` does.

With --manager the tables are Chainring's, and otherwise TorchRec's fused local ones. Every row is
stored before the first step. At the end of its input it checks that the rows were trained.
"""

from __future__ import annotations

import argparse
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import torchrec  # type: ignore[import-not-found]
from torchrec.models.dlrm import DLRM  # type: ignore[import-not-found]
from torchrec.modules import fused_embedding_modules  # type: ignore[import-not-found]

import chainring
import chainring.torch as ct

TABLES, ROWS, DIM, BATCH, INTEGERS = 26, 1_000_000, 16, 2048, 13
FEATURES = [f"dlrm-{number}" for number in range(TABLES)]
BATCHES = 256
RATE = 0.01
FILL_ROWS = 50_000
# The layers below and above the interaction. The larger are those of DLRM's Criteo Kaggle set-up.
NETWORKS = {"small": ([64, DIM], [64, 1]), "large": ([512, 256, 64, DIM], [512, 256, 1])}

Batch = tuple[torch.Tensor, Any, torch.Tensor]


def endless_batches(rows: int) -> Iterator[Batch]:
    """Ids are uniform, so few repeat. Each batch is a new object, with nothing cached in it."""
    torch.manual_seed(0)
    ids = torch.randint(rows, (BATCHES, TABLES * BATCH))
    lengths = torch.ones(TABLES * BATCH, dtype=torch.int32)
    integers, labels = torch.rand(BATCH, INTEGERS), torch.randint(2, (BATCH, 1)).float()
    for values in itertools.cycle(ids):
        jagged = torchrec.KeyedJaggedTensor(keys=FEATURES, values=values, lengths=lengths)
        yield integers, jagged, labels


def fill(client: chainring.Client, rows: int) -> None:
    """Stores each row with its first values, so that the steps meet tables of the full size."""
    for table in map(client.open_table, FEATURES):
        for first in range(0, rows, FILL_ROWS):
            keys = np.arange(first, min(first + FILL_ROWS, rows))
            table.set(keys, table.pull(keys))
    client.flush(timeout=600)


class Trainer:
    def __init__(self, bags: torch.nn.Module, network: str, others: list[Any]) -> None:
        self.model = DLRM(bags, INTEGERS, *NETWORKS[network])
        named = self.model.named_parameters()
        dense = [each for name, each in named if not name.startswith("sparse_arch.")]
        self.optimizers = [*others, torch.optim.SGD(dense, lr=RATE)]

    def step_seconds(
        self, batches: Iterator[Batch], seconds: float, flush: Callable[[], None]
    ) -> float:
        """The time counts from the end of a first step until the last push is acknowledged."""
        began = steps = 0.0
        for integers, jagged, labels in batches:
            logits = self.model(integers, jagged)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
            torch.autograd.backward(loss)
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()
            if not began:
                began = time.perf_counter()
                continue
            steps += 1
            if time.perf_counter() - began >= seconds:
                break
        flush()
        return (time.perf_counter() - began) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manager")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--keys", type=int, default=ROWS, help="rows in each table")
    args = parser.parse_args()
    configs = [
        torchrec.EmbeddingBagConfig(args.keys, DIM, name=each, feature_names=[each])
        for each in FEATURES
    ]
    batches = endless_batches(args.keys)
    with ExitStack() as stack:
        if args.manager:
            client = stack.enter_context(chainring.connect(args.manager, timeout=600))
            updater = chainring.RowWiseAdaGrad(lr=RATE)
            bags: Any = ct.EmbeddingBagCollection(configs, client=client, updater=updater)
            fill(client, args.keys)
        else:
            rule = torchrec.optim.RowWiseAdagrad
            bags = fused_embedding_modules.FusedEmbeddingBagCollection(configs, rule, {"lr": RATE})
        # The fused tables are updated in the backward pass.
        sparse = [ct.Optimizer(bags)] if args.manager else []
        flush = client.flush if args.manager else lambda: None
        trainers = {network: Trainer(bags, network, sparse) for network in NETWORKS}
        first_ids = next(endless_batches(args.keys))[1]
        first_rows = bags(first_ids).values().detach()

        print(json.dumps({"rows": TABLES * args.keys}), flush=True)
        for _ in sys.stdin:
            figures: dict[str, dict[str, float]] = {}
            for network, trainer in trainers.items():
                figures[network] = {"plain": trainer.step_seconds(batches, args.seconds, flush)}
                if args.manager:
                    ahead = trainer.step_seconds(ct.look_ahead(batches, bags), args.seconds, flush)
                    figures[network]["look_ahead"] = ahead
            print(json.dumps(figures), flush=True)
        moved = (bags(first_ids).values() != first_rows).view(BATCH, TABLES, DIM).any(dim=2)
        if moved.float().mean(dim=0).min() < 0.9:
            raise SystemExit("the rows of the first batch were not trained")


if __name__ == "__main__":
    main()
