"""`snapshot` and `restore`, on real processes."""

import json
import random
import resource
import shutil
import signal
import struct
import subprocess
import threading

from cluster import Cluster, run, wait_until
from support import PATIENT, Case, labelled_rows

TABLES = {
    "adam": ["--dim", 5, "--updater", "adam", "--init", "normal:0:1", "--seed", 3],
    "ftrl": ["--dim", 1, "--updater", "ftrl", "--delay", 3],
    "dense": ["--dim", 3, "--dense", 700, "--updater", "sgd", "--momentum", 0.9],
    "stepwise": ["--dim", 2, "--updater", "adagrad", "--delay", "sequential"],
    "narrow": ["--dim", 4, "--updater", "adagrad", "--filters", "keys,lz4,push=fp16"],
    "empty": ["--dim", 1],
}


def gradients(dim, seed, count=300):
    rng = random.Random(seed)
    return "".join(
        f"{key} {' '.join(f'{rng.gauss(0, 1):.4f}' for _ in range(dim))}\n"
        for key in rng.sample(range(700), count)
    )


def names(cluster):
    return sorted(table["name"] for table in cluster.json("table", "list")["tables"])


class SnapshotCase(Case):
    def cluster(self, servers, arcs, **options):
        flags = [*PATIENT, "--arcs", arcs]
        return self.enterContext(Cluster(servers, manager_flags=flags, **options))

    def filled(self, servers=1, arcs=4):
        cluster = self.cluster(servers, arcs)
        cluster.run("table", "create", "t", "--dim", 2)
        cluster.run("push", "t", stdin=gradients(2, seed=1))
        return cluster


class RoundTrips(SnapshotCase):
    def test_training_goes_on_with_the_same_bits_in_a_cluster_of_another_shape(self):
        def train(cluster, seed):
            for name, flags in TABLES.items():
                # What a lossy filter does to a push depends on how the arcs cut it.
                if name != "empty" and (name != "narrow" or seed < 3):
                    cluster.run("push", name, stdin=gradients(flags[1], seed))

        def state(cluster):
            listed = cluster.json("table", "list")["tables"]
            return {
                table["name"]: (table, cluster.run("pull", table["name"], "--all").stdout)
                for table in listed
            }

        source = self.cluster(3, arcs=8)
        for name, flags in TABLES.items():
            source.run("table", "create", name, *flags)
        train(source, seed=1)
        train(source, seed=2)
        saved = source.json("snapshot", self.folder / "a" / "день 1")
        self.assertEqual(saved["tables"], list(TABLES))
        train(source, seed=3)
        expected = state(source)
        for servers, arcs in [(1, 1), (2, 32)]:
            target = self.cluster(servers, arcs)
            target.run("restore", saved["folder"])
            train(target, seed=3)
            self.assertEqual(state(target), expected)
            target.run("verify")

    def test_a_model_and_its_job_come_back_in_a_folder(self):
        rows = self.write("rows.libsvm", labelled_rows(2000, seed=1))
        first, second = ["--dir", self.folder / "first"], ["--dir", self.folder / "second"]
        train = ["train", rows, "--group", "job", "--json"]
        self.assertGreater(json.loads(run(*train, *first).stdout)["examples"], 0)
        run("snapshot", self.folder / "saved", *first)
        run("restore", self.folder / "saved", *second)
        self.assertEqual(run("predict", rows, *second).stdout, run("predict", rows, *first).stdout)
        self.assertEqual(json.loads(run(*train, *second).stdout)["examples"], 0)

    def test_yesterdays_table_comes_back_beside_todays(self):
        cluster, saved = self.filled(), self.folder / "saved"
        cluster.run("table", "create", "other")
        yesterday = cluster.pull_all("t")
        cluster.run("snapshot", saved)
        cluster.run("push", "t", stdin=gradients(2, seed=2))
        today = cluster.pull_all("t")
        cluster.run("table", "drop", "other")
        for flags, words in [
            ([], ["'t'", "exists", "--as"]),
            (["--as", "old"], ["--table"]),
            (["--table", "u"], ['"u"', "t, other"]),
        ]:
            self.assert_error(cluster.run("restore", saved, *flags, check=False), 2, *words)
        self.assertEqual(names(cluster), ["t"])
        cluster.run("restore", saved, "--table", "t", "--as", "old")
        self.assertEqual(names(cluster), ["old", "t"])
        self.assertEqual((cluster.pull_all("old"), cluster.pull_all("t")), (yesterday, today))

    def test_a_restore_or_a_rename_replaces_a_table_only_when_told_to(self):
        cluster, saved = self.filled(), self.folder / "saved"
        yesterday = cluster.pull_all("t")
        cluster.run("snapshot", saved)
        cluster.run("table", "create", "next", "--dim", 2)
        cluster.run("push", "next", stdin="1 2 3\n")
        rename = ["table", "rename", "next", "t"]
        self.assert_error(cluster.run(*rename, check=False), 2, "exists", "--replace")
        self.assertEqual(cluster.json(*rename, "--replace"), {"renamed": "next", "table": "t"})
        self.assertEqual(cluster.run("pull", "t", 1, "--max-age", 2).stdout, "1 2 3\n")
        cluster.run("restore", saved, "--replace")
        self.assertEqual((names(cluster), cluster.pull_all("t")), (["t"], yesterday))

    def test_under_load_each_arc_is_one_cut_with_all_that_was_acknowledged(self):
        # With one arc a push is one slice, so in a cut all keys have the same count.
        cluster = self.cluster(3, arcs=1)
        cluster.run("table", "create", "t", "--dim", 64)
        # Rows that lie between the counted ones, and fill many pages.
        cluster.run("push", "t", stdin="".join(f"{key}{' 0' * 64}\n" for key in range(20000)))
        counted = range(0, 20000, 200)
        one_round = self.write("round", "".join(f"{key}{' 1' * 64}\n" for key in counted))
        enough, acknowledged = threading.Event(), []

        def push():
            while not enough.is_set():
                acknowledged.append(cluster.run("push", "t", one_round))

        pushers = [threading.Thread(target=push) for _ in range(2)]
        for pusher in pushers:
            pusher.start()
        try:
            wait_until(lambda: len(acknowledged) > 2, "some pushes")
            before = len(acknowledged)
            cluster.run("snapshot", self.folder / "saved")
        finally:
            enough.set()
            for pusher in pushers:
                pusher.join()
        cluster.run("restore", self.folder / "saved", "--as", "copy")
        lines = cluster.run("pull", "copy", *counted).stdout.splitlines()
        (count,) = {value for line in lines for value in line.split()[1:]}
        self.assertTrue(before <= int(count) <= len(acknowledged), (before, count))


class Refusals(SnapshotCase):
    def test_damage_of_any_kind_changes_nothing(self):
        good = self.folder / "good"
        self.filled().run("snapshot", good)

        def edit(name, change):
            return lambda at: (at / name).write_bytes(change((at / name).read_bytes()))

        def flip(name, place):
            return edit(name, lambda old: old[:place] + bytes([old[place] ^ 1]) + old[place + 1 :])

        arc, other = "arc-00003.rows", "arc-00000.rows"
        faults = [
            *((flip(arc, place), ["damaged", arc]) for place in (0, 4, 8, 15, 16, -2)),
            *((flip("manifest", place), ["damaged", "manifest"]) for place in (0, 24, 39, 50, -20)),
            (edit(arc, lambda old: old[:-8]), ["damaged", arc, "bytes"]),
            (edit(arc, lambda old: old + old), ["damaged", arc, "bytes"]),
            (edit("manifest", lambda old: old[:-8]), ["damaged", "manifest"]),
            (edit("manifest", lambda old: b""), ["damaged", "manifest"]),
            (
                edit("manifest", lambda old: old[:16] + struct.pack("<Q", 7) + old[24:]),
                ["version 7", "version 2"],
            ),
            (lambda at: shutil.copy(at / other, at / arc), ["damaged", arc]),
            (lambda at: (at / arc).unlink(), [arc, "missing"]),
            (lambda at: (at / "manifest").unlink(), ["no manifest"]),
            (lambda at: (at / "manifest").rename(at / "manifest.unfinished"), ["unfinished"]),
            (shutil.rmtree, ["no snapshot"]),
        ]
        for number, (damage, words) in enumerate(faults):
            with self.subTest(number):
                bad = shutil.copytree(good, self.folder / str(number))
                damage(bad)
                done = run("restore", bad, "--dir", self.folder / "store", check=False)
                self.assert_error(done, 2, *words)
                self.assertFalse((self.folder / "store").exists())

    def test_nothing_that_is_there_is_touched(self):
        cluster = self.filled()
        cluster.run("snapshot", self.folder / "taken")
        file = self.write("notes.txt", "mine")

        def contents():
            return {at: at.is_file() and at.read_bytes() for at in self.folder.rglob("*")}

        before = contents()
        for path, words in [
            (self.folder / "taken", "already holds a snapshot"),
            (self.folder, "not empty"),
            (file, "not a folder"),
        ]:
            self.assert_error(cluster.run("snapshot", path, check=False), 2, words)
        self.assertEqual(contents(), before)

    def test_a_write_that_fails_leaves_nothing(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

        cluster = self.filled()
        for command in (["snapshot"], ["export", "t"]):
            path = self.folder / "out.safetensors"
            process = self.spawn(cluster.command(*command, path), preexec_fn=limit)
            self.assert_error(self.finish(process), 1, "cannot write", "File too large")
            self.assertEqual(list(self.folder.iterdir()), [])


class Interruptions(SnapshotCase):
    """A frozen server holds each command at the point where the test wants it."""

    def held_snapshot(self, cluster, saved):
        cluster.servers[0].send(signal.SIGSTOP)
        process = self.spawn(cluster.command("snapshot", saved))
        wait_until((saved / "arc-00000.rows").exists, "the snapshot to begin")
        return process

    def test_a_snapshot_outlasts_a_server_and_changes_to_the_tables(self):
        cluster, saved = self.filled(servers=3, arcs=8), self.folder / "saved"
        cluster.run("table", "create", "dropped")
        cluster.run("push", "dropped", stdin=gradients(1, seed=1))
        rows = cluster.pull_all("t")
        snapshot = self.held_snapshot(cluster, saved)
        cluster.run("table", "drop", "dropped")
        cluster.run("table", "create", "late")
        cluster.servers[0].kill()
        done = self.finish(snapshot)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("'dropped' was dropped", done.stderr)
        cluster.run("restore", saved, "--as", "copy")
        self.assertEqual(cluster.pull_all("copy"), rows)

    def test_a_stopped_snapshot_is_gone_and_a_killed_one_is_plainly_unfinished(self):
        cluster, saved = self.filled(), self.folder / "saved"
        snapshot = self.held_snapshot(cluster, saved)
        self.assert_error(cluster.run("snapshot", saved, check=False), 2, "unfinished")
        snapshot.send_signal(signal.SIGINT)
        self.assert_error(self.finish(snapshot), 1, "signal", "no snapshot was made")
        self.assertFalse(saved.exists())
        snapshot = self.held_snapshot(cluster, saved)
        snapshot.kill()
        snapshot.wait()
        self.assert_error(cluster.run("restore", saved, check=False), 2, "unfinished")

    def test_a_rollback_fails_a_snapshot(self):
        cluster, saved = self.filled(), self.folder / "saved"
        snapshot = self.held_snapshot(cluster, saved)
        cluster.servers[0].kill()
        cluster.add_server()
        wait_until(lambda: cluster.run("revive", "--empty", check=False).returncode == 0, "revival")
        self.assert_error(self.finish(snapshot), 1, "rolled back", "no snapshot was made")
        self.assertFalse(saved.exists())

    def test_an_interrupted_restore_leaves_no_table_and_can_be_run_again_at_once(self):
        cluster, saved = self.filled(), self.folder / "saved"
        rows = cluster.pull_all("t")
        cluster.run("snapshot", saved)
        cluster.run("table", "drop", "t")
        cluster.servers[0].send(signal.SIGSTOP)
        for count, number in enumerate([signal.SIGINT, signal.SIGKILL], start=1):
            restore = self.spawn(cluster.command("restore", saved), stdout=subprocess.DEVNULL)
            wait_until(
                lambda count=count: cluster.manager.log.read_text().count("restored") >= count,
                "the table to be staged",
            )
            restore.send_signal(number)
            done = self.finish(restore)
            if number == signal.SIGINT:
                self.assert_error(done, 1, "signal", "nothing was restored")
        cluster.servers[0].send(signal.SIGCONT)
        self.assertEqual(names(cluster), [])
        self.assert_error(cluster.run("pull", "t", "--all", check=False), 1, "no table")
        cluster.run("restore", saved)
        self.assertEqual(cluster.pull_all("t"), rows)
