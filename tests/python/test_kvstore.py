"""chainring.kvstore, on NumPy arrays. test_torch.py has it on tensors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal

import chainring
from chainring import kvstore
from support import ClusterCase

ONES = np.ones((3, 2), np.float32)


class Stores(ClusterCase):
    def create(self, kind="dist_sync", workers=1):
        return kvstore.create(
            kind, manager=self.cluster.address, num_workers=workers, job=self.name
        )

    def on_two(self, kind, work):
        def run(_):
            with self.create(kind, 2) as store:
                work(store)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run, range(2)))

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
