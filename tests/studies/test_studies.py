"""Short runs of the studies in bench/studies."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

STUDIES = Path(__file__).resolve().parents[2] / "bench/studies"


def table_of(script, *args):
    command = [sys.executable, "-B", STUDIES / script, *map(str, args)]
    lines = subprocess.check_output(command, text=True).splitlines()[2:]
    return [[cell.split()[0] for cell in line.strip("|").split("|")] for line in lines]


class Studies(unittest.TestCase):
    def test_a_sequential_table_replicates_the_sum_of_the_pushes_once(self):
        flags = ["--keys", 2000, "--dim", 64, "--arcs", 4, "--iterations", 10, "--rounds", 1]
        rows = table_of("replication.py", "--workers", 1, 8, "--delays", "sequential", *flags)
        self.assertEqual([workers for workers, _ in rows], ["1", "8"])
        two_copies_kb = 2 * 2000 * (4 + 64 * 4) / 1000
        for _, kb in rows:
            self.assertGreaterEqual(float(kb), two_copies_kb)
            self.assertLess(float(kb), 1.2 * two_copies_kb)

    def test_workers_learn_and_stay_within_the_delay(self):
        data = Path(self.enterContext(tempfile.TemporaryDirectory())) / "data.libsvm"
        data.write_text("0 1:1 3:1\n1 2:1 3:1\n" * 50)
        flags = ["--slow", "always", "--delays", 0, 2, "--iterations", 10, "--seeds", 1]
        rows = table_of("delays.py", data, data, *flags)
        self.assertEqual(len(rows), 2)
        for _, delay, _, _, staleness, log_loss, _ in rows:
            self.assertLessEqual(float(staleness), int(delay))
            self.assertLess(float(log_loss), 0.6)
