"""One of two ranks under DistributedDataParallel, for test_torch_training.py."""

import contextlib
import math
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import chainring
import chainring.torch as ct

HABITS = ["plain", "clip", "no_sync", "idle table", "apart", "no optimizer", "checkpoint"]
HABITS += [] if torch.__version__.startswith("1.") else ["scaler"]


class Model(torch.nn.Module):
    def __init__(self, bags):
        super().__init__()
        self.bags = torch.nn.ModuleList(bags)
        self.head = torch.nn.Linear(4, 1)

    def forward(self, ids, tables):
        return self.head(sum(bag(ids) for bag in self.bags[:tables]))


def train(bags, habit, rank, folder, worker=None):
    torch.manual_seed(0)
    model = DistributedDataParallel(Model(bags), find_unused_parameters=habit == "idle table")
    optimizers = [torch.optim.SGD(model.module.head.parameters(), lr=0.02)]
    if worker is None:
        optimizers.append(torch.optim.Adagrad(model.module.bags.parameters(), lr=0.1))
    elif habit != "no optimizer":
        optimizers.append(ct.Optimizer(model, combine_ranks=habit != "apart"))
    scaler = torch.amp.GradScaler("cpu") if habit == "scaler" else None

    def step(number):
        for part in range(2 if habit == "no_sync" else 1):
            generator = torch.Generator().manual_seed(number * 4 + part * 2 + rank)
            ids = torch.randint(20, (4, 3), generator=generator)
            waits = habit == "no_sync" and part == 0
            with model.no_sync() if waits else contextlib.nullcontext():
                loss = (model(ids, 1 if habit == "idle table" and rank else 2) - 5).square().mean()
                if scaler:
                    loss = scaler.scale(loss * (math.inf if (number, rank) == (2, 1) else 1))
                loss.backward()
        if habit == "clip":
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for optimizer in optimizers:
            scaler.step(optimizer) if scaler else optimizer.step()
            optimizer.zero_grad()
        if scaler:
            scaler.update()
        if worker and habit == "no optimizer":
            worker.next_iteration()

    for number in range(5):
        if worker and habit == "checkpoint" and number == 3:
            ct.save(folder / "checkpoint", model, optimizers)
            step(100)
            ct.load(folder / "checkpoint", model, optimizers)
        step(number)
    return model.module.head.weight


def main(folder):
    torch.set_num_threads(1)
    rank, folder = int(os.environ["RANK"]), Path(folder)
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    settings = {"dim": 4, "updater": chainring.AdaGrad(lr=0.1), "delay": "sequential"}
    with chainring.connect(timeout=300) as client:
        for habit in HABITS:
            with client.join(habit, 2, rank=rank) as worker:
                ours = [ct.EmbeddingBag(f"{habit} {i}", worker, **settings) for i in range(2)]

                def rows(bags=ours):
                    return [torch.from_numpy(worker.pull(each.table, range(20))) for each in bags]

                theirs = [torch.nn.EmbeddingBag.from_pretrained(e, freeze=False) for e in rows()]
                expected = train(theirs, habit, rank, folder)
                assert_close(train(ours, habit, rank, folder, worker), expected, msg=habit)
                assert_close(rows(), [each.weight.data for each in theirs], msg=habit)
    dist.destroy_process_group()
    print("all habits match")
