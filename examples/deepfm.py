"""Trains a DeepFM on Criteo-format data with two worker processes, while a server is killed.

    python examples/deepfm.py train.tsv --test test.tsv

A line has a label, 13 integers and 26 categories, with tabs between. The files must fit in memory.
"""

from __future__ import annotations

import argparse
import hashlib
import math
import multiprocessing
from multiprocessing.connection import Connection, wait
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import chainring
from chainring.torch import DenseParameters, Embedding, EmbeddingBag, prefetch

INTEGERS, FIELDS = 13, 39
FACTORS = 8
WORKERS = 2
BATCH = 64
MISSING = 0


def feature_id(column: int, cell: str) -> int:
    """There is no vocabulary: a feature's id is its 64-bit hash."""
    if not cell:
        return MISSING
    if column < INTEGERS:
        number = int(float(cell))
        cell = f"bin {math.floor(math.log(number) ** 2)}" if number > 2 else str(number)
    digest = hashlib.blake2b(f"{column}={cell}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def read(path: Path) -> tuple[Tensor, Tensor]:
    ids, labels = [], []
    with path.open() as lines:
        for number, line in enumerate(lines, 1):
            label, *cells = line.rstrip("\r\n").split("\t")
            try:
                if len(cells) != FIELDS or label not in ("0", "1"):
                    raise ValueError(f"expected a 0 or 1 and {FIELDS} fields, with tabs between")
                ids.append([feature_id(column, cell) for column, cell in enumerate(cells)])
            except ValueError as error:
                raise SystemExit(f"{path}:{number}: {error}") from None
            labels.append(float(label))
    if not ids:
        raise SystemExit(f"{path} is empty")
    return torch.tensor(ids), torch.tensor(labels)


class DeepFm(nn.Module):
    """A linear model, a factorization machine, and a network on the same factors."""

    def __init__(self, client: chainring.Client, worker: chainring.Worker, dtype: str) -> None:
        super().__init__()
        weights = client.table("weights", updater=chainring.Ftrl(lr=0.1), delay=1, dtype=dtype)
        factors = client.table(
            "factors",
            dim=FACTORS,
            # Most features are rare, and the accumulator keeps their first steps small.
            updater=chainring.AdaGrad(lr=0.01, initial_accumulator=1),
            initializer=chainring.Normal(0, 0.01),
            delay=1,
            dtype=dtype,
        )
        self.weights = EmbeddingBag(weights, worker, mode="sum", padding_idx=MISSING)
        self.factors = Embedding(factors, worker, padding_idx=MISSING)
        self.deep = nn.Sequential(nn.Linear(FIELDS * FACTORS, 64), nn.ReLU(), nn.Linear(64, 1))
        self.dense = DenseParameters(
            self, worker, "network", updater=chainring.Adam(lr=0.001), delay=1
        )

    def prefetch(self, ids: Tensor) -> None:
        prefetch([(self.weights, ids), (self.factors, ids)])  # One request for both tables.

    def forward(self, ids: Tensor) -> Tensor:
        factors = self.factors(ids)
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1) / 2
        logits: Tensor = pairs + (self.weights(ids) + self.deep(factors.flatten(1))).squeeze(1)
        return logits


def auc(scores: Tensor, labels: Tensor) -> float:
    positive, negative = scores[labels == 1].numpy(), np.sort(scores[labels == 0].numpy())
    below = np.searchsorted(negative, positive, "left")
    not_above = np.searchsorted(negative, positive, "right")
    return float((below + not_above).mean() / 2 / len(negative))


def evaluate(model: DeepFm, ids: Tensor, labels: Tensor) -> None:
    model.eval()
    with torch.no_grad():
        logits = torch.cat([model(part) for part in ids.split(4096)])
    loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
    print(f"test AUC {auc(logits, labels):.4f}, log-loss {loss:.4f}", flush=True)


def work(address: str, rank: int, args: argparse.Namespace, halfway: Connection) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    ids, labels = read(args.train)
    test = read(args.test) if args.test and rank == 0 else None
    # With one seed, the workers draw the same shuffles and take different parts of them.
    order = torch.cat([torch.randperm(len(ids))[rank::WORKERS] for _ in range(args.epochs)])
    batches = order.split(BATCH)
    with (
        chainring.connect(address) as client,
        client.join("deepfm", WORKERS, rank=rank, timeout=math.inf) as worker,
    ):
        model = DeepFm(client, worker, args.dtype)
        for step, batch in enumerate(batches):
            logits = model(ids[batch])
            if step + 1 < len(batches):
                model.prefetch(ids[batches[step + 1]])
            loss = nn.functional.binary_cross_entropy_with_logits(
                logits, labels[batch], reduction="sum"
            )
            torch.autograd.backward(loss)
            model.dense.step()  # Pushes the embeddings' gradients too.
            if rank == 0 and step == len(batches) // 2:
                halfway.send(step)
        if test:
            # The other's last pushes are in once it has finished.
            worker.barrier()
            model.dense.pull()
            evaluate(model, *test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    args = parser.parse_args()

    context = multiprocessing.get_context("fork")
    progress, halfway = context.Pipe(duplex=False)
    with chainring.local_cluster(servers=3) as cluster:
        workers = [
            context.Process(target=work, args=(cluster.address, rank, args, halfway), daemon=True)
            for rank in range(WORKERS)
        ]
        for process in workers:
            process.start()
        if progress in wait([progress, *(process.sentinel for process in workers)]):
            cluster.kill_server(0)
            print(f"killed a server at step {progress.recv()}", flush=True)
        while workers:
            wait([process.sentinel for process in workers])
            if any(process.exitcode for process in workers):
                raise SystemExit("a worker failed")
            workers = [process for process in workers if process.exitcode is None]


if __name__ == "__main__":
    main()
