"""Two builds of the program, for other processors or with other libraries, must agree to the bit.

CHAINRING_BINARY is one, and CHAINRING_OTHER_BINARY the other.
"""

import os
import random
import unittest

from cluster import BINARY, Cluster, Host

OTHER = os.path.abspath(os.environ["CHAINRING_OTHER_BINARY"])
# The prefix drops the usual program from the command.
ONE, TWO = Host(), Host(prefix=["sh", "-c", 'shift; exec "$0" "$@"', OTHER])
PATIENT = ["--failure-timeout", 30]

# Wide enough for the longest vectors, with a remainder for scalar code.
DIM = 37
TABLES = {
    **{
        name: ["--updater", name, "--init", "normal:0:0.1"]
        for name in ("sum", "sgd", "adagrad", "rowwise_adagrad", "ftrl", "adam")
    },
    "momentum": ["--updater", "sgd", "--momentum", 0.9, "--init", "uniform:-1:1"],
    "dense": ["--dense", 300, "--updater", "adam"],
    "halves": ["--filters", "keys,zeros,lz4,push=fp16,pull=bf16"],
    "bytes": ["--filters", "push=int8,pull=fp16"],
    # Its seed comes from the name, whose bytes are negative where char is signed.
    "größe": ["--init", "normal:0:1"],
}


def updates(table, step):
    chance = random.Random(f"{table} {step}")
    keys = range(300) if table == "dense" else [*range(200), 2**63, 2**64 - 1]

    def value():
        return chance.gauss(0, 10 ** chance.uniform(-7, 2))

    return "".join(f"{key} {' '.join(f'{value():.9g}' for _ in range(DIM))}\n" for key in keys)


def train(cluster, step):
    for table, flags in TABLES.items():
        if step == 0:
            cluster.run("table", "create", table, "--dim", DIM, *flags)
        # A pipe would cut them into pushes by chance, and int8 rounds neighbours together.
        (file := cluster.folder / "updates").write_text(updates(table, step))
        cluster.run("push", table, file)


def rows(cluster):
    """Whole rows as stored, and then as the table's filters deliver them."""
    found = {table: cluster.run("pull", table, "--all").stdout for table in TABLES}
    for table in ("halves", "bytes"):
        found[table] += cluster.run("pull", table, *range(40)).stdout
    return found


def cluster_of(servers, manager, client, *flags):
    return Cluster(
        servers, manager_host=manager, client_host=client, manager_flags=PATIENT, client_flags=flags
    )


class TwoBuilds(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        assert not os.path.samefile(BINARY, OTHER)
        with cluster_of([ONE], ONE, ONE) as cluster:
            cls.expected = []
            for step in range(3):
                train(cluster, step)
                cls.expected.append(rows(cluster))
        assert all(text.count("\n") > 200 for text in cls.expected[0].values())

    def assert_rows(self, cluster, step):
        found = rows(cluster)
        self.assertEqual([name for name in TABLES if found[name] != self.expected[step][name]], [])

    def test_each_opens_the_others_stores_and_trains_on(self):
        for first, second in ((ONE, TWO), (TWO, ONE)):
            with self.subTest(first=first), cluster_of([first], first, first) as cluster:
                train(cluster, 0)
                # The first opening finds a log, and the second what the first made of it.
                for step, host in enumerate((second, first)):
                    cluster.kill_all()
                    for process in cluster.processes:
                        process.host = host
                    cluster.start_all()
                    cluster.wait_healthy()
                    self.assert_rows(cluster, step)
                    train(cluster, step + 1)
                self.assert_rows(cluster, 2)

    def test_a_client_of_each_uses_a_cluster_of_the_other(self):
        for client, server in ((ONE, TWO), (TWO, ONE)):
            for transport in ("tcp", "auto"):
                with (
                    self.subTest(client=client, transport=transport),
                    cluster_of([server], server, client, "--transport", transport) as cluster,
                ):
                    train(cluster, 0)
                    self.assert_rows(cluster, 0)

    def test_both_are_replicas_in_one_chain(self):
        with cluster_of([ONE, TWO], TWO, ONE) as cluster:
            for step in range(3):
                train(cluster, step)
            cluster.run("verify")
            self.assert_rows(cluster, 2)

    def test_each_restores_the_others_snapshot(self):
        for first, second in ((ONE, TWO), (TWO, ONE)):
            with (
                cluster_of([first], first, first) as old,
                cluster_of([second], second, second) as new,
            ):
                train(old, 0)
                old.run("snapshot", old.folder / "snapshot")
                new.run("restore", old.folder / "snapshot")
                train(new, 1)
                self.assert_rows(new, 1)
