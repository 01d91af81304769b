"""A real cluster over verbs. It needs a device's address in RDMA_ADDR: see tools/test-verbs."""

import os
from pathlib import Path

from cluster import Cluster, Host
from support import PATIENT, Case

VERBS = ["--transport", "verbs"]


def packets_sent():
    """By all RDMA devices. Soft-RoCE keeps the first counter, and cards the second."""
    total = 0
    for port in Path("/sys/class/infiniband").glob("*/ports/*"):
        counters = [port / "hw_counters/sent_pkts", port / "counters/port_xmit_packets"]
        total += next((int(path.read_text()) for path in counters if path.exists()), 0)
    return total


class OverVerbs(Case):
    def start_cluster(self, *access):
        host = Host(os.environ["RDMA_ADDR"])
        cluster = self.enterContext(
            Cluster(
                [host] * 3,
                # An emulated machine is slow enough to look dead.
                manager_flags=["--arcs", 8, "--failure-timeout", 30, *access],
                server_flags=[*VERBS, *access],
                client_flags=[*VERBS, "--timeout", 120, *access],
            )
        )
        transports = [server["transport"] for server in cluster.status()["servers"]]
        self.assertEqual(transports, ["verbs"] * 3)
        return cluster

    def assert_a_kill_loses_nothing(self, cluster):
        victim = cluster.servers[0]
        self.assert_pushes_survive(cluster, victim.kill, keys=50, pause=0.05)
        victim.start()
        cluster.wait_healthy()
        self.assertEqual(cluster.json("verify")["copies"], 24)

    def test_no_push_is_lost_when_a_server_is_killed(self):
        self.assert_a_kill_loses_nothing(self.start_cluster())

    def test_no_push_is_lost_under_encryption(self):
        secret = self.write("secret", os.urandom(16).hex())
        self.assert_a_kill_loses_nothing(self.start_cluster("--secret-file", secret))

    def test_an_insecure_server_offers_verbs_only_on_request(self):
        with Cluster([Host(os.environ["RDMA_ADDR"])], manager_flags=PATIENT) as cluster:
            self.assertEqual(cluster.status()["servers"][0]["transport"], "tcp")

    def test_a9a_crosses_the_device(self):
        cluster = self.start_cluster()
        before = packets_sent()
        report = self.assert_reaches_reference(cluster, "a9a")
        packets = packets_sent() - before
        print(f"{packets} packets for {report['pushes']} pushes")
        # Each worker waits for a pull before each push: a request and a reply, for 3 servers.
        self.assertGreater(packets, 6 * report["pushes"])
