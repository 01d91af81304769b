"""train, predict and demo."""

import contextlib
import json
import math
import os
import pty
import re
import signal
from unittest import mock

from cluster import Cluster, read_line, run, wait_until
from support import PATIENT, REFERENCE_AUC, Case, labelled_rows

BIAS_KEY = 2**64 - 1


class OnCluster(Case):
    @classmethod
    def setUpClass(cls):
        cls.cluster = cls.enterClassContext(
            Cluster(3, manager_flags=PATIENT, client_flags=["--transport", "tcp"])
        )

    def setUp(self):
        super().setUp()
        self.rows = self.write("train.libsvm", labelled_rows(1000, seed=1))

    def table(self, name):
        tables = self.cluster.json("table", "list")["tables"]
        return next((table for table in tables if table["name"] == name), None)

    def test_public_data_sets_reach_the_reference(self):
        for name in REFERENCE_AUC:
            with self.subTest(name):
                self.assert_reaches_reference(self.cluster, name)

    def test_flags_reach_the_trainer(self):
        flags = "--model lr --workers 1 --epochs 2 --batch 50 --delay 2 --format libsvm"
        flags += " --updater ftrl --lr 0.5 --l1 0.25 --l2 2 --beta 3 --table flags"
        report = self.cluster.json("train", self.rows, self.rows, *flags.split())
        self.assertEqual((report["examples"], report["pushes"]), (4000, 80))
        self.assertNotIn("test", report)
        table = self.table("flags")
        self.assertEqual(table["settings"], {"lr": 0.5, "l1": 0.25, "l2": 2, "beta": 3})
        self.assertEqual(table["delay"], 2)
        self.assertIn(BIAS_KEY, self.cluster.pull_all("flags"))

    def test_sequential_training_depends_only_on_its_flags(self):
        def weights(name, *flags):
            self.cluster.run("train", self.rows, "--table", name, "--delay", "sequential", *flags)
            return self.cluster.pull_all(name)

        first = weights("a", "--seed", 1)
        self.assertEqual(weights("b", "--seed", 1, "--shuffle"), first)
        self.assertNotEqual(weights("c", "--seed", 2), first)
        self.assertEqual(weights("d", "--no-shuffle"), weights("e", "--no-shuffle", "--seed", 2))

    def test_columns_of_a_csv_file(self):
        rows = "".join(f"{i};{i % 2};{i % 2 + 7};{i % 5},5\n" for i in range(400))
        path = self.write("clicks.csv", "serial;bought;shop;price\n" + rows)
        flags = "--label bought --ignore serial --categorical shop --numeric price --decimal comma"
        done = self.cluster.run("train", path, "--table", "csv", *flags.split())
        for role in ("categorical.*shop", "numeric.*price", "ignored.*serial"):
            self.assertRegex(done.stderr, role)
        done = self.cluster.run(
            *("predict", "-", "--table", "csv", "--format", "csv", "--decimal", "comma"),
            stdin="price;shop\n1,5;7\n1,5;8\n",
        )
        low, high = map(float, done.stdout.split())
        self.assertTrue(low < 0.4 and high > 0.6, done.stdout)

    def test_predict_with_a_max_age_reads_through_any_server(self):
        table = ["--table", "served"]
        self.cluster.run("train", self.rows, *table)
        server = ["--manager", self.cluster.servers[0].address, "--max-age", 2]
        self.assertEqual(
            run("predict", self.rows, *table, *server).stdout,
            self.cluster.run("predict", self.rows, *table).stdout,
        )

    def test_predict_goes_on_through_a_swap_unless_the_new_model_has_other_input(self):
        csv = self.write("other.csv", "label,x\n" + "1,a\n0,b\n" * 50)
        for name, path in ("live", self.rows), ("same", self.rows), ("other", csv):
            self.cluster.run("train", path, "--table", name)
        stream = self.spawn(self.cluster.command("predict", "-", "--table", "live", "--max-age", 2))

        def answers():
            stream.stdin.write(b"1 1:1 2:1\n")
            return read_line(stream.stdout) != ""

        self.assertTrue(answers())
        self.cluster.run("table", "rename", "same", "live", "--replace")
        self.assertTrue(answers())
        self.cluster.run("table", "rename", "other", "live", "--replace")
        wait_until(lambda: not answers(), "predict to end")
        self.assert_error(self.finish(stream), 1, "replaced")

    def test_predict_takes_the_input_settings_of_a_model_that_is_swapped_in(self):
        def csv(high):
            return "label,x,site\n" + f"0,0.5,a\n1,{high},b\n" * 50

        def libsvm(high):
            return f"0 1:100\n1 1:{high}\n" * 50

        # The CSV has a second header, whose order must outlast the swap.
        for rows, start, row in (
            (csv, "x,site\n1.5,a\nsite,x\n", "b,2.5\n"),
            (libsvm, "1:1\n", "1:250\n"),
        ):
            live, new = f"live-{rows.__name__}", f"new-{rows.__name__}"
            wanted = []
            for name, high in (live, 300), (new, 90_000):
                self.cluster.run("train", self.write(name, rows(high)), "--table", name)
                done = self.cluster.run("predict", "-", "--table", name, stdin=start + row)
                wanted.append(float(done.stdout.split()[1]))
            self.assertNotAlmostEqual(*wanted, 2)

            stream = self.spawn(self.cluster.command("predict", "-", "--table", live))
            stream.stdin.write(start.encode())
            read_line(stream.stdout)
            for swap, score in zip([False, True], wanted, strict=True):
                if swap:
                    self.cluster.run("table", "rename", new, live, "--replace")
                stream.stdin.write(row.encode())
                self.assertEqual(float(read_line(stream.stdout)), score)
            self.assertEqual(self.finish(stream).returncode, 0)

    def test_predict_takes_the_decimal_mark_of_a_model_that_is_swapped_in(self):
        for name, mark in ("with-point", "."), ("with-comma", ","):
            text = "label;x\n" + f"0;0{mark}5\n1;2{mark}5\n" * 50
            self.cluster.run("train", self.write(name, text), "--table", name)
        fresh = self.cluster.run("predict", "-", "--table", "with-comma", stdin="x;z\n1,234;a\n")
        stream = self.spawn(self.cluster.command("predict", "-", "--table", "with-point"))
        stream.stdin.write(b"x;z\n1;a\n")
        read_line(stream.stdout)
        self.cluster.run("table", "rename", "with-comma", "with-point", "--replace")
        stream.stdin.write(b"1,234;a\n")
        self.assertEqual(float(read_line(stream.stdout)), float(fresh.stdout))
        self.assertEqual(self.finish(stream).returncode, 0)

    def test_bad_rows(self):
        text = labelled_rows(100, seed=1) + "1 2:oops\n" + labelled_rows(10, seed=2)
        path = self.write("bad.libsvm", text)
        table = ["--table", "bad"]
        done = self.cluster.run("train", path, *table, check=False)
        self.assert_error(done, 2, path, "line 101", "oops")
        self.assertIsNone(self.table("bad"))
        report = self.cluster.json("train", path, *table, "--skip-bad-rows")
        self.assertEqual(report["skipped_rows"], 1)
        done = self.cluster.run("train", "-", *table, "--no-skip-bad-rows", stdin=text, check=False)
        self.assert_error(done, 2, "line 101", after_logs=True)

        self.assert_error(self.cluster.run("predict", path, *table, check=False), 2, "line 101")
        lines = self.cluster.run("predict", path, *table, "--skip-bad-rows").stdout.split()
        self.assertEqual((len(lines), lines.index("nan")), (111, 100))
        result = self.cluster.json("predict", path, *table, "--skip-bad-rows")
        self.assertEqual(result["probabilities"].index(None), 100)
        done = self.cluster.run("predict", self.rows, "--table", "absent", check=False)
        self.assert_error(done, 1, "absent")

    def test_sigint_ends_a_stream_with_a_summary(self):
        train = self.spawn(self.cluster.command("train", "-", "--table", "stream", "--json"))
        train.stdin.write(labelled_rows(3000, seed=1).encode())
        wait_until(lambda: (self.table("stream") or {}).get("rows"), "the first update")
        train.send_signal(signal.SIGINT)
        report = json.loads(read_line(train.stdout))
        self.assertEqual(train.wait(), 0)
        self.assertTrue(report["stopped"])
        self.assertGreater(report["examples"], 0)

    def test_a_terminal_gets_a_bar(self):
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        with mock.patch.dict(os.environ, TERM="xterm"):
            command = self.cluster.command("train", self.rows, "--table", "bar")
            train = self.spawn(command, stderr=terminal)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # That is how a terminal ends.
            while chunk := os.read(screen, 4096):
                shown += chunk
        self.assertRegex(shown, rb"\rtraining \[=+\] 100%")
        self.assertTrue(shown.endswith(b"\r\x1b[K"))
        self.assertIn("3,000 examples", self.finish(train).stdout)


class Alone(Case):
    def test_train_and_predict_on_a_folder(self):
        test_rows = labelled_rows(500, seed=2)
        test = self.write("test", test_rows)
        store = ["--dir", self.folder / "store"]
        train = self.write("train", labelled_rows(2000, seed=1))
        done = run("train", train, "--test", test, "--json", *store)
        self.assertNotIn("\r", done.stderr)
        report = json.loads(done.stdout)
        self.assertEqual((report["examples"], report["test"]["examples"]), (6000, 500))
        self.assertGreater(report["test"]["auc"], 0.85)

        labels = [line[0] == "1" for line in test_rows.splitlines()]
        predicted = map(float, run("predict", test, *store).stdout.split())
        of_truth = [p if label else 1 - p for p, label in zip(predicted, labels, strict=True)]
        self.assertAlmostEqual(report["test"]["log_loss"], -sum(map(math.log, of_truth)) / 500, 5)
        self.assertEqual(report["test"]["accuracy"], sum(p > 0.5 for p in of_truth) / 500)

    def test_demo(self):
        with mock.patch.dict(os.environ, TMPDIR=str(self.folder)):
            done = run("demo", "--seconds", 1.5)
        self.assertIn("with SIGKILL", done.stderr)
        results = dict(re.findall(r"^(.+?)  +([\d,.]+)", done.stdout, re.MULTILINE))
        self.assertEqual(results["Updates acknowledged"], results["Updates in the cluster"])
        self.assertNotEqual(results["Updates acknowledged"], "0")
        self.assertEqual((results["Lost"], results["Doubled"]), ("0", "0"))
        self.assertGreater(float(results["Test AUC"]), 0.6)
        self.assertIn("Longest stall", results)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_demo_on_recorded_clicks(self):
        self.assert_error(run("demo", "--criteo", self.folder, check=False), 2, "train.tsv")
        rows = "\n".join(
            "\t".join([str(n % 2), *["1"] * 13, *[f"a{n % 2}"] * 26]) for n in range(50)
        )
        for name in ("train.tsv", "test.tsv"):
            self.write(name, rows)
        done = run("demo", "--criteo", self.folder, "--seconds", 1.5)
        self.assertIn("1.0000 on 50 unseen rows", done.stdout)

    def running_demo(self, seconds):
        """Returns it once it is training, with the client flags of its cluster."""
        with mock.patch.dict(os.environ, TMPDIR=str(self.folder)):
            demo = self.start("demo", "--seconds", seconds)
        address = re.search(r"127\.0\.0\.1:\d+", read_line(demo.stderr))[0]
        self.assertIn("training", read_line(demo.stderr))
        return demo, ["--manager", address]

    def test_demo_notices_tampering(self):
        demo, client = self.running_demo(3)
        demo.send_signal(signal.SIGSTOP)
        run("push", "counts", *client, stdin=f"{BIAS_KEY} -1\n12345 2\n")
        demo.send_signal(signal.SIGCONT)
        done = self.finish(demo)
        self.assert_error(done, 1, "lost or doubled", after_logs=True)
        self.assertRegex(done.stdout, r"Lost +1\nDoubled +2\n")

    def test_an_interrupted_demo_leaves_nothing(self):
        demo, _ = self.running_demo(600)
        demo.send_signal(signal.SIGINT)
        self.assert_error(self.finish(demo), 1, "signal", after_logs=True)
        self.assertEqual(list(self.folder.iterdir()), [])
