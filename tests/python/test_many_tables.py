"""Calls on many tables, and pushes that lend their values."""

import math
import queue
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal

import chainring
from support import ClusterCase, until


def listed(arrays):
    return [each.tolist() for each in arrays]


class ManyTables(ClusterCase):
    servers = 2

    def tables(self, *dims, **options):
        return [
            self.client.table(f"{self.name}-{i}", dim=dim, **options) for i, dim in enumerate(dims)
        ]

    def test_they_do_what_single_calls_would_through_a_client_and_a_worker(self):
        random = np.random.default_rng(0)
        tables = self.tables(3, 3, 1, 16, 16, 3)
        expected = [np.zeros((50, table.dim), np.float32) for table in tables]
        for sender in self.client, self.client.join(self.name):
            # A table comes twice, a part is empty, and keys repeat.
            chosen = [(0, 9), (1, 70), (2, 5), (3, 0), (4, 33), (5, 1), (0, 4)]
            parts = []
            for number, count in chosen:
                keys = random.integers(50, size=count)
                values = random.integers(9, size=(count, tables[number].dim)).astype(np.float32)
                np.add.at(expected[number], keys, values)
                parts.append((tables[number], keys, values))
            sender.push_many(parts).wait()
            pulls = [part[:2] for part in parts]
            for found in sender.pull_many(pulls), sender.pull_many_async(iter(pulls)).wait():
                for rows, (number, _), (table, keys) in zip(found, chosen, pulls, strict=True):
                    assert_array_equal(rows, expected[number][keys], strict=True)
                    assert_array_equal(rows, table.pull(keys))
                    self.assertTrue(rows.flags.carray)

    def test_no_parts_give_no_arrays(self):
        self.client.push_many([]).wait()
        self.assertEqual(self.client.pull_many([]), [])
        self.assertEqual(self.client.pull_many_async([]).wait(), [])

    def test_arguments_are_converted_as_for_one_table(self):
        (table,) = self.tables(2)
        unaligned = np.frombuffer(
            b"\0" + np.array([3, 4], np.uint64).tobytes(), np.uint64, offset=1
        )
        forms = [
            ([3, 4], [[1, 2], [3, 4]]),
            (np.array([3, 0, 4])[::2], np.array([[1, 3], [2, 4]], np.float32).T),
            (np.array([3, 4], ">u8"), np.array([1, 2, 3, 4], ">f4")),
            (np.array([3, 4], np.int32), np.array([1, 2, 3, 4], np.float64)),
            (unaligned, np.array([1, 2, 3, 4], np.float32)),
        ]
        self.client.push_many([table, keys, values] for keys, values in forms)
        found = self.client.pull_many([(table, keys) for keys, _ in forms])
        self.assertEqual(listed(found), [[[5, 10], [15, 20]]] * 5)
        self.client.push_many([(table, np.array([-1]), [6, 7])])
        self.assertEqual(listed(self.client.pull_many([(table, [2**64 - 1])])), [[[6, 7]]])

    def test_a_bad_part_is_refused_and_no_part_is_applied(self):
        first, second = self.tables(1, 2)
        foreign = self.connect().open_table(second.name)
        one, pair = np.array([1]), np.ones(2, np.float32)
        for part, cause in (
            ((second, np.array([1.0]), pair), "float64"),
            ((second, np.array([[1]]), pair), "one dimension"),
            ((second, np.array(1), pair), "one dimension"),
            ((second, one, np.ones((2, 1), np.float32)), "shape"),
            ((second, one, np.ones(3, np.float32)), "dim 2"),
            ((second, one, [math.nan, 1]), "(?i)nan"),
            ((second, one), r"\(table, keys, values\), not tuple of length 2"),
            (second, "not Table"),
            ((second.name, one, pair), "start with a Table, not str"),
            ((foreign, one, pair), "another Client"),
        ):
            with self.subTest(cause), self.assertRaisesRegex(chainring.InvalidArgument, cause):
                self.client.push_many([(first, [1], [1]), part])
        for parts in None, first, (first, one), [(first, one, pair)]:
            with self.subTest(parts), self.assertRaisesRegex(chainring.InvalidArgument, "keys"):
                self.client.pull_many(parts)
        self.assertEqual(
            listed(self.client.pull_many([(first, [1]), (second, [1])])), [[[0]], [[0, 0]]]
        )

    def test_a_workers_pull_waits_for_the_delay_of_every_table(self):
        free, bounded = self.table(), *self.tables(1, delay=0)
        with ThreadPoolExecutor(2) as pool:
            ahead, behind = pool.map(lambda _: self.client.join(self.name, 2), range(2))
        parts = [(free, [1]), (bounded, [1])]
        ahead.push_many([(free, [1], [1]), (bounded, [1], [2])])
        ahead.next_iteration()
        with self.assertRaises(chainring.Timeout):
            ahead.pull_many(parts, timeout=0.05)
        pull, outcomes = ahead.pull_many_async(parts), queue.SimpleQueue()
        pull.then(lambda error, rows: outcomes.put((error, listed(rows))))
        self.assertFalse(pull.done())
        behind.push(bounded, [1], [10])
        behind.next_iteration()
        self.assertEqual(outcomes.get(timeout=60), (None, [[[1]], [[12]]]))
        self.assertEqual(pull.staleness, 0)

    def test_rows_outlive_their_pull_and_their_client(self):
        with chainring.connect(self.cluster.address) as client:
            table = client.table(self.name, initializer=chainring.Constant(2))
            rows = client.pull_many_async([(table, [1]), (table, range(100_000))]).wait()[1]
        del client, table
        self.assertEqual(rows.sum(), 200_000)


class Lending(ClusterCase):
    def test_lent_values_are_kept_until_they_are_pushed_and_then_let_go(self):
        size = 1 << 21
        table = self.table(dense_size=size)
        worker = self.client.join(self.name)
        loans = []
        for push in (
            table.push_range,
            lambda *args, lend: worker.push_range(table, *args, lend=lend),
        ):
            values = np.full(size, 3, np.float32)
            loans.append(weakref.ref(values))
            push(0, values, lend=True)
            del values
            np.full(size, math.nan, np.float32)  # It would take the memory, if that were free.
        assert_array_equal(worker.pull_range(table, 0, size), 6)

        def let_go():
            worker.flush()
            return all(loan() is None for loan in loans)

        until(let_go)

    def test_what_cannot_be_lent_is_copied_and_a_refusal_ends_the_loan(self):
        table = self.table(dim=2)
        table.push_range(5, [[1, 2], [3, 4]], lend=True).wait()
        values = np.array([math.inf, 1], np.float32)
        loan = weakref.ref(values)
        with self.assertRaisesRegex(chainring.InvalidArgument, "inf"):
            table.push_range(5, values, lend=True)
        del values
        assert_array_equal(table.pull([5, 6]), [[1, 2], [3, 4]])
        self.assertIsNone(loan())
