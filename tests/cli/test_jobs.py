"""A job learns each row exactly once, whatever befalls it."""

import gzip
import os
import signal
import unittest
from collections import Counter

from cluster import Cluster, wait_until
from support import PATIENT, Case
from test_online import Trainer, numbered_rows

FULL = os.environ.get("CHAINRING_TEST_FULL") == "1"
ROWS = 6000
RATE = 2**-30
# At this rate every score stays near 0, so a row moves its own key by half the rate each time.
COUNTING = ["--updater", "sgd", "--lr", RATE]


class Jobs(Case):
    def setUp(self):
        super().setUp()
        flags = [*PATIENT, "--arcs", 8]
        self.cluster = self.enterContext(Cluster(2, replicas=2, manager_flags=flags))
        self.inbox = self.folder / "in"
        self.inbox.mkdir()

    def train(self, *args):
        flags = [*COUNTING, "--json", "--progress", "json"]
        return Trainer(self.spawn(self.cluster.command("train", *args, *flags)))

    def learned(self):
        return sum(table["rows"] for table in self.cluster.status()["tables"])

    def wait_for_more(self, trainer):
        enough = min(self.learned() + 40, ROWS)
        wait_until(lambda: trainer.process.poll() is not None or self.learned() >= enough, "rows")
        self.assertIn(trainer.process.poll(), [None, 0], trainer.notices)

    def assert_learned(self, rows, times=1):
        weights = self.cluster.pull_all("model")
        counts = Counter(round(2 * abs(weights.get(key, [0])[0]) / RATE) for key in range(rows))
        self.assertEqual(counts, {times: rows})

    def wait_until_done(self, trainer, chunks):
        trainer.wait_for(lambda p: p.get("job") == {"chunks": chunks, "done": chunks}, "the files")

    def test_kills_stops_and_a_failover(self):
        packed = self.write("in/a.gz", gzip.compress(numbered_rows(0, ROWS // 2).encode()))
        plain = self.write("in/b", numbered_rows(ROWS // 2, ROWS // 2))
        job = [packed, plain, "--group", "g", "--epochs", 2, "--chunk-size", "8K"]
        for turn, stop in enumerate([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]):
            trainer = self.train(*job, "--batch", 1 + turn, "--seed", turn)
            self.wait_for_more(trainer)
            if turn == 2:
                self.cluster.servers[0].kill()
            trainer.process.send_signal(stop)
            trainer.process.wait()
        self.cluster.servers[0].start()
        self.train(*job).end()
        self.assert_learned(ROWS, times=2)

    def test_following_goes_on_and_knows_files_by_their_content(self):
        first = self.write("in/a", numbered_rows(0, ROWS))
        follow = [self.inbox, "--follow", "--settle", 0.05]
        trainer = self.train(*follow, "--batch", 1)
        self.wait_for_more(trainer)
        trainer.process.kill()
        trainer.process.wait()
        first = first.rename(self.inbox / "renamed")
        trainer = self.train(*follow)
        self.wait_until_done(trainer, 1)
        away = first.rename(self.folder / "away")
        self.wait_until_done(trainer, 0)
        away.rename(self.inbox / "back")
        self.wait_until_done(trainer, 1)
        self.assert_learned(ROWS)
        changed = self.write("changed", numbered_rows(0, ROWS).replace("\n0 2500:", "\n0\t2500:"))
        changed.rename(self.inbox / "changed")
        self.wait_until_done(trainer, 2)
        trainer.stop()
        self.assert_learned(ROWS, times=2)

    def test_a_process_leaves_a_file_that_it_cannot_see(self):
        self.write("in/a", numbered_rows(0, ROWS))
        follow = ["--follow", "--settle", 0.05, "--group", "g", "--chunk-size", "4K"]
        trainer = self.train(self.inbox, *follow, "--batch", 1)
        self.wait_for_more(trainer)
        trainer.stop()
        (self.folder / "stale").mkdir()
        self.write("stale/b", numbered_rows(ROWS, 10))
        blind = self.train(self.folder / "stale", *follow)
        self.wait_until_done(blind, 1)
        trainer = self.train(self.inbox, *follow)
        self.wait_until_done(trainer, 13)
        self.assertEqual(blind.stop()["examples"], 10)
        trainer.stop()
        self.assert_learned(ROWS + 10)

    @unittest.skipUnless(FULL, "not for this run: it waits for sessions and calls to time out")
    def test_a_pause_and_an_outage_of_the_manager(self):
        self.write("in/a", numbered_rows(0, ROWS))
        trainer = self.train(self.inbox, "--follow", "--settle", 0.05, "--batch", 2)
        self.wait_for_more(trainer)
        trainer.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: not self.cluster.status()["workers"], "its sessions to end")
        trainer.process.send_signal(signal.SIGCONT)
        self.wait_until_done(trainer, 1)

        self.cluster.manager.kill()
        self.write("new", numbered_rows(ROWS, 10)).rename(self.inbox / "b")
        trainer.wait_for(lambda _: "waiting on for" in "".join(trainer.notices), "a notice")
        self.cluster.manager.start()
        self.wait_until_done(trainer, 2)
        trainer.stop()
        self.assert_learned(ROWS + 10)
