"""Tables and servers of bounded size, on real processes. tests/sim has the finer points."""

import json
import re
from pathlib import Path

from cluster import Cluster, run, wait_until
from support import PATIENT, Case

MIB = 1 << 20


def ones(keys, dim=1):
    return "".join(f"{key}{' 1' * dim}\n" for key in keys)


def peak_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


class Retention(Case):
    def test_admission_eviction_and_expiry(self):
        cluster = self.enterContext(Cluster(3, manager_flags=[*PATIENT, "--arcs", 8]))
        cluster.run("table", "create", "brief", "--ttl", 0.5)
        cluster.run("push", "brief", stdin=ones(range(100)))

        cluster.run("table", "create", "picky", "--admit-after", 2)
        cluster.run("push", "picky", stdin=ones(range(1000)))
        cluster.run("push", "picky", stdin=ones(range(900, 1100)))
        self.assertEqual(cluster.pull_all("picky"), {key: [1] for key in range(900, 1000)})

        cluster.run("table", "create", "small", "--max-rows", 400)
        cluster.run("push", "small", stdin=ones(range(1000)))
        cluster.run("push", "small", stdin=ones(range(100)))
        kept = cluster.pull_all("small")
        self.assertEqual(len(kept), 400)
        self.assertLessEqual(set(range(100)), set(kept))

        wait_until(lambda: not cluster.pull_all("brief"), "the rows to expire")
        cluster.run("verify")

    def test_table_set_changes_only_the_rules_that_it_is_given(self):
        store = ["--dir", self.folder / "store"]
        run("table", "create", "t", "--ttl", 60, "--dtype", "bfloat16", *store)

        def rules_after(*flags):
            run("table", "set", "t", *flags, *store)
            (table,) = json.loads(run("table", "list", "--json", *store).stdout)["tables"]
            return [table[name] for name in ("admit_after", "ttl", "max_rows", "dtype")]

        self.assertEqual(rules_after("--max-rows", 99, "--admit-after", 2), [2, 60, 99, "bfloat16"])
        self.assertEqual(rules_after("--ttl", 0, "--admit-after", 1), [0, 0, 99, "bfloat16"])
        self.assert_error(run("table", "set", "t", "--max-rows", 5, *store, check=False), 2, "64")

    def test_rules_that_cannot_hold_are_refused(self):
        create = ["table", "create", "t", "--dir", self.folder / "store"]
        for flags, words in [
            (["--ttl", 1, "--delay", "sequential"], "sequential"),
            (["--max-rows", 100, "--dense", 10], "dense"),
            (["--admit-after", 256], "255"),
            (["--ttl", 0], "--ttl"),
            (["--max-rows", 5], "64"),
            (["--dtype", "int8"], "float32, float16, bfloat16"),
        ]:
            self.assert_error(run(*create, *flags, check=False), 2, words)

    def test_a_follower_at_its_limit_stops_new_dense_rows_and_no_more(self):
        limit = 96 * MIB
        cluster = self.enterContext(Cluster(1, replicas=2, manager_flags=PATIENT, wait=False))
        limited = cluster.add_server(flags=["--memory-limit", limit])
        if peak_bytes(limited.pid) > limit / 2:
            self.skipTest("not for this run: a sanitizer's own memory fills the limit")
        cluster.wait_healthy()
        size = 2 * limit // 3072
        shape = ["--dim", 256, "--dense", size]
        cluster.run("table", "create", "wide", *shape, "--updater", "adam")
        cluster.run("push", "wide", stdin=ones([0], 256))

        flood = self.write("flood", ones(range(1, size), 256))
        self.assert_error(cluster.run("push", "wide", flood, check=False), 1, "memory limit")
        self.assertGreater(peak_bytes(limited.pid), limit / 2)
        named = f"server {cluster.status_of(limited)['id']}: full"

        # The first refusal may come while buffers take room that rows can have later.
        def flooded_until_named():
            cluster.run("push", "wide", flood, check=False)
            return named in cluster.run("status").stdout

        wait_until(flooded_until_named, "the status to name it")
        cluster.run("push", "wide", stdin=ones([0], 256))
        self.assertLess(peak_bytes(limited.pid), limit)

        cluster.run("table", "drop", "wide")
        cluster.run("table", "create", "next")
        push = {"stdin": ones(range(10_000)), "check": False}
        wait_until(lambda: cluster.run("push", "next", **push).returncode == 0, "room again")
        cluster.run("verify")
