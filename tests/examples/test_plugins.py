"""Users' update rules, by way of examples/clipped_momentum.cc."""

import os
import signal

from cluster import Cluster, ClusterError, run
from support import PATIENT, Case

PLUGIN = ["--plugin", os.environ["PLUGIN"]]
# With these, every step is exact in floats.
RULE = ["--updater", "clipped_momentum", "--lr", 1, "--momentum", 0.5, "--setting", "clip=4"]


def lines(keys, *values):
    return "".join(f"{key} {' '.join(map(str, values))}\n" for key in keys)


class Plugins(Case):
    def cluster(self, servers, *flags):
        return self.enterContext(
            Cluster(servers, manager_flags=[*PATIENT, *flags], server_flags=PLUGIN)
        )

    def test_state_survives_a_failover_and_the_rate_can_change(self):
        cluster = self.cluster(3)
        cluster.run("table", "create", "w", "--dim", 2, *RULE)
        cluster.run("push", "w", stdin=lines(range(200), 0, 8))
        cluster.servers[0].kill()
        cluster.run("push", "w", stdin=lines(range(200), 2, 0))
        self.assertEqual(cluster.pull_all("w"), {key: [-2, -6] for key in range(200)})

        cluster.servers[0].start()
        cluster.wait_healthy()
        cluster.run("table", "set", "w", "--lr", 2)
        cluster.run("push", "w", stdin=lines(range(200), 0, 0))
        self.assertEqual(cluster.pull_all("w"), {key: [-4, -8] for key in range(200)})
        cluster.run("verify")

    def test_a_rule_that_throws_fails_the_push_and_changes_no_row(self):
        cluster = self.cluster(2, "--arcs", 1)
        shapes = {"packed": (1, []), "wide": (20, []), "dense": (1, ["--dense", 1000])}
        for name, (dim, flags) in shapes.items():
            with self.subTest(name):
                rest = [0] * (dim - 1)
                cluster.run("table", "create", name, "--dim", dim, *flags, *RULE)
                cluster.run("push", name, stdin=lines(range(300), 1, *rest))
                before = cluster.pull_all(name)
                bad = self.write("bad", lines(range(600), 1, *rest) + lines([600], 1e9, *rest))
                done = cluster.run("push", name, bad, check=False)
                self.assert_error(done, 1, "clipped_momentum failed", "a gradient has exploded")
                self.assertEqual(cluster.pull_all(name), before)
                cluster.run("push", name, stdin=lines([0], 0, *rest))
                self.assertEqual(cluster.pull_all(name)[0][0], -1.5)
        cluster.run("verify")

    def test_a_row_that_the_rule_makes_infinite_fails_the_push(self):
        cluster = self.cluster(1)
        cluster.run("table", "create", "w", *RULE[:2], "--lr", 1e39)
        done = cluster.run("push", "w", stdin="7 1\n8 0\n", check=False)
        self.assert_error(done, 1, "overflow key 7 ")
        self.assertEqual(cluster.pull_all("w"), {8: [0]})

    def test_settings_that_the_rule_refuses_fail_pushes_with_its_words(self):
        cluster = self.cluster(1)
        for setting, words in ("clip=0", "clip must be above 0"), ("clop=1", "no setting 'clop'"):
            cluster.run("table", "create", setting, *RULE[:2], "--setting", setting)
            self.assert_error(cluster.run("push", setting, stdin="1 1\n", check=False), 1, words)

    def test_a_table_is_refused_while_a_server_lacks_its_updater(self):
        cluster = self.cluster(1)
        cluster.server_flags = []
        bare = cluster.add_server()
        cluster.wait_healthy()
        done = cluster.run("table", "create", "w", *RULE, check=False)
        self.assertNotEqual(done.returncode, 0)
        self.assertIn(f"server {cluster.status_of(bare)['id']}", done.stderr)

    def test_a_store_is_left_alone_by_a_server_with_the_wrong_plugin_or_none(self):
        cluster = self.cluster(1)
        cluster.run("table", "create", "w", *RULE)
        cluster.run("push", "w", stdin="7 1\n")
        server = cluster.servers[0]
        server.kill(signal.SIGINT)
        server.flags = ["--manager", cluster.address]
        with self.assertRaisesRegex(ClusterError, "'w' has the updater clipped_momentum"):
            server.start()
        with self.assertRaisesRegex(ClusterError, "1 floats of state, but .* has 2"):
            server.start("--plugin", os.environ["WIDER"])
        server.start(*PLUGIN)
        self.assertEqual(cluster.pull_all("w"), {7: [-1]})

    def test_files_that_are_no_plugin_are_refused(self):
        server = ["server", "--dir", self.folder / "s", "--manager", self.held_port(False)]
        text = self.write("text.so", "hello")
        self.assert_error(run(*server, "--plugin", text, check=False), 2, "cannot load", text)
        both = [*PLUGIN, "--plugin", os.environ["WIDER"]]
        self.assert_error(run(*server, *both, check=False), 2, "already is an updater")
        self.assertFalse((self.folder / "s").exists())
