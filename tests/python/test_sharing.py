"""Broadcast, gather and priorities. tests/worker has their order and their failures."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal

import chainring
from chainring import kvstore
from support import ClusterCase


class Sharing(ClusterCase):
    def on_two(self, work):
        def run(rank):
            with self.client.join(self.name, 2, rank=rank) as worker:
                work(worker)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run, range(2)))

    def test_values_arrive_with_their_types(self):
        value = {1: (2**70, float("inf"), None), "é": [b"\0", {True}]}

        def work(worker):
            self.assertEqual(worker.broadcast(value if worker.rank else object(), root=1), value)
            arrays = worker.gather(np.full((2, 3), worker.rank, np.int16).T)
            assert_array_equal(arrays[1], np.ones((3, 2), np.int16), strict=True)
            losses = worker.gather(np.float32(worker.rank / 2))
            self.assertEqual((losses, type(losses[1])), ([0, 0.5], np.float32))

        self.on_two(work)

    def test_a_value_never_names_code(self):
        with self.client.join(self.name, 1) as worker:
            for value in Fraction(1, 2), [print], np.array([None]), bytes(70_000):
                self.assertRaises(chainring.InvalidArgument, worker.gather, value)
            self.assertRaises(chainring.InvalidArgument, worker.broadcast, 1, root=-1)
            with (
                mock.patch("chainring._worker.pack", pickle.dumps),
                self.assertRaisesRegex(chainring.InvalidArgument, "fractions.Fraction"),
            ):
                worker.gather(Fraction(1, 2))
            self.assertEqual(worker.gather(3), [3])

    def test_a_priority_keeps_a_tables_order(self):
        table = self.table(updater=chainring.Assign())
        table.with_priority(-5).push([1], [1])
        table.with_priority(np.int64(5)).push([1], [2])
        self.assertEqual(self.client.pull_many([(table.with_priority(9), [1])])[0].item(), 2)
        for priority in 0.5, 2**31:
            self.assertRaises(chainring.InvalidArgument, table.with_priority, priority)

    def test_a_kvstore_gives_its_priorities_to_its_tables(self):
        original = chainring.Table.with_priority
        with (
            kvstore.create(client=self.client, num_workers=1, job=self.name) as store,
            mock.patch.object(
                chainring.Table, "with_priority", autospec=True, side_effect=original
            ) as spy,
        ):
            store.init([0, 1], [np.zeros(2), np.zeros(2)])
            store.push(1, np.ones(2), priority=-1)
            assert_array_equal(store.pushpull(0, np.full(2, 3.0), priority=-2), [3, 3])
            assert_array_equal(store.row_sparse_pull(1, priority=4, row_ids=[1]).data, [1])
            self.assertEqual([call.args[1] for call in spy.call_args_list], [-1, -2, -2, 4])
