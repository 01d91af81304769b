"""The bench command, and bench/measure. They assert no speed."""

import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

from cluster import PATIENCE_SECONDS, ROOT, Cluster, read_line, run
from support import PATIENT, Case

PYTHON = os.environ.get("CHAINRING_TEST_PYTHON", sys.executable)
SMALL = ["--keys", 2000, "--seconds", 0.1]


class Command(Case):
    @classmethod
    def setUpClass(cls):
        cls.cluster = cls.enterClassContext(
            Cluster(3, manager_flags=PATIENT, client_flags=["--transport", "tcp"])
        )

    def tables(self):
        return self.cluster.json("table", "list")["tables"]

    def filled(self, workload):
        """A bench that waits for its cue."""
        bench = self.spawn(self.cluster.command("bench", workload, *SMALL, "--json", "--on-cue"))
        self.assertGreater(json.loads(read_line(bench.stdout))["steps"], 0)
        return bench

    def test_each_workload_counts_its_keys_and_bytes_and_leaves_no_table(self):
        for workload, keys_a_step, bytes_a_key, rows in [
            ("sparse", 200, 8, 2000),
            ("embed", 200, 512, 2000),
            ("dense", 2000, 8, 2000),
            ("latency", 1, 4, 2000),
            ("sketch", 2000, 16, 4 << 20),
        ]:
            with self.subTest(workload):
                report = self.cluster.json("bench", workload, *SMALL)
                keys = report["keys_per_second"] * report["seconds"]
                self.assertEqual(round(keys), report["steps"] * keys_a_step)
                self.assertAlmostEqual(
                    report["bytes_per_second"] / report["keys_per_second"], bytes_a_key
                )
                self.assertLessEqual(report["p50_us"], report["p99_us"])
                self.assertLessEqual(report["p99_us"], 1000.001 * report["max_stall_ms"])
                self.assertGreater(min(report["bytes_sent"], report["bytes_received"]), 0)
                self.assertGreater(report["fill"]["max_stall_ms"], 0)
                self.assertEqual(report["rows_checked"], rows)
                self.assertEqual(self.tables(), [])

    def test_a_row_that_someone_else_changed_fails_the_check(self):
        bench = self.filled("dense")
        self.cluster.run("push", self.tables()[0]["name"], stdin="77 1\n")
        bench.stdin.write(b"\n")
        self.assert_error(self.finish(bench), 1, "1 of 2000 rows", "key 77")
        self.assertEqual(self.tables(), [])

    def test_rounds_on_cue_add_up(self):
        bench = self.filled("sparse")
        bench.stdin.write(b"\n\n")
        *rounds, total = map(json.loads, self.finish(bench).stdout.splitlines())
        self.assertEqual(len(rounds), 2)
        self.assertEqual(total["steps"], sum(each["steps"] for each in rounds))

    def test_an_interrupt_drops_the_table(self):
        bench = self.filled("sparse")
        self.assertEqual(len(self.tables()), 1)
        bench.send_signal(signal.SIGINT)
        bench.wait(PATIENCE_SECONDS)
        self.assert_error(self.finish(bench), 1, "signal")
        self.assertEqual(self.tables(), [])

    def test_a_kept_table_has_its_rows_and_filters(self):
        report = self.cluster.json("bench", "sparse", *SMALL, "--keep", "--filters", "keys,lz4")
        self.addCleanup(self.cluster.run, "table", "drop", report["table"])
        self.assertEqual(report["rows_checked"], 2000)
        self.assertEqual(len(self.cluster.pull_all(report["table"])), 2000)
        self.assertEqual(self.tables()[0]["filters"], "keys,lz4")

    def test_lossy_filters_are_said_to_be_unchecked(self):
        done = self.cluster.run("bench", "embed", *SMALL, "--filters", "pull=int8")
        self.assertIn("not checked", done.stdout)

    def test_in_a_folder(self):
        done = run("bench", "sparse", *SMALL, "--in-flight", 1, "--dir", self.folder / "store")
        self.assertIn("Checked 2,000 rows", done.stdout)

    def test_mistakes(self):
        for line, *words in [
            ("", "WORKLOAD"),
            ("spars", "sparse, embed", "spars"),
            ("sparse --keys 0", "--keys"),
            ("sparse --in-flight 0", "--in-flight"),
            ("sparse --seconds -1", "--seconds"),
            ("sparse --filters gzip", "--filters", "gzip"),
            ("sparse --on-cue", "--json"),
        ]:
            with self.subTest(line):
                self.assert_error(self.cluster.run("bench", *line.split(), check=False), 2, *words)


class Measure(Case):
    def measure(self, *args):
        command = [PYTHON, "-B", ROOT / "bench/measure", *args]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)

    def test_prints_a_row_for_each_set_up_and_draws_them(self):
        chart = self.folder / "chart.svg"
        names = ["dense", "dense-log", "latency", "memory", "stalls", "train"]
        probe = subprocess.run([PYTHON, "-c", "import matplotlib"], check=False)
        drawing = ["--chart", chart] if probe.returncode == 0 else []
        done = self.measure(*names, *SMALL, "--rounds", 1, "--examples", 3000, *drawing)
        self.assertEqual(done.returncode, 0, done.stderr)
        speed, memory, stalls, train = (
            [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
            for table in done.stdout.split("\n\n")[1:]
        )
        self.assertEqual([row[0].split(",")[0] for row in speed], ["dense", "dense", "latency"])
        self.assertEqual((len(memory), len(stalls), len(train)), (2, 4, 3))
        for row in train:
            self.assertGreater(float(row[-1]), 0.6)
        if not drawing:
            self.skipTest(f"{PYTHON} has no matplotlib to draw the chart")
        labels = list(ElementTree.parse(chart).getroot().itertext())
        self.assertIn("Chainring, 3 replicas, log", labels)
        self.assertEqual(labels.count("bare TCP"), 2)

    def test_names_an_unknown_benchmark(self):
        done = self.measure("spars")
        self.assertEqual(done.returncode, 2)
        self.assertIn("no benchmark 'spars'", done.stderr)
