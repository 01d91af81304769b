"""The bench command, and bench/measure. They assert no speed."""

import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

from cluster import BINARY, PATIENCE_SECONDS, ROOT, Cluster, read_line, run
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
            ("tables", 26 * 128, 128, 2 * 26 * 2000),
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

    def test_serve_reads_at_its_rate_while_it_trains_and_checks_the_replicas(self):
        report = self.cluster.json("bench", "serve", *SMALL, "--train", "--rate", 200)
        self.assertEqual((report["steps"], report["max_age"]), (20, 2))
        self.assertEqual(report["rows_checked"], 2000)
        self.assertGreater(report["trained_keys_per_second"], 0)
        self.assertIn("Checked 2,000 rows", self.cluster.run("bench", "serve", *SMALL).stdout)
        self.assertEqual(self.tables(), [])

    def test_a_row_that_someone_else_changed_fails_the_check(self):
        bench = self.filled("dense")
        self.cluster.run("push", self.tables()[0]["name"], stdin="77 1\n")
        bench.stdin.write(b"\n")
        self.assert_error(self.finish(bench), 1, "1 of 2000 rows", "key 77")
        self.assertEqual(self.tables(), [])

    def test_tables_are_set_beside_one_table_with_as_many_keys(self):
        bench = self.filled("tables")
        self.assertEqual([(each["dim"], each["delay"]) for each in self.tables()], [(16, 2)] * 27)
        bench.stdin.write(b"\n")
        for report in map(json.loads, self.finish(bench).stdout.splitlines()):
            one = report["one_table"]
            self.assertEqual(
                round(one["keys_per_second"] * one["seconds"]), one["steps"] * 26 * 128
            )
            self.assertAlmostEqual(
                report["times_one_table"], one["keys_per_second"] / report["keys_per_second"]
            )
        self.assertIn("fill", report)

    def test_a_changed_row_in_any_of_the_tables_fails_the_check(self):
        bench = self.filled("tables")
        name = next(each["name"] for each in self.tables() if each["name"].endswith("-25"))
        key = min(self.cluster.pull_all(name))
        self.cluster.run("push", name, stdin=f"{key}{' 1' * 16}\n")
        self.assert_error(self.finish(bench), 1, "1 of 52000 rows", f"key {key}")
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
            ("tables --keys 2000000000", "at most"),
            ("sparse --in-flight 0", "--in-flight"),
            ("sparse --seconds -1", "--seconds"),
            ("sparse --filters gzip", "--filters", "gzip"),
            ("sparse --on-cue", "--json"),
            ("sparse --train", "serve"),
            ("serve --rate 10 --in-flight 2", "--rate"),
        ]:
            with self.subTest(line):
                self.assert_error(self.cluster.run("bench", *line.split(), check=False), 2, *words)


class Measure(Case):
    def measure(self, *args):
        command = [PYTHON, "-B", ROOT / "bench/measure", *args]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)

    def tables_of(self, *args):
        """The rows of each Markdown table, as dictionaries."""
        done = self.measure(*args, "--rounds", 1)
        self.assertEqual(done.returncode, 0, done.stderr)
        tables = []
        for text in done.stdout.split("\n\n")[1:]:
            header, _, *rows = (line[2:-2].split(" | ") for line in text.splitlines())
            tables.append([dict(zip(header, row, strict=True)) for row in rows])
        return tables

    def fake_floor(self, output):
        floor = self.folder / "floor"
        floor.write_text(f'#!/bin/sh\necho "$@" >> "$0.calls"\necho \'{output}\'\n')
        floor.chmod(0o755)
        return floor

    def test_prints_a_row_for_each_set_up_and_draws_the_default_first(self):
        chart = self.folder / "chart.svg"
        names = ["dense", "dense-fsync", "latency", "train", "growth", "memory", "stalls"]
        probe = subprocess.run([PYTHON, "-c", "import matplotlib"], check=False)
        drawing = ["--chart", chart] if probe.returncode == 0 else []
        speed, train, growth, memory, stalls, targets = self.tables_of(
            *names, "--keys", 2000, "--seconds", 0.02, "--examples", 3000, *drawing
        )
        workloads = [row["Workload"].split(",")[0] for row in speed]
        self.assertEqual(workloads, ["dense", "dense", "latency"])
        self.assertEqual(list(map(len, (train, growth, memory, stalls))), [2, 1, 2, 4])
        for row in train:
            self.assertGreater(float(row["Test AUC"]), 0.6)
        # A process has far more than 22 bytes for each of so few keys.
        self.assertEqual(
            [row["Verdict"] for row in targets[:3]],
            ["not measured: give --ps-lite", "not measured: give --vw", "MISSED"],
        )
        if not drawing:
            self.skipTest(f"{PYTHON} has no matplotlib to draw the chart")
        labels = list(ElementTree.parse(chart).getroot().itertext())
        self.assertEqual(
            [label for label in labels if label.startswith("Chainring")][:2],
            ["Chainring's default: 3 replicas, fsync, TCP", "Chainring: 1 server, unwritten, TCP"],
        )
        self.assertEqual(labels.count("bare TCP"), 2)

    def test_tells_the_roles_of_a_chain_apart_for_an_older_program_too(self):
        speed, cpu = self.tables_of("sparse-roles", *SMALL, "--older", BINARY)
        self.assertNotEqual(speed[0]["Older"], "")
        ours, older, bare_tcp = cpu
        self.assertEqual(older["Contestant"], "older, " + ours["Contestant"])
        self.assertEqual(bare_tcp["Head"], "")
        head, middle, tail, all_servers = (
            float(ours[name].replace(",", "")) for name in ("Head", "Middle", "Tail", "All servers")
        )
        self.assertAlmostEqual(head + middle + tail, all_servers, delta=0.02 * all_servers)

    def test_gives_the_floor_the_set_up_of_its_row_and_judges_the_ratio(self):
        floor = self.fake_floor('{"keys_per_second": 1}')
        *_, targets = self.tables_of("embed-shared", "--seconds", 0.05, "--floor", floor)
        self.assertEqual(
            floor.with_suffix(".calls").read_text(),
            "dim=64 servers=1 replicas=1 log=0 sync=0 shared=1 seconds=0.05\n",
        )
        self.assertEqual((targets[0]["Target"], targets[0]["Verdict"]), ("at least 0.75", "met"))

    def test_mistakes(self):
        for args, words in [
            (["spars"], "no benchmark 'spars'"),
            (["--floor", self.folder / "absent"], "--floor: there is no program"),
            (["--floor", self.fake_floor(""), "--keys", 10], "--floor rules out --keys"),
        ]:
            with self.subTest(words):
                done = self.measure(*args)
                self.assertEqual(done.returncode, 2)
                self.assertIn(words, done.stderr)
