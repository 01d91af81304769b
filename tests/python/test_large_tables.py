"""Tables that outgrow memory, narrow rows, and bounds that change while a table is in use."""

import tempfile
import unittest
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import chainring
from support import ClusterCase, start_cluster, until


def stored_keys(table):
    return [key for keys, _ in table.scan() for key in keys.tolist()]


class ColdRows(unittest.TestCase):
    def test_a_table_of_twice_the_limit_equals_one_in_memory(self):
        dim, rows, batch = 128, 128 * 1024, 2048
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        limited = self.enterContext(start_cluster(server_args=["--memory-limit", "64M"]))
        clients = [
            self.enterContext(chainring.connect(cluster.address, timeout=120))
            for cluster in (limited, self.enterContext(start_cluster()))
        ]
        # With AdaGrad, equal weights show that the state has travelled with them.
        settings = {"updater": chainring.AdaGrad(0.5), "initializer": chainring.Normal(0, 1)}
        cold, warm = (client.table("t", dim=dim, **settings) for client in clients)
        random = np.random.default_rng(1)
        keys = random.integers(0, 2**64, rows, np.uint64)

        def push(some, *tables):
            gradients = random.random((len(some), dim), np.float32)
            for pending in [table.push(some, gradients) for table in tables]:
                pending.wait()

        def assert_equal_rows(table):
            for some in keys.reshape(-1, 4 * batch):
                assert_array_equal(table.pull(some), warm.pull(some))
            self.assertEqual(stored_keys(table), stored_keys(warm))

        for some in keys.reshape(-1, batch):
            push(some, cold, warm)
        until(lambda: limited.status()["tables"][0]["rows"] == rows)
        self.assertLess(limited.status()["servers"][0]["memory_bytes"], rows * dim * 8 / 2)
        for table in (cold, warm):
            table.erase(keys[::50]).wait()
            table.set(keys[1:100], np.ones((99, dim))).wait()
        limited.kill_server(0)
        limited.restart_server(0)
        push(keys[::25], cold, warm)
        assert_equal_rows(cold)

        clients[0].snapshot(folder / "snapshot")
        clients[1].restore(folder / "snapshot", "t", new_name="restored")
        restored = clients[1].open_table("restored")
        push(keys[::40], restored, warm)
        assert_equal_rows(restored)


class NarrowRows(ClusterCase):
    servers = 2

    def test_weights_are_rounded_and_steps_too_small_to_store_add_up(self):
        for dtype, gap in (("float16", 2**-10), ("bfloat16", 2**-7)):
            for dense_size in (None, 100):
                table = self.client.table(
                    f"{dtype} {dense_size}",
                    dim=64,
                    dense_size=dense_size,
                    dtype=dtype,
                    initializer=chainring.Constant(1),
                )
                for _ in range(64):
                    table.push(range(100), np.full((100, 64), gap / 16))
                gaps = (table.pull(range(100)) - 1) / gap
                assert_array_equal(gaps, gaps.round())
                # The mean's standard deviation is 0.024.
                assert_allclose(gaps.mean(), 4, atol=0.25)
        self.assertTrue(self.client.verify()["identical"])

    def test_a_step_beyond_float16_overflows(self):
        table = self.table(dtype="float16")
        table.set([1], [65_504]).wait()
        with self.assertRaisesRegex(chainring.Overflow, "float16 holds at most 65504"):
            table.push([1, 2], [1000, 1]).wait()
        assert_array_equal(table.pull([1, 2]), [[65_504], [1]])

    def test_a_narrow_sum_may_round_a_count(self):
        table = self.table(dtype="bfloat16")
        table.set([1], [2**30]).wait()
        assert_allclose(table.push_pull([1], [1]).wait(), 2**30, rtol=2**-7)


class LiveRetention(ClusterCase):
    servers = 2

    def setUp(self):
        super().setUp()
        self.rows = self.table()
        self.push(range(1000))

    def push(self, keys):
        self.rows.push(keys, np.ones(len(keys))).wait()

    def test_a_bound_applies_to_the_rows_that_exist_and_can_be_lifted(self):
        self.rows.configure(retention=chainring.Retention(max_rows=400))
        until(lambda: len(stored_keys(self.rows)) == 400)
        self.rows.configure(retention=chainring.Retention())
        self.push(range(1000, 2000))
        self.assertEqual(len(stored_keys(self.rows)), 1400)

    def test_expiry_is_switched_on_and_shortened(self):
        self.rows.configure(retention=chainring.Retention(ttl=3600))
        self.assertEqual(len(stored_keys(self.rows)), 1000)
        self.rows.configure(retention=chainring.Retention(ttl=0.1))
        until(lambda: not stored_keys(self.rows))
        self.assertTrue(self.client.verify()["identical"])

    def test_admission_is_switched_on_and_off(self):
        self.rows.configure(retention=chainring.Retention(admit_after=2))
        self.push([0, 5000, 5001])
        self.push([5000])
        self.rows.configure(retention=chainring.Retention())
        self.push([5002])
        self.assertEqual(self.rows.pull([0, 5000, 5001, 5002]).ravel().tolist(), [2, 1, 0, 1])


if __name__ == "__main__":
    unittest.main()
