"""train on streams, in followed folders and in groups."""

import gzip
import itertools
import json
import signal
import threading

from cluster import Cluster, read_line, wait_until
from support import PATIENT, Case, labelled_rows


def numbered_rows(first, count):
    """Rows that each have a key of their own, so that a table shows which were learned."""
    return "".join(f"{key % 2} {key}:1\n" for key in range(first, first + count))


class Trainer:
    """A running `train`, and the progress that it has shown."""

    def __init__(self, process):
        self.process = process
        self.progress = {"examples": 0}
        self.notices = []
        self.reader = threading.Thread(target=self.listen, daemon=True)
        self.reader.start()

    def listen(self):
        for line in self.process.stderr:
            event = json.loads(line) if line.startswith(b"{") else {"text": line.decode()}
            if "text" in event:
                self.notices.append(event["text"])
            else:
                self.progress = event

    def feed(self, text):
        self.process.stdin.write(text.encode())

    def wait_for(self, condition, what):
        def met():
            assert self.process.poll() is None, self.notices
            return condition(self.progress)

        wait_until(met, what)

    def wait_for_rows(self, count):
        self.wait_for(lambda progress: progress["examples"] >= count, f"{count} rows")

    def end(self):
        line = read_line(self.process.stdout)
        status = self.process.wait()
        self.reader.join()
        assert status == 0, self.notices
        return json.loads(line)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.end()


class Online(Case):
    @classmethod
    def setUpClass(cls):
        cls.cluster = cls.enterClassContext(
            Cluster(1, manager_flags=PATIENT, client_flags=["--transport", "tcp"])
        )

    def setUp(self):
        super().setUp()
        self.name = self._testMethodName
        self.table = ["--table", self.name]
        self.group = ["--group", self.name]

    def train(self, *args):
        table = [] if "--table" in args else self.table
        command = self.cluster.command("train", *args, *table, "--json", "--progress", "json")
        return Trainer(self.spawn(command))

    def weight(self, key):
        done = self.cluster.run("pull", self.name, key, check=False)
        return float(done.stdout.split()[1]) if done.returncode == 0 else 0

    def assert_learned(self, count):
        self.assertEqual(set(self.cluster.pull_all(self.name)), {*range(count), 2**64 - 1})

    def drop(self, name, content):
        """Puts a file into the followed folder, as a careful writer does."""
        self.write("new.tmp", content).rename(self.folder / "in" / name)

    def test_rows_are_learned_and_predicted_one_at_a_time(self):
        trainer = self.train("-")
        for key in (1, 3):
            trainer.feed(f"1 {key}:1\n")
            wait_until(lambda key=key: self.weight(key) > 0, "the row to be learned")
        predict = self.spawn(self.cluster.command("predict", "-", *self.table))
        for _ in range(2):
            predict.stdin.write(b"1:1\n")
            self.assertGreater(float(read_line(predict.stdout)), 0.5)
        report = trainer.stop()
        self.assertEqual((report["examples"], report["stopped"]), (2, True))
        self.assertEqual(trainer.progress["examples"], 2)

    def test_a_signal_ends_the_wait_for_the_first_input(self):
        for trainer in self.train("-"), self.train(self.folder, "--follow"):
            trainer.wait_for(lambda progress: "phase" in progress, "a line of progress")
            self.assertEqual(trainer.stop()["examples"], 0)

    def test_progress_follows_drift(self):
        trainer = self.train("-", "--window", 500, "--skip-bad-rows")
        trainer.feed("1 1:1\n0 2:1\n" * 2000)
        trainer.wait_for_rows(4000)
        before = trainer.progress
        self.assertEqual((before["window"], before["auc"]), (500, 1))
        self.assertGreater(before["examples_per_second"], 0)
        trainer.feed("0 1:1\n1 2:1\n" * 250 + "bad\n")
        trainer.wait_for_rows(4500)
        self.assertGreater(trainer.progress["log_loss"], 2 * before["log_loss"])
        report = trainer.stop()
        self.assertEqual(trainer.progress["skipped_rows"], 1)
        self.assertLess(report["recent"]["auc"], 0.5)
        self.assertGreater(report["progressive"]["auc"], 0.7)

    def test_the_rate_and_the_delay_change_during_training(self):
        trainer = self.train("-", "--updater", "sgd", "--lr", 0.25, "--delay", 0)
        keys = itertools.count(100)

        def step():
            """How far a new key moves: the rate times the row's error, which is below 1."""
            key = next(keys)
            trainer.feed(f"{key % 2} {key}:1\n")
            wait_until(lambda: self.weight(key), "the row to be learned")
            return abs(self.weight(key))

        self.assertEqual(step(), 0.125)
        self.cluster.run("table", "set", self.name, "--lr", 8, "--delay", "inf")
        wait_until(lambda: step() > 4, "a step at the new rate")
        self.cluster.run("table", "set", self.name, "--delay", 1)
        trainer.feed(labelled_rows(2000, seed=1))
        trainer.process.stdin.close()
        self.assertEqual(trainer.end()["examples"], 2000 + next(keys) - 100)

    def test_jobs_on_different_tables_with_predict_beside_them(self):
        jobs = {
            "sparse": (self.train("-", "--table", "sparse"), "", "1 1:1\n0 2:1\n", "1:1\n2:1\n"),
            "columns": (
                self.train("-", "--table", "columns", "--label", "sold", "--model", "fm"),
                "sold,shop\n",
                "1,a\n0,b\n",
                "shop\na\nb\n",
            ),
        }
        for turn in (1, 2):
            for trainer, header, rows, _ in jobs.values():
                trainer.feed(header + rows * 1000)
            for name, (trainer, _, _, query) in jobs.items():
                trainer.wait_for_rows(2000 * turn)
                done = self.cluster.run("predict", "-", "--table", name, stdin=query)
                high, low = map(float, done.stdout.split())
                self.assertTrue(high > 0.6 and low < 0.4, done.stdout)
        self.assertEqual([job[0].stop()["model"] for job in jobs.values()], ["lr", "fm"])
        more = self.write("more.csv", "shop,sold\na,1\nb,0\n")
        self.assertEqual(self.cluster.json("train", more, "--table", "columns")["model"], "fm")

    def test_retention_flags_reach_the_table(self):
        rows = self.write("rows", "1 1:1 2:1\n0 1:1 3:1\n1 1:1\n")
        flags = "--admit-after 2 --batch 1 --epochs 1 --workers 1"
        self.cluster.run("train", rows, *self.table, *flags.split())
        self.assertEqual(set(self.cluster.pull_all(self.name)), {1, 2**64 - 1})

    def test_following_a_folder(self):
        (self.folder / "in").mkdir()
        trainer = self.train(self.folder / "in", "--follow", "--settle", 0.1)
        self.drop("a-binary", bytes(range(256)))
        self.drop("b", numbered_rows(0, 100))
        self.drop("c.tmp", numbered_rows(1000, 10))
        self.drop("d.gz", gzip.compress(numbered_rows(100, 100).encode()))
        self.drop("e-other-format", "label,a\n1,x\n")
        trainer.wait_for(lambda p: p.get("job") == {"chunks": 4, "done": 4}, "the first files")
        for name in ("a-binary", "b", "d.gz"):
            (self.folder / "in" / name).unlink()
        self.drop("f", numbered_rows(200, 50) + "bad\n")
        trainer.wait_for(
            lambda p: p["job"] == {"chunks": 2, "done": 2}, "old files to leave the count"
        )
        report = trainer.stop()
        counts = [report[count] for count in ("examples", "skipped_files", "skipped_rows")]
        self.assertEqual(counts, [250, 2, 1])
        self.assert_learned(250)

    def test_a_group_shares_files_whose_paths_differ(self):
        for machine in ("here", "there"):
            (self.folder / machine).mkdir()
            self.write(f"{machine}/plain", numbered_rows(0, 3000))
            self.write(f"{machine}/z.gz", gzip.compress(numbered_rows(3000, 500).encode(), mtime=0))
        flags = [*self.group, "--chunk-size", "2K", "--epochs", 2]
        trainers = [self.train(self.folder / machine, *flags) for machine in ("here", "there")]
        reports = [trainer.end() for trainer in trainers]
        self.assertEqual(sum(report["examples"] for report in reports), 7000)
        for report in reports:
            self.assertEqual(report["job"], {"chunks": 28, "done": 28})
        self.assert_learned(3500)
        again = self.cluster.run("train", self.folder / "here", *flags, *self.table)
        self.assertIn("finished already", again.stderr)
        self.assertIn("on 0 examples", again.stdout)

    def slow_job(self):
        """Returns a job's flags, and a process that is part of the way through it."""
        flags = [self.write("rows", numbered_rows(0, 40_000)), *self.group, "--epochs", 1]
        flags += ["--chunk-size", "16K", "--delay", "inf"]
        trainer = self.train(*flags, "--batch", 1, "--workers", 1)
        wait_until(lambda: self.learned_keys() > 2000, "a chunk to be done")
        return flags, trainer

    def learned_keys(self):
        tables = self.cluster.status()["tables"]
        return sum(table["rows"] for table in tables if table["name"] == self.name)

    def test_a_stopped_job_resumes(self):
        flags, first = self.slow_job()
        before = first.stop()
        self.assertTrue(0 < before["job"]["done"] < before["job"]["chunks"], before)
        other = [self.write("other", numbered_rows(0, 2)), *self.group, *self.table]
        done = self.cluster.run("train", *other, "--epochs", 1, "--workers", 1, check=False)
        self.assert_error(done, 2, "unfinished input", after_logs=True)
        second = self.train(other[0], *flags)
        after = second.end()
        self.assertIn("goes on from", "".join(second.notices))
        self.assertEqual(before["examples"] + after["examples"], 40_000)
        self.assert_learned(40_000)

    def test_a_late_joiner_takes_over_the_chunk_of_a_dead_worker(self):
        flags, first = self.slow_job()
        first.process.send_signal(signal.SIGSTOP)
        second = self.train(*flags)
        wait_until(lambda: second.progress.get("job", {}).get("done", 0) >= 23, "the other chunks")
        first.process.kill()
        report = second.end()
        self.assertEqual(report["job"], {"chunks": 24, "done": 24})
        self.assert_learned(40_000)

    def test_a_silent_pipe_holds_nobody_up(self):
        flags = ["-", *self.group, "--delay", 0, "--batch", 10]
        silent, busy = self.train(*flags), self.train(*flags)
        silent.feed(numbered_rows(0, 2))
        silent.wait_for_rows(2)
        busy.feed(numbered_rows(2, 2000))
        busy.wait_for_rows(2000)
        silent.feed(numbered_rows(2002, 500))
        for trainer, rows in ((silent, 502), (busy, 2000)):
            trainer.process.stdin.close()
            self.assertEqual(trainer.end()["examples"], rows)
        self.assert_learned(2502)

    def test_streams_of_a_group_agree_on_the_columns(self):
        late, early = (self.train("-", *self.group) for _ in range(2))
        late.wait_for(lambda progress: "phase" in progress, "it to find no table")
        early.feed("y,price\n1,1.5\n0,2.5\n")
        early.wait_for_rows(2)
        # On its own, it would take whole numbers for categories too.
        late.feed("price,y\n1,1\n3,0\n")
        late.wait_for_rows(2)
        late.stop()
        early.stop()
        self.assertEqual(len(self.cluster.pull_all(self.name)), 2)

    def test_a_group_follows_a_folder_and_resumes(self):
        (self.folder / "in").mkdir()
        flags = [self.folder / "in", "--follow", "--settle", 0.1, *self.group, "--chunk-size", "1K"]
        trainers = [self.train(*flags), self.train(*flags)]
        for number in range(6):
            self.drop(f"part-{number}", numbered_rows(300 * number, 300))
        for trainer in trainers:
            trainer.wait_for(lambda p: p.get("job") == {"chunks": 18, "done": 18}, "all files")
        self.assertEqual(sum(trainer.stop()["examples"] for trainer in trainers), 1800)
        self.drop("part-6", numbered_rows(1800, 10))
        again = self.train(*flags)
        again.wait_for(lambda p: p.get("job") == {"chunks": 19, "done": 19}, "the new file")
        self.assertEqual(again.stop()["examples"], 10)
        self.assert_learned(1810)
