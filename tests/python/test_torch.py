"""chainring.torch against PyTorch's own modules, and tensors in the rest of the package."""

import copy
import os
import re
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from torch.testing import assert_close

import chainring
from chainring import _arrays, kvstore
from chainring.torch import DenseParameters, Embedding, EmbeddingBag, prefetch
from support import ROOT, ClusterCase, start_cluster

torch.set_num_threads(1)

SGD = chainring.Sgd(lr=1)
RANDOM = chainring.Normal(0, 0.5)
# Ids from all over the 64 bits, for the rows of an ordinary embedding.
IDS = torch.randint(-(2**63), 2**63 - 1, (50,), generator=torch.Generator().manual_seed(0))


def stored_keys(table):
    return [key for keys, _ in table.scan() for key in keys.tolist()]


class Parity(unittest.TestCase):
    def train_both(self, updater, optimizer, kill):
        cluster = self.enterContext(start_cluster(3 if kill else 1))
        client = self.enterContext(chainring.connect(cluster.address))
        worker = client.join("job")
        table = client.table(
            "e", dim=8, updater=updater, initializer=RANDOM, seed=0, delay="sequential"
        )
        torch.manual_seed(1)
        ours = EmbeddingBag(table, worker)
        head = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
        first = torch.from_numpy(table.pull(IDS))
        theirs = torch.nn.EmbeddingBag.from_pretrained(first.clone(), freeze=False)
        their_head = copy.deepcopy(head)
        dense = DenseParameters(
            head.parameters(), worker, "head", updater=updater, delay="sequential"
        )
        reference = optimizer([*theirs.parameters(), *their_head.parameters()])
        offsets = torch.tensor([0, 3, 3, 10, 11])
        batches = torch.randint(len(IDS), (101, 20))
        for step in range(100):
            target = torch.randn(len(offsets), 1)
            loss = (head(ours(IDS[batches[step]], offsets)) - target).square().mean()
            ours.prefetch(IDS[batches[step + 1]])
            loss.backward()
            dense.push()
            worker.next_iteration()
            if kill and step == 50:
                cluster.kill_server(0)
            dense.pull()
            reference.zero_grad()
            (their_head(theirs(batches[step], offsets)) - target).square().mean().backward()
            reference.step()
        last = torch.from_numpy(worker.pull(table, IDS))
        self.assertGreater((last - first).abs().max(), 0.01)
        assert_close(last, theirs.weight.data, rtol=0, atol=1e-5)
        assert_close(head.state_dict(), their_head.state_dict(), rtol=0, atol=1e-5)

    def test_a_hundred_steps_match(self):
        for updater, optimizer in (
            (chainring.Sgd(lr=0.1), lambda weights: torch.optim.SGD(weights, lr=0.1)),
            (chainring.AdaGrad(lr=0.1), lambda weights: torch.optim.Adagrad(weights, lr=0.1)),
        ):
            for kill in (False, True):
                with self.subTest(updater=updater.name, kill=kill):
                    self.train_both(updater, optimizer, kill)
                    self.doCleanups()


class Modules(ClusterCase):
    def test_every_form_of_call_gives_pytorchs_output_and_gradient(self):
        places = torch.tensor([[0, 1, 1], [2, 0, 0], [0, 0, 0]])
        flat, weights = places.ravel(), torch.linspace(1, 2, 9)
        for number, (ours, theirs, options, arguments) in enumerate(
            [
                (Embedding, torch.nn.Embedding, {}, [places]),
                (EmbeddingBag, torch.nn.EmbeddingBag, {"mode": "max"}, [places]),
                (EmbeddingBag, torch.nn.EmbeddingBag, {"mode": "mean"}, [places.int()]),
                (
                    EmbeddingBag,
                    torch.nn.EmbeddingBag,
                    {"mode": "sum", "include_last_offset": True},
                    [flat, torch.tensor([0, 2, 9]), weights],
                ),
            ]
        ):
            for padding in (None, 0):
                with self.subTest(number, padding=padding):
                    table = self.client.table(
                        f"{number} {padding}", dim=4, updater=SGD, initializer=RANDOM
                    )
                    before = torch.from_numpy(table.pull(range(3)))
                    if padding is not None:
                        before[padding] = 0
                    reference = theirs(3, 4, _weight=before, padding_idx=padding, **options)
                    expected = reference(*arguments)
                    actual = ours(table, padding_idx=padding, **options)(*arguments)
                    assert_close(actual, expected)
                    (actual.square().sum() + expected.square().sum()).backward()
                    real = [1, 2] if padding == 0 else [0, 1, 2]
                    self.assertEqual(stored_keys(table), real)
                    summed = (before - reference.weight.grad)[real].detach()
                    assert_close(torch.from_numpy(table.pull(real)), summed)

    def test_evaluation_writes_nothing(self):
        table = self.table(dim=2, updater=SGD, initializer=RANDOM)
        module = Embedding(table)
        scale = torch.ones(1, requires_grad=True)
        with torch.no_grad():
            rows = module(IDS)
        (scale * (rows + module.eval()(IDS))).sum().backward()
        self.assertEqual(stored_keys(table), [])
        self.assertEqual(module(IDS[:0]).shape, (0, 2))
        self.assertRaisesRegex(chainring.InvalidArgument, "integers", module, torch.ones(1))

    def test_a_prefetch_is_used_while_the_delay_allows(self):
        table = self.table(updater=SGD, delay=1)
        worker = self.client.join(self.name)
        module = Embedding(table, worker)
        for key, age, expected in ((1, 1, 0), (2, 2, 5)):
            ids = torch.tensor([key])
            module.prefetch(ids)
            worker.pull(table, ids)  # Answered after the prefetch.
            worker.push(table, ids, [-5])
            for _ in range(age):
                worker.next_iteration()
            self.assertEqual(module(ids).item(), expected)

    def test_modules_that_prefetch_together_make_one_pull_and_one_push(self):
        worker = self.client.join(self.name)
        tables = [
            self.client.table(f"{self.name}-{dim}", dim=dim, updater=SGD) for dim in (1, 2, 3, 4)
        ]
        bag = EmbeddingBag(tables[0], worker, mode="sum", padding_idx=0)
        wide, frozen, unused = (Embedding(table, worker) for table in tables[1:])
        frozen.eval()
        ids = torch.tensor([[7, 0, 7]])
        for table in tables:
            table.set([7], [5] * table.dim)
        with (
            mock.patch.object(worker, "pull_many_async", wraps=worker.pull_many_async) as pull,
            mock.patch.object(worker, "push_many", wraps=worker.push_many) as push,
        ):
            prefetch((module, ids) for module in (bag, wide, frozen, unused))
            loss = bag(ids).sum() + 3 * wide(ids).sum() + frozen(ids).sum()
            loss.backward()
        self.assertEqual(loss.item(), 10 + 3 * 20 + 30)
        self.assertEqual((pull.call_count, push.call_count), (1, 1))
        self.assertEqual(
            [table.pull([7, 0])[:, 0].tolist() for table in tables],
            [[3, 0], [-1, -3], [5, 0], [5, 0]],
        )
        with self.assertRaisesRegex(chainring.InvalidArgument, "same worker"):
            prefetch([(wide, ids), (Embedding(tables[1]), ids)])

    def test_dense_parameters_start_from_rank_0_and_resume(self):
        def train(rank):
            used, unused = (torch.full((2,), rank + 1.0, requires_grad=True) for _ in range(2))
            with self.client.join(self.name, 2, rank=rank) as worker:
                dense = DenseParameters(
                    [unused, used], worker, self.name, updater=chainring.Sgd(lr=1), delay=0
                )
                used.sum().backward()
                dense.step()
            return unused.tolist() + used.tolist()

        for expected in (-1, -3):
            with ThreadPoolExecutor(2) as pool:
                ends = list(pool.map(train, range(2)))
            self.assertEqual(ends, [[1, 1, expected, expected]] * 2)
        with self.assertRaisesRegex(chainring.SettingsMismatch, "shapes"):
            other = [torch.zeros(4, requires_grad=True)]
            DenseParameters(other, self.client.join("other"), self.name, updater=chainring.Sgd())

    def test_dense_parameters_change_only_the_rate_and_delay_that_are_given(self):
        def opened(lr=None, **delay):
            parameters = [torch.zeros(2, requires_grad=True)]
            updater = chainring.Sgd(lr=lr)
            dense = DenseParameters(parameters, worker, self.name, updater=updater, **delay)
            settings = dense.table.settings()
            return settings.updater.settings["lr"], settings.delay

        with self.client.join(self.name) as worker:
            self.assertEqual(opened(1), (1, 0))
            self.assertEqual(opened(2, delay=3), (2, 3))
            self.assertEqual(opened(), (2, 3))
            self.table().configure(lr=0.5)
            self.assertEqual(opened(2, delay=3), (0.5, 3))

    def test_tables_take_tensors_without_copying(self):
        keys, values = torch.tensor([-1, 7]), torch.ones(2, 3, requires_grad=True)
        self.assertEqual(_arrays.as_keys(keys).ctypes.data, keys.data_ptr())
        self.assertEqual(_arrays.as_values(values, 3).ctypes.data, values.data_ptr())
        table = self.table(dim=3)
        table.push(keys, values)
        table.push(keys.int(), torch.ones(3, 2, dtype=torch.bfloat16).T)
        out = torch.zeros(2, 3)
        table.pull([2**64 - 1, 7], out=out)
        assert_close(out, values * 2)

    def test_a_kvstore_takes_dense_and_sparse_tensors(self):
        with kvstore.create(client=self.client, job=self.name) as store:
            weight = torch.nn.Parameter(torch.ones(3, 2))
            store.init("w", weight)
            store.set_optimizer(chainring.Sgd(lr=1))
            torch.nn.functional.embedding(
                torch.tensor([2, 2]), weight, sparse=True
            ).sum().backward()
            store.pushpull("w", weight.grad, weight)
            self.assertEqual(weight[:, 0].tolist(), [1, 1, -1])
            outs = [torch.ones(3, 2), torch.zeros(3, 2).to_sparse(1)]
            store.row_sparse_pull("w", outs, row_ids=[torch.tensor([2]), torch.tensor([0])])
            self.assertEqual(outs[0][:, 0].tolist(), [0, 0, -1])
            self.assertEqual(outs[1].to_dense()[:, 0].tolist(), [1, 0, 0])

    def test_a_kvstore_rounds_no_integer_of_a_tensor(self):
        with kvstore.create(client=self.client, job=self.name) as store:
            out, large = torch.zeros(1, dtype=torch.int64), torch.tensor([2**24 + 1])
            store.broadcast("step", torch.tensor([257]), out)
            self.assertEqual(out.item(), 257)
            for call, *arguments in (
                (store.init, "seed", large),
                (store.push, "step", large),
                (store.push, "step", large.to_sparse()),
                (store.pull, "step", torch.zeros(1, dtype=torch.uint8)),
                (store.pull, "step", torch.zeros(1, dtype=torch.bfloat16)),
                (store.pushpull, "step", torch.tensor([0.5]), out),
            ):
                self.assertRaisesRegex(chainring.InvalidArgument, "float", call, *arguments)
            self.assertEqual(out.item(), 257)


class DeepFm(unittest.TestCase):
    def test_it_comes_near_the_reference_on_criteo_while_a_server_is_killed(self):
        data = Path(os.environ.get("CHAINRING_TEST_DATA", ROOT / "../shared/data")) / "criteo"
        if not data.is_dir():
            self.skipTest(f"there is no {data}")
        example = [sys.executable, ROOT / "examples/deepfm.py", data / "train.tsv"]
        output = subprocess.check_output([*example, "--test", data / "test.tsv"], text=True)
        self.assertIn("killed", output)
        # The reference is logistic regression by LIBLINEAR.
        self.assertGreater(float(re.search(r"AUC (\S+),", output)[1]), 0.7457 - 0.015)
