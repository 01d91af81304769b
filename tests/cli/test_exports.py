"""`export` and `import`, on real processes."""

import gzip
import itertools
import json
import math
import os
import random
import signal
import struct
import subprocess
import unittest
from typing import ClassVar

from cluster import Cluster, wait_until
from support import PATIENT, Case, labelled_rows

KEY_MAX = 2**64 - 1
PYTHON = os.environ.get("CHAINRING_TEST_PYTHON")
NUMBERS = itertools.count()


def lines(rows):
    return "".join(f"{key} {' '.join(map(repr, values))}\n" for key, values in rows.items())


def tensors(**arrays):
    """A safetensors file. Each array is a dtype, a shape and bytes."""
    header, data = {}, b""
    for name, (dtype, shape, raw) in arrays.items():
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


class ExportCase(Case):
    @classmethod
    def setUpClass(cls):
        cls.cluster = cls.enterClassContext(Cluster(1, manager_flags=[*PATIENT, "--arcs", 4]))

    def name(self):
        return f"table-{next(NUMBERS)}"

    def table(self, *flags, rows=""):
        name = self.name()
        self.cluster.run("table", "create", name, *flags)
        self.cluster.run("push", name, stdin=rows)
        return name

    def rows(self, name):
        return self.cluster.run("pull", name, "--all").stdout

    def export(self, name, ending, *flags):
        return self.cluster.json("export", name, self.folder / f"{next(NUMBERS)}.{ending}", *flags)

    def imported(self, *files):
        name = self.name()
        for file in files:
            self.cluster.run("import", name, file)
        return name

    def assert_refused(self, *args, words):
        self.assert_error(self.cluster.run(*args, check=False), 2, *words)


class RoundTrips(ExportCase):
    def test_any_row_comes_back_exactly_with_its_tables_settings(self):
        def settings(name):
            listed = self.cluster.json("table", "list")["tables"]
            table = next(table for table in listed if table["name"] == name)
            own = ("name", "attributes", "tracks_changes")
            return {key: table[key] for key in table if key not in own}

        rng = random.Random(1)
        floats = (struct.unpack("f", rng.randbytes(4))[0] for _ in itertools.count())
        finite = filter(math.isfinite, floats)
        keys = [0, KEY_MAX, *(rng.getrandbits(64) for _ in range(999))]
        rows = {key: list(itertools.islice(finite, 3)) for key in keys}
        rows[0] = [-0.0, 2**-149, (2 - 2**-23) * 2**127]
        sparse = self.table("--dim", 3, "--updater", "assign", rows=lines(rows))
        dense = self.table(
            *("--dense", 9, "--updater", "adam", "--lr", 0.3, "--delay", "sequential"),
            *("--init", "uniform:-1:2", "--seed", KEY_MAX, "--filters", "keys,pull=int8"),
            rows="4 1\n",
        )
        for name, count in [(sparse, len(rows)), (dense, 9), (self.table("--dim", 7), 0)]:
            for ending in ("safetensors", "txt", "CSV", "tsv"):
                with self.subTest(name=name, ending=ending):
                    done = self.export(name, ending)
                    self.assertEqual((done["rows"], done["deleted"]), (count, 0))
                    copy = self.imported(done["file"])
                    self.assertEqual(self.rows(copy), self.rows(name))
                    self.assertEqual(settings(copy), settings(name))

    def test_through_pipes(self):
        name = self.table(rows="2 0.5\n1 7\n")
        text = self.cluster.run("export", name, "-", "--no-token").stdout
        binary = self.folder / self.export(name, "safetensors")["file"]
        for content in (text.encode(), binary.read_bytes()):
            copy = self.name()
            subprocess.run(
                self.cluster.command("import", copy, "-"),
                input=content,
                capture_output=True,
                check=True,
            )
            self.assertEqual(self.rows(copy), "1 7\n2 0.5\n")

    def test_an_imported_model_predicts_the_same(self):
        rows, model = self.write("rows.libsvm", labelled_rows(500, seed=1)), self.name()
        self.cluster.run("train", rows, "--table", model)
        expected = self.cluster.run("predict", rows, "--table", model).stdout
        for ending, copy in [("safetensors", self.name()), ("txt", self.table())]:
            self.cluster.run("import", copy, self.export(model, ending)["file"])
            self.assertEqual(self.cluster.run("predict", rows, "--table", copy).stdout, expected)

    def test_rows_are_set_outright_and_in_the_order_of_the_lines(self):
        name = self.table("--updater", "sgd", "--lr", 1, rows="1 1\n2 1\n3 1\n")
        text = "1 5\n1 6\n7 1\n7 deleted\n2 deleted\n8 deleted\n8 2\n"
        self.cluster.run("import", name, "-", stdin=text)
        self.assertEqual(self.rows(name), "1 6\n3 -1\n8 2\n")

    @unittest.skipUnless(PYTHON, "CHAINRING_TEST_PYTHON names no Python with safetensors")
    def test_pythons_package_reads_exports_and_writes_imports(self):
        name = self.table("--dim", 2, rows=f"{KEY_MAX} 0.5 -2\n3 1 4\n")
        full = self.export(name, "safetensors")
        self.cluster.run("import", name, "-", stdin="3 deleted\n5 8 9\n")
        increment = self.export(name, "safetensors", "--since", full["token"])
        empty = self.export(name, "safetensors", "--since", increment["token"])
        script = """
import json, sys
import numpy
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

folder, *paths = sys.argv[1:]
for path in paths:
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    arrays = {name: [str(array.dtype), array.tolist()] for name, array in load_file(path).items()}
    print(json.dumps([metadata["token"], json.loads(metadata["table"])["dim"], arrays]))
for dtype in ("float16", "float32", "float64"):
    weights = numpy.array([[0.5, -2], [1, 4]], dtype)
    save_file({"keys": numpy.array([-1, 3]), "weights": weights}, f"{folder}/{dtype}.safetensors")
"""
        exports = [full, increment, empty]
        command = [PYTHON, "-c", script, self.folder, *(export["file"] for export in exports)]
        read = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
        expected = [
            {"keys": ["uint64", [3, KEY_MAX]], "weights": ["float32", [[1, 4], [0.5, -2]]]},
            {"keys": ["uint64", [5]], "weights": ["float32", [[8, 9]]], "deleted": ["uint64", [3]]},
            {"keys": ["uint64", []], "weights": ["float32", []], "deleted": ["uint64", []]},
        ]
        for line, export, arrays in zip(read, exports, expected, strict=True):
            self.assertEqual(json.loads(line), [export["token"], 2, arrays])
        for dtype in ("float16", "float32", "float64"):
            copy = self.imported(self.folder / f"{dtype}.safetensors")
            self.assertEqual(self.rows(copy), f"3 1 4\n{KEY_MAX} 0.5 -2\n")


class Increments(ExportCase):
    def test_a_full_export_and_its_increments_equal_a_later_one_across_failovers(self):
        self.cluster = self.enterContext(Cluster(3, manager_flags=[*PATIENT, "--arcs", 8]))
        rng = random.Random(2)
        name = self.table("--dim", 2, rows=lines({key: [1, 2] for key in range(2000)}))
        exports = [self.export(name, "safetensors")]
        for ending, server in zip(("txt", "safetensors", "csv"), self.cluster.servers, strict=True):
            keys = rng.sample(range(2200), 300)
            self.cluster.run("push", name, stdin=lines({key: [1, key] for key in keys[:200]}))
            self.cluster.run(
                "import", name, "-", stdin="".join(f"{key} deleted\n" for key in keys[150:])
            )
            server.kill()
            exports.append(self.export(name, ending, "--since", exports[-1]["token"]))
            self.assertEqual(exports[-1]["rows"], 150)
            self.assertTrue(50 <= exports[-1]["deleted"] <= 150, exports[-1])
            server.start()
            self.cluster.wait_healthy()
        copy = self.imported(*(export["file"] for export in exports))
        later = self.imported(self.export(name, "txt")["file"])
        self.assertEqual(self.rows(copy), self.rows(later))
        self.assertEqual(self.rows(copy), self.rows(name))

    def test_a_dense_table_has_increments_too(self):
        name = self.table("--dense", 50, "--init", "constant:3", rows="1 1\n2 1\n")
        full = self.export(name, "txt")
        self.cluster.run("import", name, "-", stdin="1 deleted\n49 5\n")
        increment = self.export(name, "txt", "--since", full["token"])
        self.assertEqual(increment["rows"] + increment["deleted"], 2)
        self.assertEqual(self.rows(self.imported(full["file"], increment["file"])), self.rows(name))

    def test_expired_rows_are_deleted_keys_and_a_copy_does_not_expire(self):
        name = self.table("--ttl", 0.2)
        full = self.export(name, "txt")
        self.cluster.run("push", name, stdin="1 1\n2 1\n")
        copy = self.imported(full["file"])
        self.cluster.run("push", copy, stdin="2 1\n3 1\n")
        self.cluster.run("push", name, stdin="4 1\n")
        wait_until(lambda: not self.rows(name), "the rows to expire")
        increment = self.export(name, "txt", "--since", full["token"])
        self.cluster.run("import", copy, increment["file"], "--merge")
        self.assertEqual(self.rows(copy), "3 1\n")

    def test_an_increment_out_of_turn_is_refused(self):
        name = self.table()
        exports = [self.export(name, "txt")]
        for key in range(2):
            self.cluster.run("push", name, stdin=f"{key} 1\n")
            exports.append(self.export(name, "txt", "--since", exports[-1]["token"]))
        full, first, second = (export["file"] for export in exports)
        copy = self.imported(full)
        self.assert_refused("import", copy, second, words=["first", exports[0]["token"]])
        for file in (first, first, second):
            self.cluster.run("import", copy, file)
        self.assert_refused("import", copy, first, words=["later export"])
        self.assertEqual(self.rows(copy), "0 1\n1 1\n")
        stranger = self.imported(self.export(self.table(), "txt")["file"])
        self.assert_refused("import", stranger, first, words=["another table"])

    def test_a_token_that_cannot_serve_says_why_and_leaves_the_file_as_it_was(self):
        kept = self.write("kept.txt", "old")

        def refused(name, token, *words):
            self.assert_refused("export", name, kept, "--since", token, words=words)
            self.assertEqual(kept.read_text(), "old")
            self.assertEqual(list(self.folder.glob(".*")), [])

        name = self.table()
        token = self.export(name, "txt")["token"]
        refused(name, token[:-1], "mistyped")
        refused(name, token.replace("-1-0-", "-2-0-"), "mistyped")
        refused(name, token.replace("cr1", "cr9"), "version 9", "version 1")
        refused(self.table(), token, "foreign", "another table", "full export")
        self.cluster.run("export", name, "--stop-tracking")
        self.assertIsNone(self.export(name, "txt", "--no-token")["token"])
        refused(name, token, "too old", "full export")
        newer = self.export(name, "txt")["token"]
        refused(name, token, "too old", "full export")

        # More keys come and go than the servers remember.
        count, none = 200_000, {"keys": ("U64", [0], b""), "weights": ("F32", [0], b"")}
        for first in (0, count):
            keys = ("U64", [count], struct.pack(f"<{count}Q", *range(first, first + count)))
            weights = ("F32", [count], bytes(4 * count))
            for content in (tensors(keys=keys, weights=weights), tensors(deleted=keys, **none)):
                self.cluster.run("import", name, self.write("many", content))
        refused(name, newer, "too old", "forgotten", "full export")

        self.cluster = self.enterContext(Cluster(1, manager_flags=[*PATIENT, "--arcs", 1]))
        name = self.table()
        refused(name, token, "foreign", "another cluster")
        token = self.export(name, "txt")["token"]
        self.cluster.servers[0].kill()
        self.cluster.add_server()
        revive = ["revive", "--empty"]
        wait_until(lambda: self.cluster.run(*revive, check=False).returncode == 0, "revival")
        refused(name, token, "too old", "rollback")


class Histories(ExportCase):
    def setUp(self):
        super().setUp()
        self.source = self.table(rows="1 1\n2 2\n")
        self.full = self.latest = self.export(self.source, "safetensors")

    def increment(self, rows, *flags):
        """Edits the source, and gives the file of its changes since the last token."""
        self.cluster.run("import", self.source, "-", stdin=rows)
        done = self.export(self.source, "txt", "--since", self.latest["token"], *flags)
        self.latest = done if done["token"] else self.latest
        return done["file"]

    def assert_changes_nothing(self, copy, file, *flags, words):
        before = self.rows(copy)
        self.assert_refused("import", copy, file, *flags, words=words)
        self.assertEqual(self.rows(copy), before)

    def test_a_full_export_replaces_all_rows_unless_it_is_merged(self):
        others = lines({key: [9] for key in [0, *range(2, 3000), KEY_MAX]})
        for ending, flags in [("safetensors", []), ("csv", ["--no-token"])]:
            file = self.export(self.source, ending, *flags)["file"]
            copy = self.table(rows=others)
            self.assertEqual(self.cluster.json("import", copy, file, "--merge")["removed"], 0)
            self.assertTrue(self.rows(copy).startswith("0 9\n1 1\n2 2\n3 9\n"))
            self.assertEqual(self.cluster.json("import", copy, file)["removed"], 2999)
            self.assertEqual(self.rows(copy), "1 1\n2 2\n")
        dense = self.table("--dense", 4, rows="0 9\n3 9\n")
        self.cluster.run("import", dense, self.full["file"])
        self.assertEqual(self.rows(dense), "0 0\n1 1\n2 2\n3 0\n")
        self.cluster.run("import", copy, self.export(self.table(), "txt")["file"])
        self.assertEqual(self.rows(copy), "")

    def test_a_table_with_other_initial_rows_is_told_of(self):
        flags = ["--init", "normal:0:1", "--seed"]
        file = self.export(self.table(*flags, 1), "txt")["file"]
        self.assertEqual(self.cluster.run("import", self.table(*flags, 1), file).stderr, "")
        self.assertIn("seed 2", self.cluster.run("import", self.table(*flags, 2), file).stderr)

    def test_an_increment_needs_its_full_export(self):
        tokenless = self.export(self.source, "txt", "--no-token")["file"]
        first, absent = self.increment("3 3\n"), self.name()
        self.assert_refused("import", absent, first, words=["no table", "full export"])
        self.assert_error(self.cluster.run("pull", absent, "--all", check=False), 1, "no table")
        for copy in (self.table(), self.imported(self.full["file"], tokenless)):
            for flags in ([], ["--merge"]):
                self.assert_changes_nothing(copy, first, *flags, words=["full export first"])

    def test_a_source_that_was_made_again_or_restored_is_another(self):
        copy = self.imported(self.full["file"])
        self.cluster.run("snapshot", self.folder / "snapshot")
        for again in (["table", "create"], ["restore", self.folder / "snapshot", "--table"]):
            self.cluster.run("table", "drop", self.source)
            self.cluster.run(*again, self.source)
            self.latest = self.export(self.source, "txt")
            self.assert_changes_nothing(copy, self.increment("3 3\n"), words=["another table"])

    def test_no_increment_crosses_a_rollback_of_the_source_or_of_the_copy(self):
        steady, first = self.cluster, self.increment("3 3\n")
        self.cluster = self.enterContext(Cluster(1, manager_flags=[*PATIENT, "--arcs", 1]))
        shaky_copy = self.imported(self.full["file"])
        self.source, copy = self.table(rows="1 1\n"), self.name()
        steady.run("import", copy, self.export(self.source, "txt")["file"])
        self.cluster.servers[0].kill()
        self.cluster.add_server()
        revive = ["revive", "--empty"]
        wait_until(lambda: self.cluster.run(*revive, check=False).returncode == 0, "revival")

        self.assert_refused("import", shaky_copy, first, "--merge", words=["rollback"])
        self.latest = self.export(self.source, "txt")
        done = steady.run("import", copy, self.increment("3 3\n"), check=False)
        self.assert_error(done, 2, "rollback", "full export")

    def test_a_copy_that_was_written_to_takes_increments_only_by_merge(self):
        first, second = self.increment("3 3\n"), self.increment("4 4\n")
        other = self.export(self.table(rows="9 9\n"), "txt")["file"]
        for prepare, write, kept in [
            ([], ["push", "9 9\n"], "1 1\n2 2\n3 3\n4 4\n9 9\n"),
            ([], ["import", "1 deleted\n"], "2 2\n3 3\n4 4\n"),
            (["export", self.folder / "own.txt"], ["push", "1 1\n"], "1 2\n2 2\n3 3\n4 4\n"),
        ]:
            copy = self.imported(self.full["file"])
            if prepare:
                self.cluster.run(prepare[0], copy, prepare[1])
            self.cluster.run(write[0], copy, "-", stdin=write[1])
            for file in (first, second):
                self.assert_changes_nothing(copy, file, words=["written to", "--merge"])
                self.cluster.run("import", copy, file, "--merge")
            self.assertEqual(self.rows(copy), kept)
            for file in (self.full["file"], first, second):
                self.cluster.run("import", copy, file)
            self.assertEqual(self.rows(copy), self.rows(self.source))

        merged = self.imported(other)
        self.cluster.run("import", merged, self.full["file"], "--merge")
        self.assert_changes_nothing(merged, first, words=["merged into", "--merge"])
        self.assert_changes_nothing(merged, second, "--merge", words=["first"])

    def test_a_copy_is_not_tracked_but_may_be_the_source_of_another(self):
        copy = self.imported(self.full["file"])
        listed = self.cluster.json("table", "list")["tables"]
        self.assertFalse(next(table for table in listed if table["name"] == copy)["tracks_changes"])
        own = self.export(copy, "txt")
        self.cluster.run("import", copy, self.increment("1 deleted\n3 3\n"))
        self.cluster.run("import", copy, self.increment("4 4\n"))
        changes = self.export(copy, "txt", "--since", own["token"])
        self.assertEqual(self.rows(self.imported(own["file"], changes["file"])), "2 2\n3 3\n4 4\n")

    def test_an_increment_with_no_token_cannot_go_back_in_time(self):
        tokenless, later = self.increment("1 5\n", "--no-token"), self.increment("1 6\n")
        copy = self.imported(self.full["file"], later)
        self.assert_changes_nothing(copy, tokenless, words=["no token"])
        copy = self.imported(self.full["file"], tokenless)
        self.assertEqual(self.rows(copy), "1 5\n2 2\n")
        self.assert_changes_nothing(copy, later, words=["no token"])

    def test_an_interrupted_import_is_finished_before_any_other(self):
        first = self.increment("1 5\n")
        self.latest = self.full
        both = self.increment("1 6\n")
        self.cluster = self.enterContext(Cluster(1, manager_flags=[*PATIENT, "--arcs", 1]))
        server = self.cluster.servers[0]

        def interrupt(copy, file, begun):
            def attributes():
                return self.cluster.json("table", "list")["tables"][0]["attributes"]

            server.send(signal.SIGSTOP)
            process = self.spawn(self.cluster.command("import", copy, file, "--merge"))
            wait_until(lambda: begun(attributes()), "the import to begin")
            self.assert_error(self.cluster.run("import", copy, file, check=False), 1, "under way")
            process.send_signal(signal.SIGINT)
            self.assert_error(self.finish(process), 1, "signal", "import it again")
            server.send(signal.SIGCONT)

        copy = self.imported(self.full["file"])
        interrupt(copy, self.full["file"], lambda seen: "imported_token" not in seen)
        self.assert_refused("import", copy, first, "--merge", words=["full export first"])
        # A merged table needs no look at its rows, which the frozen server would hold up.
        self.cluster.run("import", copy, self.full["file"], "--merge")
        interrupt(copy, both, lambda seen: "imported_unfinished" in seen)
        self.assert_refused("import", copy, first, "--merge", words=["interrupted"])
        self.assert_refused("import", copy, both, words=["merged into"])
        self.cluster.run("import", copy, both, "--merge")
        self.assertEqual(self.rows(copy), "1 6\n2 2\n")


class Files(ExportCase):
    CLEAN = "1 0.5 2\n20 -1.25 30\n"
    FORMS: ClassVar = {
        "crlf, mark": "\ufeff1 0.5 2\r\n20 -1.25 30",
        "cr": "1 0.5 2\r20 -1.25 30\r",
        "utf-16": "1\t0.5\t2\r\n20\t-1.25\t30\r\n".encode("utf-16"),
        "gzip": gzip.compress(CLEAN.encode()),
        "commas": "1, 0.5 ,2,\n,,\n\n20,-125e-2,30,\n",
        "quoted": '"Key","a","b"\n"1","0,5","2"\n"20","-1,25","30"\n',
        "semicolons": "sep=;\n1;0,5;2\n;;\n20;-1,25;30\n",
        "tabs, decimal commas": "1\t0,5\t2\n20\t-1,25\t30\n",
        "title": "Weights by key\nYear 2024\n\nfeature,a,b\n1,0.5,2\n20,-1.25,30\n",
        "key last": "a,b,KEY\n0.5,2,1\n-1.25,30,20\n",
        "row numbers": ",key,a,b\n0,1,0.5,2\n1,20,-1.25,30\n",
        "row numbers, tabs": "\tkey\ta\tb\n0\t1\t0.5\t2\n1\t20\t-1.25\t30\n",
        "margin": ",key,a,b\n,1,0.5,2\n,20,-1.25,30\n",
        "matrix": ",0,1\n1,0.5,2\n20,-1.25,30\n",
        "joined": "key,a,b\n1,0.5,2\nkey,a,b\n20,-1.25,30\n",
        "floats": "1.000000e+00 5.0e-01 2.0\n20.0 -1.25 30 # a note\n",
    }

    def test_forms_of_text_change_nothing(self):
        for form, content in self.FORMS.items():
            with self.subTest(form):
                path = self.write("строки 1", content)
                self.assertEqual(self.rows(self.imported(path)), self.CLEAN)
                pushed = self.table("--dim", 2)
                self.cluster.run("push", pushed, path)
                self.assertEqual(self.rows(pushed), self.CLEAN)

    def test_exports_and_snapshots_are_private_whatever_the_umask(self):
        self.addCleanup(os.umask, os.umask(0))
        name = self.table(rows="1 1\n")
        for ending in ("safetensors", "txt"):
            self.export(name, ending)
        self.cluster.run("snapshot", f"{self.folder}/backups/monday/")
        made = {(path.is_dir(), path.stat().st_mode & 0o777) for path in self.folder.rglob("*")}
        self.assertEqual(made, {(True, 0o700), (False, 0o600)})

    def test_a_folder_of_parts(self):
        for name, content in {
            "part-1": "1 0.5 2",
            "part-2": "20,-1.25,30",
            "_SUCCESS": "x",
        }.items():
            self.write(name, content)
        self.assertEqual(self.rows(self.imported(self.folder)), self.CLEAN)

    def test_narrow_tensors(self):
        keys = ("I32", [2], struct.pack("<2i", 20, 1))
        path = self.write("a.bin", tensors(keys=keys, weights=("BF16", [2], b"\x80\x3f\x00\xc0")))
        self.assertEqual(self.rows(self.imported(path)), "1 -2\n20 1\n")

    def test_a_bad_file_changes_nothing(self):
        source = self.table(rows="1 5\n2 6\n")
        binary, text = (
            (self.folder / self.export(source, ending)["file"]).read_bytes()
            for ending in ("safetensors", "txt")
        )
        keys, weights = ("U64", [1], bytes(8)), ("F32", [1], bytes(4))
        name = self.table("--dense", 10, rows="1 1\n")
        before = self.rows(name)
        for content, words in [
            ("1 5\n2 x\n", ["line 2", "column 2", '"x"']),
            ("1,5\n2,NA\n", ["line 2", "column 2"]),
            ("1 5\n2 5 5\n", ["line 2", "1 value"]),
            ("one 5\n2 5\n", ["line 1", "expected a key"]),
            ("no rows here\n", ["line 1", "expected a key"]),
            ("1.84467E+15 5\n", ["rounded"]),
            ("1.000;5\n", ["expected a key"]),
            ("1\t1,234\n", ["thousands"]),
            ("1\t0,5\n", ["one value or two"]),
            ("1;0,5\n2;1.234\n", ["line 2", "decimal comma"]),
            ("key,value\n1,0,5\n", ["3 cells", "header"]),
            ("1 5 5\n", ["dim 1"]),
            ("1 5\n10 5\n", ["10", "dense"]),
            ("\n", ["no rows"]),
            (gzip.compress(b"1 5\n")[:-4], ["gzip"]),
            (text[: text.index(b"2 6")], ["cut short"]),
            (text + text, ["another export"]),
            (text.replace(b"version: 1", b"version: 2"), ['"2"', "version 1"]),
            (text.replace(b'"dim":1', b'"dim":-1'), ["damaged"]),
            (binary[:-1], ["cut short"]),
            (binary[:20], ["cut short"]),
            (binary + b"\0", ["damaged"]),
            (binary[:-2] + b"\1" + binary[-1:], ["checksums"]),
            (binary.replace(b"shape", b"shope"), ["damaged", "shape"]),
            (tensors(keys=keys, embedding=weights), ["`weights`", "embedding"]),
            (tensors(keys=weights, weights=weights), ["`keys`", "F32"]),
            (tensors(keys=keys, weights=("F32", [2], bytes(8))), ["1 keys", "2 rows"]),
            (tensors(keys=keys, weights=("F32", [1, 2**62 + 1], bytes(4))), ["shape"]),
            (tensors(keys=keys, weights=("F64", [1], struct.pack("d", 1e300))), ["finite"]),
        ]:
            with self.subTest(content):
                self.assert_refused("import", name, self.write("bad", content), words=words)
        self.assertEqual(self.rows(name), before)

    def test_an_export_that_cannot_be_written_starts_no_tracking(self):
        name = self.table()
        for path, words in [("a.npy", [".safetensors", ".txt"]), ("none/a.txt", ["No such"])]:
            self.assert_refused("export", name, self.folder / path, words=words)
        self.assertIn("-1-0-", self.export(name, "txt")["token"])

    def test_an_interrupted_export_or_import_leaves_nothing(self):
        self.cluster = self.enterContext(Cluster(1, manager_flags=[*PATIENT, "--arcs", 1]))
        name, path = self.table(rows="1 1\n"), self.write("rows.txt", "2 2\n")

        def interrupt(*args, once_logged):
            process = self.spawn(self.cluster.command(*args))
            wait_until(lambda: once_logged in self.cluster.manager.log.read_text(), once_logged)
            process.send_signal(signal.SIGINT)
            return self.finish(process)

        self.cluster.servers[0].send(signal.SIGSTOP)
        done = interrupt("import", "new", path, once_logged="being restored")
        self.assert_error(done, 1, "signal", "no table was made")
        export = self.spawn(self.cluster.command("export", name, path, "--timeout", 0.5))
        self.assert_error(self.finish(export), 1, "timed out")
        self.cluster.servers[0].send(signal.SIGCONT)
        self.assertEqual([t["name"] for t in self.cluster.json("table", "list")["tables"]], [name])
        self.assertEqual([(at, at.read_text()) for at in self.folder.iterdir()], [(path, "2 2\n")])
