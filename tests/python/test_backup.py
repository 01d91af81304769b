"""Snapshots, exports, imports and administration."""

import gzip
import os
import signal
import tempfile
import unittest
from pathlib import Path

from numpy.testing import assert_array_equal

import chainring
from support import ClusterCase, start_cluster, until

KEYS = [1, 7, 2**64 - 1]


class BackupTest(ClusterCase):
    def setUp(self) -> None:
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.copy = self.name + "-copy"
        self.source = self.table(dim=2, updater=chainring.AdaGrad(lr=0.5))
        self.source.push(KEYS, [[1, 2], [3, 4], [5, 6]]).wait()

    def assert_copied(self) -> None:
        assert_array_equal(self.client.open_table(self.copy).pull(KEYS), self.source.pull(KEYS))

    def test_a_snapshot_is_restored_into_another_cluster(self) -> None:
        folder = self.folder / os.fsdecode(b"not utf-8 \xff")
        saved = self.client.snapshot(folder)
        self.assertIn(self.name, saved.tables)
        with start_cluster(2) as cluster, chainring.connect(cluster.address) as other:
            self.assertEqual(other.restore(folder), saved)
            restored = other.open_table(self.name)
            for table in (self.source, restored):
                table.push(KEYS, [[1, 1]] * 3)
            assert_array_equal(restored.pull(KEYS), self.source.pull(KEYS))

    def test_a_restore_replaces_no_table(self) -> None:
        self.client.snapshot(self.folder)
        for tables, words in [([self.name], "already exists"), ([], "empty"), ("no", "no table")]:
            with self.assertRaisesRegex(chainring.InvalidArgument, words):
                self.client.restore(self.folder, tables=tables)
        restored = self.client.restore(self.folder, self.name, new_name=self.copy)
        self.assertEqual(restored.tables, [self.copy])
        self.assert_copied()

    def test_increments_follow_a_full_export_in_order(self) -> None:
        full, first, second = (self.folder / name for name in ("a.safetensors", "b.csv", "c.txt"))
        token = self.source.export(full)
        self.source.erase([7])
        token = self.source.export(first, since=token)
        self.source.push([1], [[1, 1]])
        self.source.export(second, since=token)
        self.assertEqual(self.client.import_table(self.copy, full), (True, 3, 0, 0))
        with self.assertRaisesRegex(chainring.InvalidArgument, "import the increment since"):
            self.client.import_table(self.copy, second)
        self.assertEqual(self.client.import_table(self.copy, first).deleted, 1)
        self.client.import_table(self.copy, second)
        self.assert_copied()

        self.client.open_table(self.copy).set([9], [[1, 1]]).wait()
        self.assertEqual(self.client.import_table(self.copy, full, merge=True).removed, 0)
        self.assertEqual(self.client.import_table(self.copy, full).removed, 1)
        self.source.stop_tracking()
        with self.assertRaisesRegex(chainring.InvalidArgument, "too old"):
            self.source.export(second, since=token)
        self.assertIsNone(self.source.export(full, token=False))

    def test_text_from_a_spreadsheet_is_imported(self) -> None:
        path = self.folder / "rows.csv.gz"
        path.write_bytes(gzip.compress(b"id;x;y\r\n1;0,5;2\r\n2;1,25;3\r\n"))
        self.client.import_table(self.copy, path)
        assert_array_equal(self.client.open_table(self.copy).pull([1, 2]), [[0.5, 2], [1.25, 3]])
        path.write_bytes("3 4 5\n".encode("utf-16-be"))
        self.assertEqual(self.client.import_table(self.copy, path, encoding="UTF-16BE").rows, 1)
        for bad in (self.folder / "none", "-", "", "a\0b"):
            with self.assertRaises(chainring.InvalidArgument):
                self.client.import_table(self.copy, bad)

    def test_ctrl_c_ends_each_call_and_leaves_nothing(self) -> None:
        self.source.export(self.folder / "full.txt")
        self.client.snapshot(self.folder / "saved")
        cluster = self.enterContext(start_cluster())
        child = self.script(
            f"""
            import os, signal, threading
            os.chdir({str(self.folder)!r})
            client = chainring.connect(timeout=600)
            table = client.table("frozen")
            os.kill({cluster.servers[0].pid}, signal.SIGSTOP)
            for call in (
                lambda: client.snapshot("new"),
                lambda: table.export("new.txt"),
                lambda: client.restore("saved", {self.name!r}),
                lambda: client.import_table("imported", "full.txt"),
                client.verify,
            ):
                try:
                    # The timer's thread runs only if the call has released the GIL.
                    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                    call()
                except KeyboardInterrupt:
                    print("interrupted")
            os.kill({cluster.servers[0].pid}, signal.SIGCONT)
            client.import_table("later", "full.txt")
            print(*sorted(table.name for table in client.tables()), *sorted(os.listdir()))
            """,
            CHAINRING_MANAGER=cluster.address,
        )
        self.addCleanup(os.kill, cluster.servers[0].pid, signal.SIGCONT)
        self.assertEqual(self.output(child), "interrupted\n" * 5 + "frozen later full.txt saved\n")

    def test_a_failed_import_excludes_others_until_its_writes_have_ended(self) -> None:
        path = self.folder / "full.txt"
        self.source.export(path)
        self.client.import_table(self.copy, path)
        hasty = self.connect(timeout=1)
        server = self.cluster.servers[0].pid
        os.kill(server, signal.SIGSTOP)
        try:
            with self.assertRaisesRegex(chainring.Timeout, "import it again"):
                hasty.import_table(self.copy, path, merge=True)
            with self.assertRaisesRegex(chainring.Error, "under way"):
                self.client.import_table(self.copy, path)
        finally:
            os.kill(server, signal.SIGCONT)
        until(lambda: not self.client.status()["workers"])
        self.client.import_table(self.copy, path)
        self.assert_copied()


class AdministrationTest(unittest.TestCase):
    def test_a_server_is_drained(self) -> None:
        with start_cluster(4) as cluster, chainring.connect(cluster.address) as client:
            client.table("t").push([1], [1]).wait()
            status = client.status()
            self.assertEqual(status.keys(), cluster.status().keys())
            self.assertEqual([table["name"] for table in status["tables"]], ["t"])
            drained = status["servers"][0]["id"]
            client.drain(drained)
            held = {server["id"]: server["arcs_held"] for server in client.status()["servers"]}
            self.assertEqual(held.get(drained, 0), 0)
            self.assertEqual(
                client.verify(), {"identical": True, "arcs": 8, "copies": 24, "differences": []}
            )
            self.assertEqual((client.revive(empty=True), client.acknowledge()), ([], []))
            for call in (lambda: client.drain(-1), lambda: client.revive([])):
                self.assertRaises(chainring.InvalidArgument, call)
