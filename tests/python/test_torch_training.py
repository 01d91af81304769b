"""Everyday training loops, which must reach PyTorch's own weights or fail by name."""

import copy
import io
import itertools
import math
import os
import tempfile
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import chainring
import chainring.torch as ct
from support import start_cluster
from torch_support import NEW_TORCH, RANDOM, TorchCase, rows, stored_keys

UPDATERS = {
    "sgd": (chainring.Sgd(lr=0.1), torch.optim.SGD),
    "adagrad": (chainring.AdaGrad(lr=0.1), torch.optim.Adagrad),
}
HABITS = [
    "plain",
    "accumulate",
    "called twice",
    "warm-up",
    "clip by norm",
    "clip by value",
    "divide the gradients",
    "frozen for a while",
    "eval",
    "no_grad",
    "skip",
    "zero in place",
    "never zero",
    "failed backward pass",
    "closure",
    "activation checkpoints",
    "autocast",
    "double",
    *(["scaler", "compile"] if NEW_TORCH else []),
]


def model_on(bag):
    torch.manual_seed(0)
    return torch.nn.Sequential(bag, torch.nn.Linear(4, 1))


def loss_of(model, ids=None):
    return (model(torch.randint(20, (8, 3)) if ids is None else ids) - 5).square().mean()


class Fails(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        return value.clone()

    @staticmethod
    def backward(ctx, gradient):
        raise MemoryError


def train(bag, make_optimizer, habit):
    model = model_on(bag)
    if habit == "double":
        model.to(torch.float64)
    sparse = make_optimizer(model)
    optimizers = [sparse, torch.optim.SGD(model[1].parameters(), lr=0.02)]
    warm_up = habit == "warm-up"
    schedule = torch.optim.lr_scheduler.LambdaLR(sparse, lambda step: step / 8 if warm_up else 1)
    scaler = torch.amp.GradScaler("cpu") if habit == "scaler" else None
    run = torch.compile(model, backend="aot_eager") if habit == "compile" else model
    if habit == "activation checkpoints":

        def run(ids):
            scale = torch.ones((), requires_grad=True)
            return checkpoint(lambda each: model(ids) * each, scale, use_reentrant=True)

    model.train(habit != "eval")

    def backward(step):
        for _ in range(3 if habit == "accumulate" else 1):
            with torch.autocast("cpu", enabled=habit == "autocast"):
                loss = loss_of(run) + (loss_of(run) if habit == "called twice" else 0)
            if scaler:
                loss = scaler.scale(loss * (math.inf if step == 4 else 1))
            loss.backward()

    for step in range(8):
        bag.requires_grad_(habit != "frozen for a while" or not 2 <= step < 5)
        if habit == "no_grad":
            with torch.no_grad():
                loss_of(model)
        if habit == "failed backward pass":
            # Autograd runs the later node first, so the table's gradient is ready by the failure.
            loss = Fails.apply(torch.ones((), requires_grad=True)) + loss_of(model)
            with unittest.TestCase().assertRaises(MemoryError):
                loss.backward()
            for optimizer in optimizers:
                optimizer.zero_grad()
        if habit == "closure":
            sparse.step(lambda step=step: backward(step))
        else:
            backward(step)
        if habit == "clip by norm":
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        if habit == "clip by value":
            torch.nn.utils.clip_grad_value_(model.parameters(), 0.05)
        if habit == "divide the gradients":
            for parameter in model.parameters():
                parameter.grad = parameter.grad / 3
        for optimizer in optimizers[habit == "closure" :]:
            if scaler:
                scaler.step(optimizer)
            elif habit != "skip" or step % 2 == 0:
                optimizer.step()
            if habit not in ("zero in place", "never zero"):
                optimizer.zero_grad(set_to_none=True)
        if habit == "zero in place":
            model.zero_grad(set_to_none=False)
        if scaler:
            scaler.update()
        schedule.step()
    return model[1].weight


class Habits(TorchCase):
    def test_each_gives_pytorchs_weights(self):
        for habit, (name, (updater, theirs)) in itertools.product(HABITS, UPDATERS.items()):
            with self.subTest(habit, updater=name):
                table = self.new_table(updater=updater)
                first = rows(table)
                twin = torch.nn.EmbeddingBag.from_pretrained(first.clone(), freeze=False)
                expected = train(twin, lambda m, make=theirs: make(m[0].parameters(), 0.1), habit)
                actual = train(ct.EmbeddingBag(table), ct.Optimizer, habit)
                self.assertGreater((rows(table) - first).abs().max(), 0.001)
                # Under autocast, the last bit of a row may decide how it rounds to bfloat16.
                bound = 0.02 if habit == "autocast" else 2e-5
                assert_close(rows(table), twin.weight.data.float(), rtol=0, atol=bound)
                assert_close(actual, expected, rtol=0, atol=bound)

    def test_modules_that_share_a_table_make_one_gradient(self):
        table = self.new_table(updater=chainring.AdaGrad(lr=0.1))
        twin = torch.nn.Embedding.from_pretrained(rows(table), freeze=False)
        ours = torch.nn.ModuleList([ct.Embedding(table), ct.Embedding(table)])
        optimizers = [ct.Optimizer(ours), torch.optim.Adagrad(twin.parameters(), lr=0.1)]
        self.assertEqual([group["table"] for group in optimizers[0].param_groups], [table.name])
        for left, right in torch.randint(20, (4, 2, 30)):
            (ours[0](left) * ours[1](right)).sum().backward()
            (twin(left) * twin(right)).sum().backward()
            norms = [torch.nn.utils.clip_grad_norm_(each.parameters(), 1) for each in (ours, twin)]
            assert_close(*norms)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        assert_close(rows(table), twin.weight.data)

    def test_a_schedule_in_a_sequential_table_and_the_run_after_it(self):
        table = self.new_table(delay="sequential")
        twin = torch.nn.EmbeddingBag.from_pretrained(rows(table), freeze=False)
        with self.client.join(self.name) as worker:
            bag = ct.EmbeddingBag(table, worker)
            # The second run's schedule starts from 0.1 again, not from where the first one ended.
            for _ in range(2):
                train(bag, ct.Optimizer, "warm-up")
                train(twin, lambda model: torch.optim.SGD(model[0].parameters(), 0.1), "warm-up")
            self.assertEqual(worker.iteration, 16)
        assert_close(rows(table), twin.weight.data)
        table.configure(lr=0.5)
        self.assertEqual(ct.Optimizer(ct.Embedding(table)).param_groups[0]["lr"], 0.5)

    def test_gradients_that_are_zeroed_in_place_do_not_pile_up(self):
        module = ct.Embedding(self.new_table())
        optimizer = ct.Optimizer(module)
        for key in range(5):
            module.zero_grad(set_to_none=False)
            module(torch.tensor([key])).sum().backward()
            optimizer.step()
        self.assertEqual(next(module.parameters()).grad.tolist(), [[1] * 4])


class LoopsWithNoOptimizer(TorchCase):
    def test_the_backward_pass_pushes_beside_an_optimizer_of_all_parameters(self):
        for with_worker in (False, True):
            table = self.new_table(updater=chainring.AdaGrad(lr=0.1))
            twin = torch.nn.EmbeddingBag.from_pretrained(rows(table), freeze=False)
            worker = self.client.join(self.name) if with_worker else None
            for bag in (twin, ct.EmbeddingBag(table, worker)):
                model = model_on(bag)
                optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)
                for _ in range(5):
                    (loss_of(model) + loss_of(model)).backward()
                    optimizer.step()
                    optimizer.zero_grad()
                    if worker:
                        worker.next_iteration()
            assert_close(rows(table), twin.weight.data)

    def test_dense_parameters_push_accumulated_and_clipped_embeddings(self):
        updater = chainring.AdaGrad(lr=0.1)
        table, worker = self.new_table(updater=updater), self.client.join(self.name)
        twin = model_on(torch.nn.EmbeddingBag.from_pretrained(rows(table), freeze=False))
        ours = model_on(ct.EmbeddingBag(table, worker))
        dense = ct.DenseParameters(ours.parameters(), worker, self.new_name(), updater=updater)
        reference = torch.optim.Adagrad(twin.parameters(), lr=0.1)
        for batches in torch.randint(20, (5, 2, 8, 3)):
            for model in (ours, twin):
                for ids in batches:
                    loss_of(model, ids).backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            dense.step()
            reference.step()
            reference.zero_grad()
        assert_close(rows(table), twin[0].weight.data)
        assert_close(ours[1].weight, twin[1].weight)


class Unpushed(TorchCase):
    def test_closing_fails_unless_they_were_discarded_or_skipped(self):
        for ending in ("nothing", "zero_grad", "the model's zero_grad", "skipped by a scaler"):
            with self.subTest(ending):
                client = self.connect()
                model = model_on(ct.EmbeddingBag(client.open_table(self.new_table().name)))
                optimizer = ct.Optimizer(model)
                loss_of(model).backward()
                optimizer.step()
                (loss_of(model) * (math.inf if "scaler" in ending else 1)).backward()
                if "zero_grad" in ending:
                    (optimizer if ending == "zero_grad" else model).zero_grad(set_to_none=False)
                if ending == "nothing":
                    with self.refused("never pushed"):
                        client.close()
                client.close()

    def test_a_loop_that_steps_only_the_dense_optimizer_fails(self):
        for steps in (3, 1000):
            client = self.connect()
            model = model_on(ct.EmbeddingBag(client.open_table(self.new_table().name)))
            sparse = ct.Optimizer(model)
            dense = torch.optim.SGD(ct.local_parameters(model), lr=0.01)
            done = 0
            with self.refused("call step"), client:
                while done < steps:
                    loss_of(model).backward()
                    dense.step()
                    dense.zero_grad()
                    sparse.zero_grad()
                    done += 1
            self.assertEqual(done, min(steps, 50))

    def test_a_process_that_exits_with_them_fails(self):
        child = self.script(f"""
            import torch, chainring.torch as ct
            module = ct.Embedding(chainring.connect().open_table({self.new_table().name!r}))
            ct.Optimizer(module)
            module(torch.tensor([1])).sum().backward()
        """)
        self.assertIn("never pushed", child.communicate(timeout=300)[1])
        self.assertEqual(child.returncode, 1)


class Refusals(TorchCase):
    def test_a_table_that_would_climb_the_gradient(self):
        for updater in ("sum", "assign"):
            table = self.new_table(updater=updater)
            for module in (ct.Embedding, ct.EmbeddingBag):
                with self.refused(f"updater {updater}"):
                    module(table)
            frozen = ct.Embedding(table, freeze=True)
            assert_close(frozen(torch.arange(20)), rows(table))
            with self.refused(f"updater {updater}"):
                frozen.requires_grad_(True)(torch.arange(20)).sum().backward()
            self.assertEqual(stored_keys(table), [])
        with self.refused("updater sum"):
            weight, worker = torch.ones(1, requires_grad=True), self.client.join(self.name)
            ct.DenseParameters([weight], worker, "never made", updater=chainring.Sum())

    def test_a_new_table_starts_as_pytorchs_and_an_old_one_keeps_its_rows(self):
        options = {"client": self.client, "dim": 8}
        with self.assertRaisesRegex(chainring.NotFound, "give an updater"):
            ct.Embedding(self.name, **options)
        with self.refused("updater sum"):
            ct.Embedding(self.name, **options, updater="sum")
        settings = ct.EmbeddingBag(self.name, **options, updater="sgd", delay=3).table.settings()
        self.assertEqual((settings.initializer, settings.dim, settings.delay), (RANDOM, 8, 3))
        old = self.new_table(initializer=chainring.Constant(2))
        self.assertEqual(ct.Embedding(old.name, client=self.client)(torch.tensor(7)).sum(), 8)

    def test_what_would_copy_the_rows_or_bake_them_in(self):
        model = model_on(ct.EmbeddingBag(self.new_table(), self.client.join(self.name)))
        for copied in (model, ct.Optimizer(model)):
            with self.refused("state_dict"):
                copy.deepcopy(copied)
            with self.refused("state_dict"):
                torch.save(copied, io.BytesIO())
        with self.refused("jit.trace"), warnings.catch_warnings(action="ignore"):
            torch.jit.trace(model, torch.zeros(1, 1, dtype=torch.int64))

    def test_the_parameter_that_stands_for_a_table_is_no_weight(self):
        model = model_on(ct.EmbeddingBag(self.new_table()))
        sparse = ct.Optimizer(model)
        self.assertEqual(ct.local_parameters(model), list(model[1].parameters()))
        with self.refused("penalty"):
            sum(each.square().sum() for each in model.parameters()).backward()
        loss_of(model).backward()
        with self.refused("local_parameters") if NEW_TORCH else self.assertRaises(RuntimeError):
            torch.optim.Adam(model.parameters()).step()
        sparse.zero_grad()
        with self.refused("torch.nn.Module"):
            ct.Optimizer(model.parameters())
        with self.refused("only its model's tables"):
            sparse.add_param_group({"params": ct.local_parameters(model)})

    def test_a_sequential_table_with_no_worker(self):
        with self.refused("through a worker"):
            loss_of(ct.EmbeddingBag(self.new_table(delay="sequential"))).backward()


class NamedDenseParameters(TorchCase):
    def open(self, names, named=True):
        tensors = {name: torch.full((2,), 1.0 * ord(name), requires_grad=True) for name in names}
        with self.client.join(self.name) as worker:
            given = tensors.items() if named else tensors.values()
            ct.DenseParameters(given, worker, self.name, updater=chainring.Sgd(lr=1))
        return {name: chr(int(tensor[0].item())) for name, tensor in tensors.items()}

    def test_reordered_layers_keep_their_values(self):
        for order in ("bca", "abc", "cba"):
            self.assertEqual(self.open(order), {"a": "a", "b": "b", "c": "c"})
        for other in ({"names": "abd"}, {"names": "bca", "named": False}):
            with self.assertRaisesRegex(chainring.SettingsMismatch, "other names"):
                self.open(**other)

    def test_a_table_that_began_with_no_names_learns_them(self):
        for named in (False, False, True, True):
            self.assertEqual(self.open("ba", named), {"a": "a", "b": "b"})
        with self.assertRaisesRegex(chainring.SettingsMismatch, "other names"):
            self.open("ab")


class State(TorchCase):
    def test_loading_goes_back_and_forgets_later_rows(self):
        table = self.new_table()
        model = model_on(ct.EmbeddingBag(table))
        loss_of(model, torch.tensor([[1, -1]])).backward()
        file, before = io.BytesIO(), table.pull([1, -1, 2, -2])
        torch.save(model.state_dict(), file)
        later = torch.tensor([[1, 2, -2]])
        loss_of(model, later).backward()
        model[0].prefetch(later)
        model.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        self.assertEqual(stored_keys(table), [1, 2**64 - 1])
        assert_close(table.pull([1, -1, 2, -2]), before, rtol=0, atol=0)
        assert_close(model[0](later)[0], torch.from_numpy(before[[0, 2, 3]]).mean(0))

        with self.assertWarnsRegex(UserWarning, "seed=1"):
            other = model_on(ct.EmbeddingBag(self.new_table(seed=2)))
            other.load_state_dict(model.state_dict())
        assert_close(other[0].table.pull([1, -1]), before[:2], rtol=0, atol=0)

    def test_loading_the_present_state_keeps_the_updaters(self):
        tables = [self.new_table(updater=chainring.AdaGrad(lr=0.1)) for _ in range(2)]
        for table in tables:
            model = model_on(ct.EmbeddingBag(table))
            loss_of(model).backward()
            if table is tables[0]:
                model.load_state_dict(model.state_dict())
            loss_of(model).backward()
        assert_close(*map(rows, tables), rtol=0, atol=0)

    def test_pytorchs_state_an_older_one_and_bad_ones(self):
        table, theirs = self.new_table(), model_on(torch.nn.EmbeddingBag(20, 4))
        model = model_on(ct.EmbeddingBag(table))
        model.load_state_dict(theirs.state_dict())
        model.load_state_dict(model_on(torch.nn.Identity()).state_dict())  # As 0.1.0 saved it.
        self.assertEqual(list(ct.local_state_dict(model)), ["1.weight", "1.bias"])
        state = model.state_dict()
        for bad, words in (
            (ct.local_state_dict(model), "Missing"),
            (state | {"0.rows.values": torch.zeros(20, 5)}, "size mismatch"),
            (state | {"0.rows.values": torch.zeros(19, 4)}, "20 keys"),
            (state | {"0.rows.values": torch.full((20, 4), math.nan)}, "NaN"),
            (state | {"0.rows.other": torch.zeros(1)}, "Unexpected"),
        ):
            self.assertRaisesRegex(RuntimeError, words, model.load_state_dict, bad)
        assert_close(rows(table), theirs[0].weight.data, rtol=0, atol=0)

    def test_an_optimizers_rates_follow_their_tables(self):
        modules = [ct.Embedding(self.new_table(updater=chainring.AdaGrad(lr))) for lr in (1, 2)]
        state = ct.Optimizer(torch.nn.ModuleList(modules)).state_dict()
        state["param_groups"][0]["lr"] = 3
        optimizer = ct.Optimizer(torch.nn.ModuleList(modules[::-1]))
        with self.assertWarnsRegex(UserWarning, "updater's state"):
            optimizer.load_state_dict(state)
        optimizer.step()
        rates = [each.table.settings().updater.settings["lr"] for each in modules]
        self.assertEqual(rates, [3, 2])


class Checkpoints(TorchCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())) / "checkpoint"

    def test_a_run_resumes_to_the_same_bits_in_its_cluster_and_in_another(self):
        batches = torch.randint(20, (8, 8, 3))

        def start(client):
            bag = ct.EmbeddingBag(self.name, client=client, dim=4, updater=chainring.Adam(lr=0.1))
            model = model_on(bag)
            sparse, dense = ct.Optimizer(model), torch.optim.Adam(ct.local_parameters(model))
            return model, [sparse, dense, torch.optim.lr_scheduler.StepLR(sparse, 3)]

        def run(model, optimizers, steps):
            for ids in batches[steps]:
                model.zero_grad()
                loss_of(model, ids).backward()
                for each in optimizers:
                    each.step()
            return rows(model[0].table), model[1].weight.detach().clone()

        first, other_table = start(self.client), self.new_table()
        for step in (2, 4):
            run(*first, slice(step - 2, step))
            ct.save(self.folder, *first, extra={"step": step})
        self.assertEqual(len(list(self.folder.iterdir())), 2)
        expected = run(*first, slice(4, None))
        other_table.set([1], [7] * 4)
        elsewhere = self.enterContext(chainring.connect(self.enterContext(start_cluster()).address))
        for resumed in (first, start(elsewhere)):
            step = ct.load(self.folder, *resumed)["step"]
            assert_close(run(*resumed, slice(step, None)), expected, rtol=0, atol=0)
        self.assertEqual(other_table.pull([1])[0, 0], 7)
        self.assertEqual([each.name for each in elsewhere.tables()], [self.name])

    def test_a_worker_group_goes_back_with_its_dense_parameters(self):
        options = {"updater": chainring.AdaGrad(lr=0.1), "delay": "sequential"}
        name, dense_name = self.new_table(**options).name, self.new_name()
        batches = torch.randint(20, (2, 6, 8, 3))

        def work(rank):
            with (
                chainring.connect(self.cluster.address) as client,
                client.join(self.name, 2, rank=rank) as worker,
            ):
                model = torch.nn.Sequential(ct.EmbeddingBag(name, worker), torch.nn.Linear(4, 1))
                dense = ct.DenseParameters(model, worker, dense_name, **options)

                def run(steps):
                    for ids in batches[rank, steps]:
                        loss_of(model, ids).backward()
                        dense.step()
                    return model(batches[0, 0]).detach()

                run(slice(3))
                ct.save(self.folder, model)
                first = run(slice(3, None))
                ct.load(self.folder, model)
                return first, run(slice(3, None))

        with ThreadPoolExecutor(2) as pool:
            for first, again in pool.map(work, range(2)):
                assert_close(again, first, rtol=0, atol=0)

    def test_a_failure_loses_neither_the_checkpoint_nor_the_table(self):
        table = self.new_table()
        model = model_on(ct.EmbeddingBag(table))
        self.assertRaises(chainring.NotFound, ct.load, self.folder, model)
        loss_of(model).backward()
        ct.save(self.folder, model, extra=1)
        files = sorted(self.folder.iterdir())
        with mock.patch("torch.save", side_effect=OSError("the disk is full")):
            self.assertRaises(OSError, ct.save, self.folder, model, extra=2)
        self.assertEqual(sorted(self.folder.iterdir()), files)
        self.assertEqual(ct.load(self.folder, model), 1)

        loss_of(model).backward()
        before = rows(table)
        with self.refused("has no table"):
            ct.load(self.folder, model_on(ct.EmbeddingBag(self.new_table())))
        with self.refused("0 optimizers, not 1"):
            ct.load(self.folder, model, [ct.Optimizer(model)])
        with self.assertRaisesRegex(RuntimeError, "size mismatch"):
            ct.load(self.folder, torch.nn.Sequential(model[0], torch.nn.Linear(4, 2)))
        os.truncate(max(self.folder.glob("*/*.rows"), key=os.path.getsize), 8)
        self.assertRaises(chainring.Error, ct.load, self.folder, model)
        assert_close(rows(table), before, rtol=0, atol=0)


class Distributed(TorchCase):
    def test_two_ranks_train_as_pytorchs_own_module_does_under_ddp(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        text = f"import torch_ranks; torch_ranks.main({folder!r})"
        ranks = [self.script(text, RANK=str(rank), GLOO_SOCKET_IFNAME="lo") for rank in range(2)]
        for child in ranks:
            out, err = child.communicate(timeout=600)
            self.assertEqual(child.returncode, 0, err)
            self.assertIn("all habits match", out)
