"""TorchRec's own models on the collections, and the DLRM example. They need the real TorchRec."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch
import torchrec
from torch.testing import assert_close
from torchrec.datasets.utils import Batch
from torchrec.models.deepfm import SimpleDeepFMNN
from torchrec.models.dlrm import DLRM, DLRM_DCN

import chainring
import chainring.torch as ct
from chainring.torch._rows import rows_of
from other_device import DEVICE, OtherDevice
from support import ROOT
from test_torch_collections import MEAN, CollectionCase
from torch_support import random_batch, rows

MODELS = {
    "DLRM": lambda bags: DLRM(bags, 5, [8, 4], [8, 1]),
    "DLRM_DCN": lambda bags: DLRM_DCN(bags, 5, [8, 4], [8, 1], 2, 3),
    "SimpleDeepFMNN": lambda bags: SimpleDeepFMNN(5, bags, 8, 6),
}


class Models(CollectionCase):
    def test_they_train_to_the_weights_of_torchrecs_own_tables(self):
        for name, make in MODELS.items():
            with self.subTest(name):
                configs = [self.config("ab"), self.config("c", pooling=MEAN), self.config("d")]
                updater = chainring.AdaGrad(lr=0.1, initial_accumulator=0.01)
                ours = make(self.bags(configs, updater=updater, delay=0))
                local = torchrec.EmbeddingBagCollection(configs)
                theirs = make(local)
                theirs.load_state_dict(ours.state_dict())
                first = [each.detach().clone() for each in local.parameters()]
                dense = [
                    each for key, each in theirs.named_parameters() if "embedding_bags" not in key
                ]
                optimizers = [
                    ct.Optimizer(ours),
                    torch.optim.Adagrad(local.parameters(), 0.1, initial_accumulator_value=0.01),
                    torch.optim.SGD([*ct.local_parameters(ours), *dense], lr=0.1),
                ]
                loader = [
                    Batch(torch.randn(6, 5), random_batch("abcd"), torch.rand(6)) for _ in range(20)
                ]
                for batch in ct.look_ahead(loader, ours):
                    for model in (ours, theirs):
                        outputs = model(batch.dense_features, batch.sparse_features)
                        (outputs.squeeze(1) - batch.labels).square().mean().backward()
                    for optimizer in optimizers:
                        optimizer.step()
                        optimizer.zero_grad()
                for before, after in zip(first, local.parameters(), strict=True):
                    self.assertGreater((after - before).abs().max(), 0.001)
                assert_close(ours.state_dict(), theirs.state_dict())

    def test_a_compiled_dlrm_gives_the_same_gradients(self):
        model = MODELS["DLRM"](self.bags([self.config("ab")]))
        optimizer, inputs, gradients = (
            ct.Optimizer(model),
            (torch.randn(6, 5), random_batch("ab")),
            [],
        )
        for run in (model, torch.compile(model, backend="aot_eager")):
            run(*inputs).sum().backward()
            gradients.append([each.grad for each in model.parameters()])
            model.zero_grad()
        optimizer.step()
        self.assertTrue(gradients[0][0].any())
        assert_close(*gradients)

    def test_the_results_are_torchrecs_for_weighted_shared_and_unpooled_features(self):
        batch = random_batch("cba", weighted=True)
        configs = [self.config("ab"), self.config("bc", dim=3)]
        ours = self.bags(configs, is_weighted=True)
        theirs = torchrec.EmbeddingBagCollection(configs, is_weighted=True)
        ours.load_state_dict(theirs.state_dict())
        self.assertIsInstance(ours(batch), torchrec.KeyedTensor)
        assert_close(ours(batch).to_dict(), theirs(batch).to_dict())

        configs = [self.config(each, kind=torchrec.EmbeddingConfig) for each in ("ab", "bc")]
        ours = ct.EmbeddingCollection(configs, client=self.client, updater="sgd")
        theirs = torchrec.EmbeddingCollection(configs)
        ours.load_state_dict(theirs.state_dict())
        actual, expected = (
            {name: jagged.to_dense() for name, jagged in each(batch).items()}
            for each in (ours, theirs)
        )
        assert_close(actual, expected)
        self.assertEqual(ours.embedding_names_by_table(), theirs.embedding_names_by_table())


class Devices(CollectionCase):
    def trained(self, device, ids_device):
        """The tables' rows after two clipped steps of two batches each."""
        torch.manual_seed(0)
        same = {"client": self.client, "updater": chainring.Sgd(lr=0.1)}
        same["initializer"] = chainring.Constant(0.3)
        pooled = [self.config("ab"), self.config("c", pooling=MEAN)]
        unpooled = [self.config("ba", kind=torchrec.EmbeddingConfig)]
        dlrm = MODELS["DLRM"](self.bags(pooled, is_weighted=True, **same))
        sequences = ct.EmbeddingCollection(unpooled, need_indices=True, **same)
        bag = ct.EmbeddingBag(self.new_name(), dim=4, padding_idx=0, **same)
        model = torch.nn.ModuleList([dlrm, sequences, bag]).to(device)
        optimizers = [ct.Optimizer(model), torch.optim.SGD(ct.local_parameters(model), lr=0.1)]
        for step in range(4):
            batch = random_batch("cab", weighted=True).to(ids_device)
            outputs = [
                dlrm(torch.randn(6, 5).to(device), batch),
                sequences(batch)["a"].values(),
                bag(torch.randint(9, (3, 2)).to(ids_device)),
            ]
            self.assertEqual({each.device for each in outputs}, {device})
            sum(each.tanh().sum() for each in outputs).backward()
            if step % 2:
                torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
        # A move to some devices replaces the parameters, which must still stand for their tables.
        self.assertIs(rows_of(bag.rows.handle), bag.rows)
        return [rows(table) for table in (*self.tables(pooled + unpooled), bag.table)]

    def test_a_model_on_another_device_trains_to_the_rows_of_one_on_the_cpu(self):
        cpu = torch.device("cpu")
        expected = self.trained(cpu, cpu)
        self.assertTrue(all((each != 0.3).any() for each in expected))
        for ids_device in DEVICE, cpu:
            with self.subTest(ids=ids_device), OtherDevice():
                assert_close(self.trained(DEVICE, ids_device), expected)


class Example(unittest.TestCase):
    def test_two_ranks_reach_the_local_auc_through_a_servers_death_and_resume(self):
        data = Path(os.environ.get("CHAINRING_TEST_DATA", ROOT / "../shared/data")) / "criteo"
        if not data.is_dir():
            self.skipTest(f"there is no {data}")
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
        command += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
        command += ["--local-addr", "127.0.0.1", ROOT / "examples/dlrm.py", data / "train.tsv"]
        command += ["--test", data / "test.tsv", "--compare"]
        command += ["--checkpoint", self.enterContext(tempfile.TemporaryDirectory())]
        variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        for epochs in ("1", "2"):
            output = subprocess.check_output(
                [*command, "--epochs", epochs], text=True, env=variables
            )
            print(output)
            self.assertIn("killed", output)
            self.assertEqual("resumed after epoch 1" in output, epochs == "2")
            ours, local = map(float, re.findall(r"AUC (\S+),", output))
            self.assertAlmostEqual(ours, local, delta=0.002)
            if epochs == "1":  # A second pass overfits so small a sample, in either kind of table.
                self.assertGreater(ours, 0.7)
