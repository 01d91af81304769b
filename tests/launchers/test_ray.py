"""`chainring.ray.cluster`, on a Ray cluster of four nodes within this host."""

import os
import re
import signal
import tempfile
import unittest
from pathlib import Path

import ray
import ray.cluster_utils

import chainring
from cluster import ROOT, wait_until
from support import PATIENT, alive

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"


def node_of(pid):
    """The id of the Ray node whose actor started that process."""
    variables = Path(f"/proc/{pid}/environ").read_bytes().decode()
    return re.search(r"(?:^|\0)RAY_RAYLET_PID=(\d+)", variables)[1]


class OnRay(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.ray = ray.cluster_utils.Cluster()
        cls.addClassCleanup(cls.ray.shutdown)
        small = {"object_store_memory": 80 << 20, "include_dashboard": False}
        cls.ray.add_node(num_cpus=0, **small)
        cls.add_node = lambda _=None: cls.ray.add_node(num_cpus=2, **small)
        cls.nodes = [cls.add_node() for _ in range(3)]
        ray.init(address=cls.ray.address)
        cls.addClassCleanup(ray.shutdown)

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_the_manuals_recipe(self):
        page = (ROOT / "docs/frameworks.md").read_text().split("\n## Ray\n")[1]
        names = {}
        printed = []
        names["print"] = printed.append
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
        self.assertEqual([rows.tolist() for rows in printed], [[[2]]])

    def test_ray_restarts_a_server_and_the_manager_and_moves_a_server_off_a_dead_node(self):
        def servers():
            return [each for each in cluster.status()["servers"] if each["state"] == "up"]

        def push_and_count():
            table.push(range(100), [1] * 100).wait()
            return set(table.pull(range(100)).ravel().tolist())

        flags = [*PATIENT, "--arcs", 8]
        with (
            chainring.ray.cluster(2, dir=self.folder, manager_args=flags) as cluster,
            cluster.connect(timeout=120, session_timeout=120) as client,
        ):
            table = client.table("counts")
            self.assertEqual(push_and_count(), {1})
            first = servers()
            self.assertEqual(len({node_of(server["pid"]) for server in first}), 2)

            os.kill(first[0]["pid"], signal.SIGKILL)
            self.assertEqual(push_and_count(), {2})
            cluster.wait_healthy()
            second = servers()
            self.assertEqual([each["id"] for each in second], [each["id"] for each in first])
            self.assertNotEqual(second[0]["pid"], first[0]["pid"])

            os.kill(ray.get(cluster._actors[0].pid.remote()), signal.SIGKILL)
            cluster.wait_healthy()
            self.assertEqual(push_and_count(), {3})

            raylet = int(node_of(second[1]["pid"]))
            [node] = [n for n in self.nodes if n.all_processes["raylet"][0].process.pid == raylet]
            self.ray.remove_node(node)
            wait_until(lambda: not alive(second[1]["pid"]), "the server to die with its node")
            cluster.wait_healthy()
            self.assertEqual(push_and_count(), {4})
            last = servers()
            self.assertEqual(len({node_of(server["pid"]) for server in last} - {str(raylet)}), 2)
            self.nodes.append(self.add_node())
        self.assertFalse(any(alive(server["pid"]) for server in last))
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_mistakes(self):
        with self.assertRaisesRegex(chainring.Timeout, "9 nodes"):
            chainring.ray.cluster(9, timeout=1)
        with self.assertRaisesRegex(chainring.Error, "absent.so"):
            chainring.ray.cluster(1, dir=self.folder, server_args=["--plugin", "absent.so"])
        self.assertEqual(list(self.folder.iterdir()), [])
