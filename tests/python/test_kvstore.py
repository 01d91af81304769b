"""chainring.kvstore, on NumPy arrays. test_torch.py has it on tensors."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal

import chainring
from chainring import kvstore
from support import ClusterCase, until

ONES = np.ones((3, 2), np.float32)
EXACT_MAX = 2**24 - 1


class StoreCase(ClusterCase):
    def create(self, kind="dist_sync", workers=1, **options):
        options = {"job": self.name} | options
        return kvstore.create(kind, manager=self.cluster.address, num_workers=workers, **options)

    def on_two(self, kind, work, **options):
        def run(_):
            with self.create(kind, 2, **options) as store:
                work(store)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run, range(2)))


class Stores(StoreCase):
    def test_sync_assigns_the_sum_and_then_optimises_once_a_round(self):
        def work(store):
            store.init([3, "3"], [ONES * (store.rank + 5), np.float32(1)])
            assert_array_equal(store.pull(3), ONES * 5)
            store.push(3, [ONES, ONES * store.rank])
            assert_array_equal(store.pull(3), ONES * 3)
            store.set_optimizer(chainring.AdaGrad(lr=1))
            # Each key has its own rounds, so the order of keys need not agree.
            for key in (3, "3") if store.rank == 0 else ("3", 3):
                store.push(key, ONES if key == 3 else 1)
            out = np.empty((3, 2))
            _, scalar = store.pull([3, "3"], [out, None])
            assert_array_equal(out, ONES * 2)
            self.assertEqual((scalar.shape, scalar), ((), 0))

        self.on_two("dist_sync", work)

    def test_sync_fails_when_an_exception_ends_a_rank(self):
        def run(rank):
            with self.create("dist_sync", 2, rank=rank) as store:
                store.init("w", [0])
                store.push("w", [1])
                store.pull("w")
                if rank == 1:
                    raise ZeroDivisionError
                store.push("w", [1])
                store.pull("w")

        with ThreadPoolExecutor(2) as pool:
            survivor, lost = (pool.submit(run, rank) for rank in range(2))
        self.assertRaises(ZeroDivisionError, lost.result)
        self.assertRaisesRegex(chainring.SessionEnded, r"rank 1 \(", survivor.result)
        self.assertEqual(self.client.open_table(f"{self.name}:w").pull([0]).item(), 2)

    def test_async_waits_for_nobody(self):
        def work(store):
            store.set_optimizer(chainring.Sgd(lr=1), rescale_grad=0.5)
            store.init("w", ONES * 0)
            if store.rank == 0:
                for step in range(1, 4):
                    assert_array_equal(store.pushpull("w", ONES * 2), ONES * -step)
            store.barrier()
            assert_array_equal(store.pull("w"), ONES * -3)

        self.on_two("dist_async", work)

    def test_async_assigns_with_no_optimizer(self):
        with self.create("dist_async") as store:
            store.init(0, [1, 2])
            store.push(0, [3, 4])
            assert_array_equal(store.pull(0), [3, 4])

    def test_a_new_rate_keeps_the_state(self):
        with self.create() as store:
            store.broadcast(0, [0], None)
            for lr in (1, 2):
                store.set_optimizer(chainring.Sgd(lr, momentum=0.5))
                store.push(0, [1])
            assert_array_equal(store.pull(0), [-4])

    def test_rows_are_pushed_and_pulled_alone(self):
        def work(store):
            store.init("e", ONES)
            store.push("e", kvstore.RowSparse([store.rank, 1], ONES[:2]))
            assert_array_equal(store.pull("e")[:, 0], [1, 3, 0])
            store.set_optimizer(chainring.Sgd(lr=1))
            rows = [2] if store.rank == 0 else []
            store.push("e", kvstore.RowSparse(rows, ONES[: len(rows)]))
            out = ONES.copy()
            indices, data = store.row_sparse_pull("e", out, row_ids=[2, 1, 2])
            assert_array_equal(out[:, 0], [0, 3, -1])
            assert_array_equal(indices, [1, 2])
            assert_array_equal(data, out[1:])

        self.on_two("dist_sync", work)

    def test_a_row_may_be_wider_than_a_table_allows(self):
        value = np.arange(2 * (2**20 + 1), dtype=np.float32).reshape(2, -1)
        with self.create() as store:
            store.init(0, value)
            assert_array_equal(store.row_sparse_pull(0, row_ids=[1]).data, value[1:])

    def test_mistakes_are_named_and_lose_nothing(self):
        with self.create() as store:
            store.init(0, ONES)
            for cause, call, *arguments in (
                ("twice", store.init, 0, ONES),
                ("not been initialised", store.push, [0, 1], [ONES * 2, ONES]),
                ("shape", store.push, 0, ONES.T),
                ("shape", store.pushpull, 0, ONES * 2, np.empty(6)),
                ("2 keys", store.push, [0, 0], [ONES]),
                ("no row 3", store.row_sparse_pull, 0, None, 0, [3]),
                ("integer or a string", store.pull, 0.5),
                ("lr", store.set_optimizer, chainring.Sgd(lr=-1)),
                ("dist_sync", kvstore.create, "local"),
            ):
                with self.subTest(cause):
                    self.assertRaisesRegex(chainring.Error, cause, call, *arguments)
            assert_array_equal(store.pull(0), ONES)

    def test_the_environment_gives_the_number_of_workers(self):
        text = """
        store = chainring.kvstore.create("dist_sync")
        store.init(0, [0])
        store.push(0, [1])
        print(store.rank, store.num_workers, store.pull(0))
        """
        children = [self.script(text, DMLC_NUM_WORKER="2", CHAINRING_RANK=rank) for rank in "10"]
        self.assertEqual(list(map(self.output, children)), ["1 2 [2.]\n", "0 2 [2.]\n"])


class Crash(Exception):
    pass


class Runs(StoreCase):
    def stored(self):
        return self.client.open_table(f"{self.name}:w").pull([0]).item()

    def leave_42(self):
        with self.create() as store:
            store.init("w", [0])
            store.push("w", [42])

    def test_a_restarted_rank_cannot_join_and_wipes_nothing(self):
        text = f"""
        store = chainring.kvstore.create(
            "dist_async", client=chainring.connect(session_timeout=2), num_workers=2, rank=0,
            job={self.name!r},
        )
        store.init("w", [0])
        input()
        """

        def refusal(**options):
            with self.assertRaises(chainring.Error) as caught:
                self.create("dist_async", 2, rank=0, **options)
            return str(caught.exception)

        zero = self.script(text)
        with self.create("dist_async", 2, rank=1) as store:
            store.init("w", [0])
            store.pushpull("w", [42], np.empty(1))
            zero.kill()
            until(lambda: "is taken" not in refusal())
            for resume in (None, True, False):
                self.assertIn("nobody can join", refusal(resume=resume))
            assert_array_equal(store.pull("w"), [42])

    def test_a_second_run_is_refused_while_the_first_lasts(self):
        with self.create("dist_async") as store:
            store.init("w", [42])
            self.assertRaisesRegex(chainring.Error, "its own job", self.create, "dist_async")
            assert_array_equal(store.pull("w"), [42])

    def test_a_run_does_not_begin_without_all_of_its_ranks(self):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: self.client.join(self.name, 2, rank=1).finish())
            with self.assertRaisesRegex(chainring.Error, "rank 1 .* left before"):
                self.create("dist_async", 2, rank=0)

    def test_workers_of_two_runs_that_start_together_do_not_pair_up(self):
        text = """
        try:
            chainring.kvstore.create("dist_async", num_workers=2)
        except chainring.InvalidArgument as error:
            print(error)
        """
        for child in [self.script(text, TORCHELASTIC_RUN_ID=run) for run in "ab"]:
            self.assertIn("another run", self.output(child))

    def test_a_new_run_starts_afresh_unless_it_resumes(self):
        def work(store):
            store.init(["w", "new"], [[1], [2]])
            assert_array_equal(store.pull(["w", "new"]), [[42], [2]])
            store.barrier()
            store.push("w", [42])

        self.leave_42()
        self.on_two("dist_async", work, resume=True)
        with self.create() as store:
            assert_array_equal(store.broadcast("w", [3], None), [3])
        with self.create(resume=True) as store:
            self.assertRaisesRegex(chainring.SettingsMismatch, "shape", store.init, "w", ONES)
            # The last run had no such key, and the one before it is not resumed.
            assert_array_equal(store.broadcast(["w", "new"], [[4], [5]], None), [[3], [5]])

    def test_the_values_of_a_run_that_did_not_finish_go_only_on_request(self):
        start = f"""
        import os, sys
        client = chainring.connect(session_timeout=1)
        store = chainring.kvstore.create(client=client, job={self.name!r}, resume=False)
        store.init("w", [0])
        store.push("w", [42])
        store.pull("w")
        """
        for ending, finished in [
            ("os._exit(0)", False),
            ("1 / 0", False),
            ("with client: 1 / 0", False),
            ("with store: sys.exit(1)", False),
            ("with store: sys.exit(0)", True),
            ("client.close()", True),
            ("del store, client", True),
            ("", True),
        ]:
            with self.subTest(ending):
                self.script(start + ending).communicate(timeout=120)
                if not finished:
                    self.assertRaisesRegex(chainring.InvalidArgument, "resume=True", self.create)
                self.assertEqual(self.stored(), 42)
                with self.create(resume=None if finished else True) as store:
                    assert_array_equal(store.broadcast("w", [0], None), [0 if finished else 42])

    def test_a_resumed_run_keeps_the_optimizers_state(self):
        for resume, expected in [(False, -1), (True, -2.5)]:
            with self.create(resume=resume) as store:
                store.init("w", [0])
                if resume:
                    self.assertRaisesRegex(chainring.Error, "set_optimizer", store.push, "w", [1])
                store.set_optimizer(chainring.Sgd(1, momentum=0.5))
                store.push("w", [1])
                assert_array_equal(store.pull("w"), [expected])

    def test_old_values_do_not_stand_in_for_those_of_a_rank_0_that_left(self):
        def work(store):
            if store.rank == 1:
                self.assertRaisesRegex(chainring.Error, "rank 0", store.init, "w", [0])

        self.leave_42()
        self.on_two("dist_async", work)

    def test_a_change_of_optimizer_that_is_cut_short_loses_no_value(self):
        create = chainring.Client.table

        def crash_at_the_new_table(client, name, **options):
            if name == f"{self.name}:w":
                raise Crash
            return create(client, name, **options)

        with suppress(Crash), self.create() as store:
            store.init("w", [42])
            with mock.patch.object(chainring.Client, "table", crash_at_the_new_table):
                store.set_optimizer(chainring.Sgd(1))
        self.assertRaises(chainring.NotFound, self.stored)
        with self.create(resume=True) as store:
            assert_array_equal(store.broadcast("w", [0], None), [42])

    def test_a_table_of_the_last_release_can_be_resumed(self):
        old = self.client.table(
            f"{self.name}:w", dense_size=1, updater="assign", attributes={"kvstore.shape": "(1,)"}
        )
        old.set([0], [42]).wait()
        with self.create(resume=True) as store:
            assert_array_equal(store.broadcast("w", [0], None), [42])

    def test_init_drops_no_table_of_anybody_else(self):
        self.client.table(f"{self.name}:w").set([0], [42]).wait()
        with self.create(job=f"{self.name}:a") as store:
            store.init("b", [1])
        with self.create() as store:
            for key in ("w", "a:b"):
                self.assertRaisesRegex(chainring.Error, "not of the store", store.init, key, [0])
        self.assertEqual(self.stored(), 42)


class Integers(StoreCase):
    def assert_refused(self, call, *arguments, **options):
        self.assertRaisesRegex(chainring.InvalidArgument, "float", call, *arguments, **options)

    def test_those_that_a_float_holds_arrive_and_no_others_are_taken(self):
        with self.create() as store:
            out = np.zeros(2, np.int64)
            store.broadcast("n", np.array([EXACT_MAX, -EXACT_MAX]), out)
            for value in (
                np.array([1, 2**24 + 1]),
                np.array([1, -(2**63)]),
                np.array([1, 2**64 - 1], np.uint64),
                [0.5, 1700000001],
            ):
                with self.subTest(value):
                    self.assert_refused(store.init, "m", value)
                    self.assert_refused(store.broadcast, "m", value, out)
                    self.assert_refused(store.push, "n", value)
                    self.assert_refused(store.pushpull, "n", value, out)
                    self.assert_refused(store.push, "n", kvstore.RowSparse([0, 1], value))
            self.assert_refused(store.init, "m", 1700000001)
            self.assert_refused(store.push, "n", [out, np.array([2, 0])])
            assert_array_equal([out, store.pull("n")], [[EXACT_MAX, -EXACT_MAX]] * 2)
            store.push("n", [out, np.array([2, 0]), np.array([-4, 0])])
            assert_array_equal(store.pull("n"), [EXACT_MAX - 2, -EXACT_MAX])
            store.init("float", [0.5, 1700000001.0])

    def test_an_out_that_would_change_a_value_is_left_alone(self):
        with self.create() as store:
            for key, (value, dtype) in enumerate(
                [
                    (0.5, np.int64),
                    (1700000001.0, np.int64),
                    (300, np.int8),
                    (-1, np.uint64),
                    (2, np.bool_),
                    (2049, np.float16),
                ]
            ):
                with self.subTest(value):
                    out = np.zeros(1, dtype)
                    self.assert_refused(store.broadcast, key, [value], out)
                    self.assert_refused(store.row_sparse_pull, key, out, row_ids=[0])
                    assert_array_equal(out, [0])
            store.broadcast("float", [2049.0], out)
            assert_array_equal(out, [2048])

    def test_a_sum_over_workers_is_exact_or_refused(self):
        def work(store):
            store.init("n", 0)
            self.assert_refused(store.push, "n", 2**23 + store.rank)
            value = np.array(2**23 - 1 - store.rank)
            store.pushpull("n", value)
            self.assertEqual(value, 2**24 - 3)

        self.on_two("dist_sync", work)

    def test_a_counter_stops_before_it_would_round(self):
        def work(store):
            store.set_optimizer(chainring.Sum())
            store.init("n", [EXACT_MAX - 10, 0])
            store.push("n", [3, 0])
            self.assert_refused(store.push, "n", kvstore.RowSparse([0, 0], [2, 1]))
            store.push("n", kvstore.RowSparse([0, 0], [1, 1]))
            self.assert_refused(store.push, "n", [1, 0])
            store.barrier()
            assert_array_equal(store.pull("n"), [EXACT_MAX, 0])

        self.on_two("dist_async", work)
