"""Tables and workers, through the Python API."""

import gc
import math
import pickle
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal

import chainring
from chainring import _arrays
from support import ClusterCase


class Tables(ClusterCase):
    def test_pushes_sum_and_pulls_keep_the_order_asked(self):
        table = self.table(dim=2)
        table.push([5, 3, 5], [[1, 2], [3, 4], [5, 6]]).wait()
        rows = table.pull(np.array([3, 9, 5, 3]))
        self.assertEqual(rows.dtype, np.float32)
        assert_array_equal(rows, [[3, 4], [0, 0], [6, 8], [3, 4]])
        assert_array_equal(table.push_pull([3], [1, 1]).wait(), [[4, 5]])
        table.set([3], [7, 7])
        table.erase([5])
        assert_array_equal(table.pull_async([3, 5]).wait(), [[7, 7], [0, 0]])
        self.assertGreater(min(self.client.traffic()), 0)

    def test_no_keys_give_no_rows(self):
        table = self.table(dim=3)
        table.push([], []).wait()
        for rows in (table.pull([]), table.pull_async([]).wait(), table.pull_range(4, 4)):
            self.assertEqual(rows.shape, (0, 3))
        self.assertEqual(list(table.scan()), [])

    def test_keys_stay_exact(self):
        table = self.table()
        keys = [1, 2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1]
        table.push(keys, range(1, 8))
        self.assertEqual(next(table.scan())[0].tolist(), keys)
        unsigned = np.array(keys, np.uint64)
        for same in (
            unsigned.view(np.int64),
            unsigned.astype(">u8"),
            np.repeat(unsigned, 2)[::2],
            np.array(keys, object),
            [np.uint64(1), *keys[1:5], -2, -1],
            iter(keys),
        ):
            assert_array_equal(table.pull(same)[:, 0], range(1, 8))
        assert_array_equal(table.pull(np.array([-1], np.int8)), [[7]])

    def test_bad_input_is_refused_and_changes_nothing(self):
        table = self.table(dim=2)
        for keys, values, cause in (
            ([1.0], [1, 1], "integer"),
            (np.array([1.0]), [1, 1], "float64"),
            (np.array([True]), [1, 1], "bool"),
            (["1"], [1, 1], "integer"),
            (1, [1, 1], "list of integers"),
            ([2**64], [1, 1], "64 bits"),
            ([-(2**63) - 1], [1, 1], "64 bits"),
            ([[1]], [1, 1], "one dimension"),
            ([1], [1, 1, 1], "dim 2"),
            ([1, 2, 3], np.ones((2, 3)), "shape"),
            ([1, 2], [[1, 1], [1]], "array"),
            ([1], [1j, 1], "real"),
            ([1], [math.nan, 1], "(?i)nan"),
            ([1], [1e300, 1], "inf"),
        ):
            with self.subTest(keys=keys), self.assertRaisesRegex(chainring.InvalidArgument, cause):
                table.push(keys, values)
        self.assertEqual(list(table.scan()), [])

    def test_arrays_that_fit_are_not_copied(self):
        keys, values = np.arange(4), np.ones((4, 2), np.float32)
        keys.flags.writeable = values.flags.writeable = False
        self.assertTrue(np.shares_memory(_arrays.as_keys(keys), keys))
        self.assertTrue(np.shares_memory(_arrays.as_values(values, 2), values))
        table = self.table(dim=2)
        table.push(keys, values)
        out = np.zeros((4, 2), np.float32)
        self.assertIs(table.pull(keys, out=out), out)
        assert_array_equal(out, values)
        for wrong in (values, np.zeros((4, 2)), np.zeros((4, 4), np.float32)[:, ::2], out[:3]):
            self.assertRaises(chainring.InvalidArgument, table.pull, keys, out=wrong)

    def test_rows_and_tables_keep_what_they_need_alive(self):
        table = chainring.connect(self.cluster.address).table(self.name, dense_size=100_000)
        gc.collect()
        rows = table.push_pull_range(0, np.arange(100_000)).wait()
        del table
        gc.collect()
        self.table().push_pull_range(0, np.ones(100_000)).wait()
        assert_array_equal(rows[:, 0], range(100_000))

    def test_a_scan_comes_in_batches_and_may_be_left(self):
        table = self.table(dim=1024)
        table.set_range(10, np.arange(3000).repeat(1024))
        batches = list(table.scan())
        self.assertGreater(len(batches), 1)
        assert_array_equal(np.concatenate([keys for keys, _ in batches]), range(10, 3010))
        assert_array_equal(np.concatenate([rows[:, -1] for _, rows in batches]), range(3000))
        self.assertEqual(next(table.scan(12, 14))[0].tolist(), [12, 13])
        self.assertEqual(next(table.scan())[0][0], 10)
        self.client.drop_table(self.name)
        self.assertRaises(chainring.NotFound, next, table.scan())

    def test_settings_come_back_as_given(self):
        given = {
            "dim": 4,
            "updater": chainring.Sgd(0.5, momentum=0.25),
            "initializer": chainring.Uniform(1, 2),
            "seed": 2**64 - 1,
            "delay": 3,
            "attributes": {"owner": "é"},
            "filters": "keys,lz4",
            "retention": chainring.Retention(admit_after=2, ttl=1.5, max_rows=1000),
        }
        table = self.table(**given)
        expected = chainring.TableSettings(name=self.name, dense_size=0, **given)
        self.assertEqual(table.settings(), expected)
        self.assertIn(expected, self.client.tables())
        table.configure(lr=0.125, delay="inf", attributes={"owner": ""})
        self.assertEqual(table.settings().retention, given["retention"])
        table.configure(retention=chainring.Retention(ttl=60))
        self.assertEqual(table.settings().retention, chainring.Retention(ttl=60))
        now = self.client.open_table(self.name).settings()
        self.assertEqual((now.updater.settings["lr"], now.delay), (0.125, math.inf))
        self.assertEqual(now.attributes, {})

    def test_errors_have_their_classes_and_causes(self):
        self.table(dim=2)
        with self.assertRaisesRegex(chainring.SettingsMismatch, "dim 2, not 3") as raised:
            self.table(dim=3)
        self.assertIs(type(pickle.loads(pickle.dumps(raised.exception))), type(raised.exception))
        self.assertRaisesRegex(chainring.NotFound, "absent", self.client.open_table, "absent")
        for name, value in (("dim", -1), ("dim", 1.5), ("delay", 0.5), ("initializer", 3)):
            with self.assertRaisesRegex(chainring.InvalidArgument, f"(?i){name}"):
                self.table(**{name: value})
        table = self.table()
        self.client.close()
        self.assertRaises(chainring.SessionEnded, table.pull, [1])

    def test_an_overflow_names_its_key(self):
        table = self.table(updater=chainring.AdaGrad(lr=1))
        with self.assertRaisesRegex(chainring.Overflow, "key 7 of"):
            table.push([7, 8], [2e19, 1]).wait()
        self.assertEqual(table.pull([7, 8]).tolist(), [[0], [-1]])

    def test_a_rate_takes_effect_unless_a_restarted_worker_repeats_it(self):
        def rate(updater):
            return self.table(updater=updater).settings().updater.settings["lr"]

        self.table(updater=chainring.Ftrl(lr=0)).configure(lr=0.5)
        self.assertEqual(rate(chainring.Ftrl(lr=0)), 0.5)
        self.assertEqual(rate("ftrl"), 0.5)
        self.assertEqual(rate(chainring.Ftrl(lr=2)), 2)

    def test_threads_share_a_client(self):
        table = self.table()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: table.push([1, 2], [1, 2]).wait(), range(200)))
        assert_array_equal(table.pull([1, 2]), [[200], [400]])


class Workers(ClusterCase):
    def join_two(self):
        # Each join waits for the other, so this needs the GIL to be released.
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda rank: self.client.join(self.name, 2, rank=rank), (0, 1)))

    def test_a_pull_waits_for_the_delay_and_calls_back(self):
        table = self.table(delay=1)
        fast, slow = self.join_two()
        self.assertEqual([(each.rank, each.size) for each in (fast, slow)], [(0, 2), (1, 2)])
        for _ in range(2):
            fast.push(table, [1], [1])
            fast.next_iteration()
        self.assertEqual(fast.iteration, 2)
        with self.assertRaisesRegex(chainring.Timeout, "after 0.2 s"):
            fast.pull(table, [1], timeout=0.2)
        pull = fast.pull_async(table, [1])
        seen = queue.SimpleQueue()
        pull.then(lambda error, rows: seen.put((error, rows.tolist(), table.pull([2]).tolist())))
        self.assertFalse(pull.done())
        slow.push(table, [1], [10])
        slow.next_iteration()
        self.assertEqual(seen.get(timeout=60), (None, [[12]], [[0]]))
        self.assertEqual(pull.staleness, 1)

    def test_a_sequential_round_is_one_update(self):
        table = self.table(dense_size=2, updater=chainring.Assign(), delay="sequential")
        workers = self.join_two()
        seen = queue.SimpleQueue()
        for worker in workers:
            push = worker.push_range(table, 0, [1, worker.rank])
            push.then(seen.put)
            self.assertRaises(chainring.InvalidArgument, push.wait)
            worker.next_iteration(table, 0, 2)
        assert_array_equal(workers[0].pull_range(table, 0, 2), [[2], [1]])
        self.assertEqual([seen.get(timeout=60) for _ in workers], [None, None])

    def test_a_callback_gets_the_failure(self):
        table = self.table(delay=0)
        worker, _ = self.join_two()
        worker.pull(table, [1])
        worker.next_iteration()
        seen = queue.SimpleQueue()
        worker.pull_async(table, [1]).then(lambda *outcome: seen.put(outcome))
        self.client.drop_table(self.name)
        error, rows = seen.get(timeout=60)
        self.assertIsInstance(error, chainring.NotFound)
        self.assertIsNone(rows)

    def test_a_suspended_or_finished_worker_holds_nobody_up(self):
        table = self.table(delay=0)
        busy, idle = self.join_two()
        idle.suspend()
        busy.push(table, [1], [1])
        busy.next_iteration()
        assert_array_equal(busy.push_pull(table, [1], [1]).wait(), [[2]])
        with idle:
            idle.resume()
        busy.next_iteration()
        busy.barrier()
        assert_array_equal(busy.push_pull_range(table, 1, [1]).wait(), [[3]])

    def test_a_job_shares_out_chunks_and_remembers_them(self):
        table = self.table()
        workers = self.join_two()
        jobs = [chainring.Job(worker, table) for worker in workers]
        for job in jobs:
            job.offer({"a": 2, "b": 1})
        self.assertRaises(chainring.InvalidArgument, jobs[0].offer, {"c": -1})
        chunks = [job.take() for job in jobs]
        self.assertEqual(chunks, [("a", 0), ("a", 1)])
        jobs[0].done(chunks[0])
        self.assertEqual(jobs[0].progress(), chainring.Progress(total=3, done=1))
        for worker in workers:
            worker.finish()
        with self.client.join(self.name) as worker:
            job = chainring.Job(worker, table)
            rest = []
            while chunk := job.take():
                rest.append(chunk)
                job.done(chunk)
            self.assertEqual(sorted(rest), [("a", 1), ("b", 0)])
            job.forget_all_but(["b"])
            self.assertEqual(job.progress(), (1, 1))
