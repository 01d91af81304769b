"""The collections against PyTorch's own embeddings, their native loops, and look_ahead."""

import dataclasses
import functools
import itertools
import unittest
from unittest import mock

import numpy as np
import torch
from torch.nn import functional
from torch.testing import assert_close

import chainring
import chainring.torch as ct
from chainring import _native
from chainring.torch import _collections, _pooling
from torch_support import TorchCase, random_batch, rows, stored_keys, torchrec

SUM, MEAN = torchrec.PoolingType.SUM, torchrec.PoolingType.MEAN
SGD = chainring.Sgd(lr=1)


def part_of(batch, feature):
    """One feature's slice of the ids, and the lengths of its bags."""
    number = batch.keys().index(feature)
    lengths = batch.lengths().view(len(batch.keys()), len(batch.lengths()) // len(batch.keys()))
    first = int(lengths[:number].sum())
    return slice(first, first + int(lengths[number].sum())), lengths[number]


def pooled_one_by_one(configs, weights, batch):
    columns = []
    for config, weight in zip(configs, weights, strict=True):
        for feature in config.feature_names:
            part, lengths = part_of(batch, feature)
            found = weight[batch.values()[part]]
            if batch.weights_or_none() is not None:
                found = found * batch.weights_or_none()[part, None]
            bags = torch.repeat_interleave(lengths.long())
            sums = torch.zeros(len(lengths), weight.shape[1]).index_add(0, bags, found)
            columns.append(sums / lengths.clamp(min=1)[:, None] if config.pooling == MEAN else sums)
    return torch.cat(columns, dim=1)


class CollectionCase(TorchCase):
    def config(self, features, dim=4, kind=torchrec.EmbeddingBagConfig, **options):
        options = {"num_embeddings": 20, "name": self.new_name()} | options
        return kind(embedding_dim=dim, feature_names=list(features), **options)

    def bags(self, configs, **options):
        return ct.EmbeddingBagCollection(
            configs, **({"client": self.client, "updater": SGD} | options)
        )

    def tables(self, configs):
        return [self.client.open_table(config.name) for config in configs]


class Collections(CollectionCase):
    def test_random_batches_give_the_outputs_and_gradients_of_a_plain_loop(self):
        configs = [self.config("ab"), self.config("c", pooling=MEAN), self.config("bd", dim=3)]
        modules = {weighted: self.bags(configs, is_weighted=weighted) for weighted in (False, True)}
        optimizers = {weighted: ct.Optimizer(module) for weighted, module in modules.items()}
        tables = self.tables(configs)
        shapes = [(6, 3), (1, 9), (3, 0), (0, 1)]
        # A GPU's pooling is made of PyTorch's operations, which run on the CPU too.
        pools = [_pooling.pool, _pooling.pool_on_device]
        for weighted, pool, features, (examples, longest) in itertools.product(
            modules, pools, ["abcd", "dxcab"], shapes
        ):
            with (
                self.subTest(pool.__name__, weighted=weighted, keys=features, examples=examples),
                mock.patch.object(_collections, "pool", pool),
            ):
                batch = random_batch(features, examples, longest=longest, weighted=weighted)
                scales = [batch.weights_or_none().requires_grad_()] if weighted else []
                weights = [rows(table).requires_grad_() for table in tables]
                expected, actual = (
                    pooled_one_by_one(configs, weights, batch),
                    modules[weighted](batch),
                )
                assert_close(actual.values(), expected)
                direction = torch.randn_like(expected)
                gradients = torch.autograd.grad(expected, [*weights, *scales], direction)
                actual.values().backward(direction)
                optimizers[weighted].step()
                optimizers[weighted].zero_grad()
                for table, weight, gradient in zip(tables, weights, gradients, strict=False):
                    assert_close(rows(table), weight.detach() - gradient)
                assert_close([each.grad for each in scales], list(gradients[len(tables) :]))
        shared = [f"b@{configs[0].name}", f"b@{configs[2].name}"]
        self.assertEqual(actual.keys(), ["a", shared[0], "c", shared[1], "d"])
        self.assertEqual(actual.length_per_key(), [4, 4, 4, 3, 3])

    def test_an_embedding_collection_gives_a_row_for_each_id(self):
        configs = [self.config(each, kind=torchrec.EmbeddingConfig) for each in ("ab", "c")]
        module = ct.EmbeddingCollection(configs, need_indices=True, client=self.client, updater=SGD)
        optimizer, tables = ct.Optimizer(module), self.tables(configs)
        weights, batch = [rows(table).requires_grad_() for table in tables], random_batch("cxba")
        actual = module(batch)
        self.assertEqual(list(actual), ["a", "b", "c"])
        loss = 0
        for feature, weight in zip("abc", [weights[0], *weights], strict=True):
            part, lengths = part_of(batch, feature)
            ids = batch.values()[part]
            expected = functional.embedding(ids, weight)
            found = actual[feature]
            assert_close(
                (found.values(), found.lengths(), found.weights()), (expected, lengths, ids)
            )
            loss += expected.square().sum() + found.values().square().sum()
        loss.backward()
        optimizer.step()
        assert_close(list(map(rows, tables)), [(each - each.grad).detach() for each in weights])

    def test_a_step_is_one_pull_and_one_push_and_spares_a_frozen_table(self):
        configs, worker = [self.config(each) for each in "abcde"], self.client.join(self.name)
        module = self.bags(configs, worker=worker)
        module.embedding_bags[configs[0].name].requires_grad_(False)
        optimizer = ct.Optimizer(module)
        with (
            mock.patch.object(worker, "pull_many_async", wraps=worker.pull_many_async) as pull,
            mock.patch.object(worker, "push_many", wraps=worker.push_many) as push,
        ):
            module(random_batch("abcde")).values().sum().backward()
            optimizer.step()
        self.assertEqual((pull.call_count, push.call_count, worker.iteration), (1, 1, 1))
        written = [bool(stored_keys(table)) for table in self.tables(configs)]
        self.assertEqual(written, [False, True, True, True, True])

    def test_new_tables_start_as_torchrecs_and_take_the_settings(self):
        normal = functools.partial(torch.nn.init.normal_, std=0.25)
        configs = [self.config("a", num_embeddings=16), self.config("", init_fn=normal)]
        adam = {configs[1].name: {"updater": chainring.Adam(lr=0.5)}}
        module = self.bags(configs, delay=3, seed=5, filters="lz4", per_table=adam)
        first, second = (table.settings() for table in self.tables(configs))
        self.assertEqual(first.initializer, chainring.Uniform(-0.25, 0.25))
        self.assertEqual(second.initializer, chainring.Normal(0, 0.25))
        self.assertEqual((first.delay, first.filters, second.updater.name), (3, "lz4", "adam"))
        self.assertNotEqual(first.seed, second.seed)
        self.assertEqual(configs[1].feature_names, [configs[1].name])
        self.assertEqual([group["lr"] for group in ct.Optimizer(module).param_groups], [1, 0.5])

    def test_a_configs_data_type_is_its_tables_dtype(self):
        configs = [self.config("a", data_type=torchrec.DataType.FP16), self.config("b")]
        self.bags(configs)
        configs.append(self.config("c"))
        self.bags(configs[2:], dtype="bfloat16")
        dtypes = [table.settings().dtype for table in self.tables(configs)]
        self.assertEqual(dtypes, ["float16", "float32", "bfloat16"])

    def test_max_age_applies_in_eval_mode_to_lookups_that_train_nothing(self):
        config = self.config("a")
        bags, batch = self.bags([config], max_age=2), random_batch("a")
        plain = ct.Embedding(config.name, client=self.client, max_age=2)
        for module, input in ((bags, batch), (plain, batch.values())):

            def ages(step):
                real = self.client.pull_many_async
                with mock.patch.object(self.client, "pull_many_async", wraps=real) as pull:
                    step()
                return [call.kwargs.get("max_age") for call in pull.call_args_list]

            look_up = functools.partial(module, input)
            fetch = functools.partial(module.prefetch, input)
            self.assertEqual(ages(look_up), [None])
            module.eval()
            self.assertEqual(ages(look_up) + ages(fetch) + ages(look_up) + ages(fetch), [2, 2, 2])
            ct.Optimizer(module)
            self.assertEqual(ages(look_up), [None])
            with torch.no_grad():
                self.assertEqual(ages(look_up), [2])
        with torch.no_grad():
            expected = pooled_one_by_one([config], [rows(plain.table)], batch)
            assert_close(bags(batch).values(), expected)

    def test_the_state_is_torchrecs_with_any_further_ids(self):
        config = self.config("a")
        module, prefix = self.bags([config]), f"embedding_bags.{config.name}."
        (table,) = self.tables([config])
        table.set([3], [3] * 4)
        small = module.state_dict()
        assert_close(small, {prefix + "weight": rows(table)})
        table.set([4, 20, -1], torch.ones(3, 4))
        large = module.state_dict()
        self.assertEqual(large[prefix + "keys"].tolist(), [20, -1])
        for state in (small, large):
            module.load_state_dict(state)
            assert_close(module.state_dict(), state, rtol=0, atol=0)
        self.assertRaisesRegex(RuntimeError, "Missing", module.load_state_dict, {})

    def test_bad_configs_create_no_table(self):
        good = self.config("a")
        for bad, words in (
            (good, "name of its own"),
            (self.config("b", name="a.b"), "no dot"),
            (self.config("b", pooling=torchrec.PoolingType.NONE), "SUM or MEAN"),
            (self.config("b", data_type=torchrec.DataType.INT8), "INT8"),
            (self.config("b", init_fn=torch.nn.init.xavier_uniform_), "init_fn"),
        ):
            with self.refused(words):
                self.bags([good, bad])
        with self.refused("updater sum"):
            self.bags([good], updater=chainring.Sum())
        with self.refused("a client or a worker"):
            self.bags([good], client=None)
        with self.refused("one dim"):
            ct.EmbeddingCollection([good, self.config("b", dim=5)], client=self.client)
        self.assertRaises(chainring.NotFound, self.client.open_table, good.name)

    def test_bad_batches_and_a_missing_optimizer(self):
        module = self.bags([self.config("a")])

        def jagged(lengths, values=(1, 2), **options):
            return torchrec.KeyedJaggedTensor(
                keys=["a"], values=torch.tensor(values), lengths=torch.tensor(lengths), **options
            )

        for batch, words in (
            (torch.tensor([1]), "KeyedJaggedTensor"),
            (random_batch("b"), "no feature 'a'"),
            (jagged([1, 2]), "do not divide"),
            (jagged([3, -1]), "do not divide"),
            (jagged([2], values=(1.0, 2.0)), "integers"),
            (jagged([2], stride_per_key_per_rank=[[1]]), "variable stride"),
        ):
            with self.refused(words):
                module(batch)
        with self.refused("a weight for each id"):
            self.bags(module.embedding_bag_configs(), is_weighted=True)(jagged([2]))
        with self.refused("Optimizer"):
            module(jagged([2])).values().sum().backward()


class NativeLoops(unittest.TestCase):
    def test_distinct_keys_give_the_ids_back(self):
        random = np.random.default_rng(0)
        for _ in range(50):
            sizes = random.integers(0, 200, random.integers(1, 5))
            ids = random.choice(random.integers(-(2**63), 2**63, 60), sizes.sum())
            keys, places, ends = np.empty_like(ids), np.empty_like(ids), np.cumsum(sizes)
            counts = _native.distinct(ids, ends.tolist(), keys, places)
            for its_ids, its_places, its_keys in zip(
                np.split(ids, ends),
                np.split(places, ends),
                np.split(keys, np.cumsum(counts)),
                strict=True,
            ):
                if len(its_ids):
                    self.assertEqual(sorted(its_keys), sorted(set(its_ids)))
                    self.assertEqual(its_keys[its_places].tolist(), its_ids.tolist())

    def test_nothing_reaches_outside_an_array(self):
        def pool(places=(0, 1), offsets=(0, 2), floats=6, width=3, weights=None):
            bags = _native.Bags(np.array([[0, 2, 3, 0]]), np.array(places), np.array(offsets))
            bags.pool(np.ones(floats, np.float32), weights, np.empty((1, width), np.float32))

        pool()
        for bad in (
            {"places": (0, 2)},
            {"places": (-1, 0)},
            {"offsets": (0, 3)},
            {"offsets": (0, 3, 2)},
            {"floats": 5},
            {"width": 2},
            {"weights": np.ones(1, np.float32)},
        ):
            self.assertRaises(chainring.InvalidArgument, pool, **bad)
        ids = np.arange(3)
        for ends in ([], [4], [4, 3], [-1, 3]):
            self.assertRaises(chainring.InvalidArgument, _native.distinct, ids, ends, +ids, +ids)


@dataclasses.dataclass
class Batch:
    features: object


class LookAhead(CollectionCase):
    def test_rows_are_as_stale_as_asked_and_no_staler_than_the_delay(self):
        one_id = torchrec.KeyedJaggedTensor(
            keys=["a", "b"], values=torch.tensor([7, 7]), lengths=torch.tensor([1, 1])
        )
        for delay, batches, lag, with_worker in (
            ("inf", 2, 2, False),
            ("inf", 10, 10, False),
            ("inf", 0, 0, False),
            (1, 3, 1, False),
            (1, 3, 1, True),
            (0, 2, 0, True),
            ("sequential", 2, 0, True),
        ):
            with self.subTest(delay=delay, batches=batches, with_worker=with_worker):
                worker = self.client.join(self.new_name()) if with_worker else None
                options = {"delay": delay, "worker": worker, "initializer": chainring.Zeros()}
                model = torch.nn.ModuleList(self.bags([self.config(f, 1)], **options) for f in "ab")
                optimizer, sender, seen = ct.Optimizer(model), worker or self.client, []
                loader = [{"sparse": (Batch(one_id), 0)}] * 13
                with mock.patch.object(
                    sender, "pull_many_async", wraps=sender.pull_many_async
                ) as pull:
                    for _ in ct.look_ahead(loader, model, batches):
                        found = torch.cat([each(one_id).values() for each in model])
                        seen.append(found.flatten().tolist())
                        (-found.sum()).backward()
                        optimizer.step()
                        optimizer.zero_grad()
                # Each step adds 1 to the row, which so counts the steps that a pull includes.
                self.assertEqual(seen, [[max(step - lag, 0)] * 2 for step in range(13)])
                self.assertEqual(pull.call_count, 13)

    def test_plain_modules_name_their_inputs_and_a_break_leaves_no_old_rows(self):
        table = self.new_table(initializer=chainring.Zeros())
        module, loader = ct.Embedding(table), [torch.tensor([1])] * 3
        with self.refused("inputs"):
            ct.look_ahead(loader, module)
        for ids in ct.look_ahead(loader, module, inputs=lambda ids: [(module, ids)]):
            table.set(ids, [1] * 4)
            self.assertEqual(module(ids).sum(), 0)
            break
        self.assertEqual(module(loader[0]).sum(), 4)
        with self.refused("found no KeyedJaggedTensor"):
            next(ct.look_ahead([random_batch("b")], self.bags([self.config("a")])))
