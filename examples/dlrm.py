"""Trains TorchRec's DLRM on Criteo-format data, with its tables in Chainring.

    torchrun --nproc-per-node 2 examples/dlrm.py train.tsv --test test.tsv --checkpoint DIR

With no --manager, rank 0 starts three servers on its machine, and kills one during the training.
A run that finds a checkpoint goes on from it. A line of the files has a label, 13 integers and 26
categories, with tabs between. The files must fit in memory.
"""

from __future__ import annotations

import argparse
import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
import torchrec  # type: ignore[import-not-found]
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torchrec.models.dlrm import DLRM  # type: ignore[import-not-found]

import chainring
import chainring.torch as ct

INTEGERS = 13
FEATURES = [f"c{number}" for number in range(26)]
# Chainring would take the 64-bit hashes as they are, but the local tables of --compare have a size.
ROWS = 2048
DIM = 8
BATCH = 64
RATE, FIRST_SUM = 0.02, 1e-6


class Batch(NamedTuple):
    integers: Tensor
    categories: Any
    labels: Tensor


class Data:
    def __init__(self, path: Path) -> None:
        integers, ids, labels = [], [], []
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                label, *cells = line.rstrip("\r\n").split("\t")
                try:
                    if len(cells) != INTEGERS + len(FEATURES) or label not in ("0", "1"):
                        raise ValueError("expected a 0 or 1 and 39 fields, with tabs between")
                    integers.append([math.log1p(max(float(x or 0), 0)) for x in cells[:INTEGERS]])
                except ValueError as error:
                    raise SystemExit(f"{path}:{number}: {error}") from None
                ids.append([zlib.crc32(x.encode()) % ROWS if x else -1 for x in cells[INTEGERS:]])
                labels.append(float(label))
        if not labels:
            raise SystemExit(f"{path} is empty")
        self.integers, self.ids, self.labels = map(torch.tensor, (integers, ids, labels))

    def batch(self, lines: Tensor) -> Batch:
        ids = self.ids[lines].T.flatten()
        present = ids >= 0  # A missing category is an empty bag.
        jagged = torchrec.KeyedJaggedTensor(
            keys=FEATURES, values=ids[present], lengths=present.int()
        )
        return Batch(self.integers[lines], jagged, self.labels[lines])

    def epoch(self, number: int) -> Iterator[Batch]:
        """The ranks draw the same shuffle, and take equal parts of it."""
        ranks, count = dist.get_world_size(), len(self.labels)
        order = torch.randperm(count, generator=torch.Generator().manual_seed(number))
        return map(
            self.batch, order[: count - count % ranks][dist.get_rank() :: ranks].split(BATCH)
        )


def configs() -> list[Any]:
    return [torchrec.EmbeddingBagConfig(ROWS, DIM, name=feature) for feature in FEATURES]


def dlrm(bags: nn.Module) -> nn.Module:
    model: nn.Module = DLRM(bags, INTEGERS, [64, DIM], [64, 1])
    return model


def adagrad(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.Adagrad(parameters, lr=RATE, initial_accumulator_value=FIRST_SUM)


def train(
    model: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    batches: Iterable[Batch],
    after_step: Callable[[int], None] = lambda step: None,
) -> None:
    """This loop is the same for Chainring's tables and for TorchRec's own."""
    for step, batch in enumerate(batches):
        logits = model(batch.integers, batch.categories).squeeze(1)
        torch.autograd.backward(
            nn.functional.binary_cross_entropy_with_logits(logits, batch.labels)
        )
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        after_step(step)


def evaluate(what: str, model: nn.Module, test: Data) -> None:
    with torch.no_grad():
        batches = map(test.batch, torch.arange(len(test.labels)).split(4096))
        logits = torch.cat([model(each.integers, each.categories).squeeze(1) for each in batches])
    positive, negative = logits[test.labels == 1].numpy(), np.sort(logits[test.labels == 0].numpy())
    below = np.searchsorted(negative, positive, "left")
    not_above = np.searchsorted(negative, positive, "right")
    auc = (below + not_above).mean() / 2 / len(negative)
    loss = nn.functional.binary_cross_entropy_with_logits(logits, test.labels)
    print(f"{what}: test AUC {auc:.4f}, log-loss {loss:.4f}", flush=True)


def run(
    args: argparse.Namespace, worker: chainring.Worker, cluster: chainring.LocalCluster | None
) -> None:
    data = Data(args.train)
    test = Data(args.test) if args.test and worker.rank == 0 else None
    torch.manual_seed(args.seed)
    updater = chainring.AdaGrad(lr=RATE, initial_accumulator=FIRST_SUM)
    model = dlrm(
        ct.EmbeddingBagCollection(
            configs(), worker=worker, updater=updater, delay=args.delay, seed=args.seed
        )
    )
    local = dlrm(torchrec.EmbeddingBagCollection(configs())) if args.compare else None
    if local:
        local.load_state_dict(model.state_dict())
    parallel = DistributedDataParallel(model)
    optimizers = [ct.Optimizer(model), adagrad(ct.local_parameters(model))]

    done = 0
    if args.checkpoint and (args.checkpoint / "checkpoint.pt").exists():
        done = ct.load(args.checkpoint, model, optimizers)
        if worker.rank == 0:
            print(f"resumed after epoch {done}", flush=True)

    def kill_a_server(step: int) -> None:
        if (
            cluster
            and cluster.servers[0].pid
            and step == len(data.labels) // worker.size // BATCH // 2
        ):
            cluster.kill_server(0)
            print(f"killed a server at step {step}", flush=True)

    for epoch in range(done, args.epochs):
        train(parallel, optimizers, ct.look_ahead(data.epoch(epoch), model), kill_a_server)
        if args.checkpoint:
            ct.save(args.checkpoint, model, optimizers, extra=epoch + 1)
    worker.barrier()
    if test:
        evaluate("Chainring", model, test)

    if local:
        parallel, optimizers = DistributedDataParallel(local), [adagrad(local.parameters())]
        for epoch in range(args.epochs):
            train(parallel, optimizers, data.epoch(epoch))
        if test:
            evaluate("TorchRec's local tables", local, test)


def delay(text: str) -> int | str:
    return text if text in ("inf", "sequential") else int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("train", type=Path)
    add("--test", type=Path)
    add("--checkpoint", type=Path, metavar="DIR", help="saved after each epoch")
    add(
        "--compare", action="store_true", help="also train local tables from the same first weights"
    )
    add("--manager", metavar="HOST:PORT", help="of a running cluster")
    add("--delay", type=delay, default="sequential", help="or a number, which allows looking ahead")
    add("--epochs", type=int, default=1)
    add("--seed", type=int, default=0)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    with ExitStack() as stack:
        cluster = None
        if not args.manager and dist.get_rank() == 0:
            cluster = stack.enter_context(chainring.local_cluster(servers=3))
        address = [cluster.address if cluster else args.manager]
        dist.broadcast_object_list(address)
        with (
            chainring.connect(address[0], timeout=120) as client,
            client.join("dlrm", dist.get_world_size(), rank=dist.get_rank()) as worker,
        ):
            run(args, worker, cluster)
        dist.barrier()  # Rank 0's cluster must outlast the other ranks' clients.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
