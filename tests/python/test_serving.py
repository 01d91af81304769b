"""Pulls with a max_age, and tables that are replaced under their readers."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import chainring
from support import ROOT, ClusterCase, start_cluster

KEYS = np.arange(100)


class ServingTest(ClusterCase):
    servers = 3

    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model = self.table(dim=2)
        self.rows = np.arange(200, dtype=np.float32).reshape(-1, 2)
        self.model.set(KEYS, self.rows).wait()

    def test_every_pull_takes_a_max_age(self):
        model, parts = self.model, [(self.model, KEYS[:1]), (self.model, KEYS)]
        for rows in (
            model.pull(KEYS, max_age=0),
            model.pull(KEYS, out=np.empty((100, 2), np.float32), max_age=2, timeout=60),
            model.pull_async(KEYS, max_age=float("inf")).wait(),
            model.pull_range(0, 100, max_age=2),
            self.client.pull_many(parts, max_age=2)[1],
            self.client.pull_many_async(parts, max_age=2).wait()[1],
        ):
            assert_array_equal(rows, self.rows)
        for age in (-1, float("nan")):
            with self.assertRaisesRegex(chainring.InvalidArgument, "max_age"):
                model.pull(KEYS, max_age=age)

    def test_reads_go_on_beside_a_frozen_server_until_the_rows_are_too_old(self):
        # Each pull goes to a server at random, so this many leave none of them unprepared.
        for _ in range(100):
            self.model.pull(KEYS, max_age=0)
        frozen = self.cluster.servers[0].pid
        os.kill(frozen, signal.SIGSTOP)
        self.addCleanup(os.kill, frozen, signal.SIGCONT)
        os.waitid(os.P_PID, frozen, os.WSTOPPED)
        self.model.push(KEYS, self.rows)
        for _ in range(20):
            assert_array_equal(self.model.pull(KEYS, max_age=600), self.rows)
        with self.assertRaisesRegex(chainring.Timeout, "no replica of arc .* at most 0 s old"):
            self.model.pull(KEYS, max_age=0, timeout=0.1)

    def test_an_open_table_goes_on_through_a_rename_a_restore_and_an_import(self):
        self.client.snapshot(self.folder / "saved")
        self.client.table("next", dim=2).set([1], [[7, 7]])
        with self.assertRaisesRegex(chainring.InvalidArgument, "replace"):
            self.client.rename_table("next", self.name)
        self.client.rename_table("next", self.name, replace=True)
        assert_array_equal(self.model.pull([1, 2], max_age=600), [[7, 7], [0, 0]])
        self.model.export(self.folder / "seven.txt")
        self.client.restore(self.folder / "saved", self.name, replace=True)
        assert_array_equal(self.model.pull(KEYS, max_age=600), self.rows)
        self.assertEqual(self.client.import_table(self.name, self.folder / "seven.txt").removed, 99)
        assert_array_equal(self.model.pull([1, 2], max_age=600), [[7, 7], [0, 0]])

    def test_the_read_only_secret_and_one_server_are_enough(self):
        full, read_only = self.folder / "full", self.folder / "read-only"
        for path, letter in (full, "f"), (read_only, "r"):
            path.touch(0o600)
            path.write_text(letter * 32)
        flags = ["--read-secret-file", read_only]
        with start_cluster(2, secret_file=full, server_args=flags) as cluster:
            with chainring.connect(cluster.address, secret_file=full) as client:
                client.table("t").push([1], [2]).wait()
            cluster.manager.kill()
            with chainring.connect(cluster.servers[1].address, secret_file=read_only) as reader:
                assert_array_equal(reader.open_table("t").pull([1], max_age=0), [[2]])

    def test_the_example_serves_through_a_kill_and_a_swap(self):
        example = [sys.executable, ROOT / "examples/serve_while_training.py"]
        output = subprocess.check_output(example, text=True, timeout=600)
        trained, killed, spoilt, swapped = map(float, re.findall(r"accuracy (\S+)", output))
        self.assertGreater(min(trained, killed, swapped), 0.8, output)
        self.assertLess(spoilt, 0.5, output)
        self.assertEqual(output.count("ms old"), 4)
