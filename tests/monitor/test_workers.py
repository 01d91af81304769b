"""How workers show in metrics, `top`, `status` and the log. It needs the Python package."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from watching import AWKWARD, WatchedCase, log_lines, samples, total

import chainring
from cluster import PATIENCE_SECONDS, wait_until


class Workers(WatchedCase):
    def connect(self, cluster):
        return self.enterContext(chainring.connect(cluster.address, timeout=PATIENCE_SECONDS))

    def test_a_straggler_shows_everywhere_until_it_leaves(self):
        cluster = self.start_cluster(1)
        everyone = cluster.processes
        client = self.connect(cluster)
        table = client.table("w", delay=2)
        with ThreadPoolExecutor() as pool:
            fast, slow = pool.map(lambda rank: client.join(AWKWARD, 2, rank=rank), range(2))
        self.assertNotIn("STRAGGLER", cluster.run("top").stdout)
        for _ in range(3):
            fast.pull(table, [1])
            fast.next_iteration()
        parked = fast.pull_async(table, [1])

        self.await_total(everyone, "parked_pulls", 1)
        for bound, pulls in (("0", 1), ("1", 2), ("2", 3), ("+Inf", 3)):
            self.await_total(everyone, "pull_staleness_iterations_bucket", pulls, le=bound)
        self.await_total(everyone, "worker_iteration", 3, group=AWKWARD, rank="0")
        self.await_total(everyone, "worker_iteration", 0, group=AWKWARD, rank="1")
        group = re.escape(AWKWARD)
        self.assertRegex(
            cluster.run("top").stdout,
            rf"\n{group} +1 +\S+ +0 +- +3 +STRAGGLER\n{group} +0 +\S+ +3 +- +0 +running\n",
        )
        self.assertIn("Rank 1 is the slowest, 3 iterations behind", cluster.run("status").stdout)
        self.assertEqual([each["straggler"] for each in cluster.status()["workers"]], [False, True])

        slow.suspend()
        parked.wait()
        self.await_total(everyone, "parked_pulls", 0)
        self.await_total(everyone, "worker_iteration", None, rank="1")
        self.assertNotIn("STRAGGLER", cluster.run("top").stdout)
        slow.finish()
        fast.finish()
        wait_until(
            lambda: not any("group" in labels for _, labels, _ in samples(*everyone)),
            "the group's metrics to go",
        )
        self.assertCountEqual(
            [
                (line["event"], line.get("rank"))
                for line in log_lines(cluster.manager)
                if line.get("group") == AWKWARD
            ],
            [(event, rank) for event in ("worker_joined", "worker_left") for rank in (0, 1)]
            + [("group_started", None), ("group_ended", None)],
        )

    def test_a_push_that_finds_no_room_is_counted(self):
        cluster = self.start_cluster(1, server_flags=["--memory-limit", "64M"])
        table = self.connect(cluster).table("wide", dim=1024, dense_size=100_000)
        self.await_total(cluster.servers, "refused_pushes_total", 0)
        with self.assertRaises(chainring.ResourceExhausted):
            for first in range(0, 100_000, 100):
                table.push(range(first, first + 100), np.ones((100, 1024), np.float32)).wait()
        wait_until(
            lambda: total(cluster.servers, "refused_pushes_total", reason="no_room"), "a refusal"
        )
