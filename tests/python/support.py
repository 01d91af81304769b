"""What the tests of the Python package share."""

import os
import subprocess
import sys
import textwrap
import time
import unittest
from pathlib import Path

import chainring

ROOT = Path(__file__).resolve().parents[2]
# A busy machine must not be taken for a dead server. One that is killed shows at once anyway.
PATIENT = ["--failure-timeout", 60, "--arcs", 8]


def start_cluster(servers=1, **options):
    return chainring.local_cluster(servers, manager_args=PATIENT, **options)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError("the condition did not come true")
        time.sleep(0.01)


class ClusterCase(unittest.TestCase):
    """One cluster for the class, and a client for each test."""

    servers = 1

    @classmethod
    def setUpClass(cls):
        cls.cluster = cls.enterClassContext(start_cluster(cls.servers))

    def setUp(self):
        self.client = self.connect()
        self.name = self.id().rpartition(".")[2]

    def connect(self, **options):
        return self.enterContext(chainring.connect(self.cluster.address, **options))

    def table(self, **options):
        return self.client.table(self.name, **options)

    def script(self, text, **variables):
        """Another interpreter, in which `chainring.connect()` reaches the cluster."""
        # From 3.12, Python warns of any fork in a process that has threads.
        python = [sys.executable, "-u", "-W", "ignore:This process:DeprecationWarning"]
        child = subprocess.Popen(
            [*python, "-c", "import chainring\n" + textwrap.dedent(text)],
            env=os.environ | {"CHAINRING_MANAGER": self.cluster.address} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.enterContext(child)
        self.addCleanup(child.kill)
        return child

    def output(self, child):
        """Of a script that must end well, and quietly."""
        out, err = child.communicate(timeout=120)
        self.assertEqual((child.returncode, err), (0, ""), out)
        return out
