"""Usage, tables, push and pull."""

import gzip
import json
import math
import os
import random
import signal
import struct
import subprocess
from unittest import mock

from cluster import Cluster, read_line, run, wait_until
from support import PATIENT, Case

KEY_MAX = 2**64 - 1
COMMANDS = [
    *("up", "manager", "server", "status", "drain", "verify", "revive", "table"),
    *(
        "table create",
        "table list",
        "table drop",
        "push",
        "pull",
        "train",
        "predict",
        "evaluate",
        "demo",
    ),
    *("bench", "launch", "completion"),
]


class Usage(Case):
    def test_version(self):
        self.assertRegex(run("--version").stdout, r"^chainring \d+\.\d+\.\d+\n$")

    def test_every_command_is_listed_and_has_an_example(self):
        overview = run("--help").stdout
        for command in COMMANDS:
            with self.subTest(command):
                self.assertIn(f"\n  {command.split()[0]} ", overview)
                text = run(*command.split(), "--help").stdout
                self.assertIn(f"Usage: chainring {command} ", text)
                self.assertIn(f"chainring {command}", text.partition("Example:")[2])

    def test_revive_warns_of_loss(self):
        self.assertIn("may lose", run("revive", "--help").stdout)

    def test_mistakes_exit_2_name_the_cause_and_leave_no_folder(self):
        rows = self.write("rows", "1 1:1\n0 2:1\n")
        for line, *words in [
            ("", "give a command"),
            ("tabel", "'tabel'"),
            ("table", "create, list, set, rename, drop"),
            ("table create --dir DIR", "NAME"),
            ("table create t --dir DIR --dimm 2", "--dimm"),
            ("table create t --dir DIR --dim 0", "--dim", "from 1"),
            ("table create t --dir DIR --dim 0x10", "--dim", "0x10"),
            ("table create t --dir DIR --dense -1", "--dense"),
            ("table create t --dir DIR --delay soon", "--delay", "inf or sequential"),
            ("table create t --dir DIR --updater adamw", "adamw", "adagrad"),
            ("table create t --dir DIR --updater sgd --lr nan", "--lr", "finite"),
            ("table create t --dir DIR --updater sgd --lr -1", "lr", "0 or more"),
            ("table create t --dir DIR --updater sgd --l1 1", "no setting 'l1'"),
            ("table create t --dir DIR --init uniform:1", "--init", "uniform:LOW:HIGH"),
            ("table create t --dir DIR --init uniform:1:0", "low end"),
            ("pull t --dir DIR", "--range"),
            ("pull t 1 --all --dir DIR", "exactly one"),
            ("pull t 18446744073709551616 --dir DIR", "18446744073709551616"),
            ("pull t -1 --dir DIR", "-1"),
            ("pull t --range 5:2 --dir DIR", "--range"),
            ("push t DIR/absent --dir DIR", "absent"),
            ("train DIR/absent --dir DIR", "absent"),
            (f"train {rows} --dir DIR --workers 0", "--workers"),
            (f"train {rows} --dir DIR --model forest", "forest"),
            (f"train {rows} --dir DIR --format xml", "--format", "libsvm"),
            ("drain first --dir DIR", "SERVER_ID"),
            ("status --dir DIR --timeout 0", "--timeout"),
            ("status --dir DIR --transport udp", "auto, verbs or tcp"),
            ("status --dir DIR --manager 127.0.0.1:1", "not both"),
            ("status --manager 127.0.0.1", "HOST:PORT"),
            ("server --dir DIR", "--manager"),
            ("server --dir DIR --manager 127.0.0.1:1 --threads 0", "--threads"),
            ("manager --dir DIR --listen 127.0.0.1:0 --durability some", "async, log or fsync"),
            ("manager --dir DIR --listen 127.0.0.1:0 --copy-rate 5X", "--copy-rate"),
            ("manager --dir DIR --listen 127.0.0.1:0 --lost 1", "--recover"),
            ("--json up --dir DIR --listen 127.0.0.1:0", "--json"),
            ("up --dir DIR --listen 127.0.0.1:0 --servers 0", "--servers"),
        ]:
            with self.subTest(line):
                done = run(*line.replace("DIR", str(self.folder / "new")).split(), check=False)
                self.assert_error(done, 2, *words)
                self.assertEqual(done.stdout, "")
                self.assertFalse((self.folder / "new").exists())


class WithCluster(Case):
    @classmethod
    def setUpClass(cls):
        cls.cluster = cls.enterClassContext(
            Cluster(2, manager_flags=["--arcs", 8, *PATIENT], server_flags=["--threads", 2])
        )

    def create(self, *flags):
        self.table = f"table-{random.getrandbits(64):x}"
        self.cluster.run("table", "create", self.table, *flags)

    def push(self, lines, *args, check=True):
        return self.cluster.run("push", self.table, *args, stdin=lines, check=check)

    def pull(self, *args):
        return self.cluster.run("pull", self.table, *args).stdout

    def listed(self):
        tables = self.cluster.json("table", "list")["tables"]
        return next((table for table in tables if table["name"] == self.table), None)


class Tables(WithCluster):
    def test_defaults(self):
        self.create()
        expected = {"dim": 1, "dense": None, "updater": "sum", "delay": "inf", "init": "zeros"}
        self.assertLessEqual(expected.items(), self.listed().items())
        self.assertIn(self.table, self.cluster.run("table", "list").stdout)

    def test_every_updater_setting_arrives(self):
        adagrad = {"lr": 0.5, "epsilon": 0.25, "initial_accumulator": 2}
        for updater, settings in {
            "sgd": {"lr": 0.5, "momentum": 0.25},
            "adagrad": adagrad,
            "rowwise_adagrad": adagrad,
            "ftrl": {"lr": 0.5, "beta": 2, "l1": 3, "l2": 4},
            "adam": {"lr": 0.5, "beta1": 0.25, "beta2": 0.75, "epsilon": 0.125},
        }.items():
            with self.subTest(updater):
                flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
                self.create(*flags, "--updater", updater, "--delay", 3)
                expected = {"updater": updater, "settings": settings, "delay": 3}
                self.assertLessEqual(expected.items(), self.listed().items())

    def test_initializers(self):
        def initial(*flags):
            self.create("--dim", 500, "--init", *flags)
            return [float(word) for word in self.pull(7).split()[1:]]

        self.assertEqual(set(initial("constant:-1.5")), {-1.5})
        uniform = initial("uniform:-3:-2", "--seed", 0)
        self.assertTrue(-3 <= min(uniform) < -2.9 and -2.1 < max(uniform) <= -2)
        self.assertEqual(initial("uniform(-3, -2)", "--seed", 0), uniform)
        self.assertNotEqual(initial("uniform:-3:-2"), initial("uniform:-3:-2"))
        self.assertNotEqual(initial("uniform:-3:-2", "--seed", 1), uniform)
        normal = initial("normal:10:2")
        self.assertAlmostEqual(math.dist(normal, [10] * 500) / math.sqrt(500), 2, delta=0.3)

    def test_other_settings_are_named_and_change_nothing(self):
        flags = ["--dim", 2, "--updater", "sgd", "--lr", 0.5]
        self.create(*flags)
        before = self.listed()
        self.cluster.run("table", "create", self.table, *flags)
        for other, word in [
            (["--dim", 3], "dim"),
            (["--updater", "adam"], "adam"),
            (["--updater", "sgd", "--lr", 0.25, "--momentum", 0.75], "0.75"),
            (["--delay", "sequential"], "delay"),
            (["--dense", 10], "dense"),
        ]:
            done = self.cluster.run("table", "create", self.table, *other, check=False)
            self.assert_error(done, 2, self.table, word)
        self.assertEqual(self.listed(), before)

    def test_a_dropped_table_is_gone_with_its_rows(self):
        self.create()
        self.push("1 1\n")
        self.assertEqual(self.cluster.json("table", "drop", self.table), {"dropped": self.table})
        self.assertIsNone(self.listed())
        for command in (["table", "drop"], ["push"], ["pull", "--all"]):
            self.assert_error(self.cluster.run(*command, self.table, check=False), 1, self.table)
        self.cluster.run("table", "create", self.table)
        self.assertEqual(self.pull("--all"), "")

    def test_a_name_stays_text(self):
        for self.table in ['naïve "表" \\ {} %s', "status"]:
            self.assertEqual(self.cluster.json("table", "create", self.table)["table"], self.table)
            self.push("1 2\n")
            self.assertEqual(self.listed()["rows"], 1)

    def test_client_flags_go_anywhere_or_come_from_the_environment(self):
        flags = ["--manager", self.cluster.address, "--json", "--transport", "tcp"]
        for at in range(3):
            words = ["table", "list"]
            self.assertIn("tables", json.loads(run(*words[:at], *flags, *words[at:]).stdout))
        with mock.patch.dict(os.environ, CHAINRING_MANAGER=self.cluster.address):
            self.assertIn(self.cluster.servers[0].address, run("status").stdout)


class Rows(WithCluster):
    def test_keys_are_exact_and_answers_are_ordered(self):
        self.create("--dim", 2)
        odd = 2**53 + 1
        done = self.push(f"{KEY_MAX} 1 2\n{odd} 3 4\n010 5 6\n{odd} 0.5 -4\n0 7 8\n", "-")
        self.assertEqual((done.stdout, done.stderr), ("", ""))
        self.assertEqual(self.pull(odd, 5, 0, odd), f"{odd} 3.5 0\n5 0 0\n0 7 8\n{odd} 3.5 0\n")
        self.assertEqual(self.pull("--all"), f"0 7 8\n10 5 6\n{odd} 3.5 0\n{KEY_MAX} 1 2\n")
        self.assertEqual(self.pull("--range", f"1:{KEY_MAX}"), f"10 5 6\n{odd} 3.5 0\n")
        self.assertEqual(self.pull("--range", "10:10"), "")
        self.assertEqual(
            json.loads(self.pull(KEY_MAX, 0, "--json")),
            {"rows": [{"key": KEY_MAX, "values": [1, 2]}, {"key": 0, "values": [7, 8]}]},
        )

    def test_any_float_reads_back_exactly(self):
        rng = random.Random(1)
        values = [struct.unpack("f", rng.randbytes(4))[0] for _ in range(5000)]
        values = [value for value in values if math.isfinite(value)]
        values += [2**-149, (2 - 2**-23) * 2**127, -0.0]
        self.create("--updater", "assign")
        self.push("".join(f"{key} {value!r}\n" for key, value in enumerate(values)))
        printed = self.pull("--all")
        read = [float(word) for word in printed.split()[1::2]]
        self.assertEqual(struct.pack(f"{len(read)}f", *read), struct.pack(f"{len(read)}f", *values))
        self.create("--updater", "assign")
        self.push(printed)
        self.assertEqual(self.pull("--all"), printed)
        self.push("0 0.1\n1 1e6\n2 1e-7\n")
        self.assertEqual(self.pull(0, 1, 2), "0 0.1\n1 1000000\n2 1e-07\n")

    def test_forms_of_a_file(self):
        clean = "1 0.5 2\n2 -1 30\n"
        for name, content in {
            "crlf": clean.replace("\n", "\r\n"),
            "bom": "\ufeff" + clean,
            "utf-16": clean.encode("utf-16"),
            "gzip": gzip.compress(clean.encode()),
            "quoted": '"1"\t"0.5"\t"2"\n"2"\t"-1"\t"30"\n',
            "untidy": "# note\n\n 1\t+.5  2. \n \t\n2\t-1\t3E1",
        }.items():
            with self.subTest(name):
                self.create("--dim", 2)
                done = self.push("", self.write(name, content), "--json")
                self.assertEqual(json.loads(done.stdout), {"lines": 2})
                self.assertEqual(self.pull("--all"), clean)

    def test_a_bad_line_is_named_and_exactly_those_before_it_are_applied(self):
        self.create("--dim", 2)
        bad_lines = [
            *("3 1", "3 1 2 3", "3 nan 1", "3 1 inf", "3 1 1e39", "3 1,5 2", "3 1 2x"),
            *("-3 1 2", "3.5 1 2", "key a b", f"{KEY_MAX + 1} 1 2"),
        ]
        for line in bad_lines:
            with self.subTest(line):
                path = self.write("rows.txt", f"1 1 1\n\n2 1 1\n{line}\n4 1 1\n")
                done = self.push("", path, check=False)
                self.assert_error(done, 2, path, "line 4", line, "2 lines before it were applied")
        sums = [len(bad_lines)] * 2
        self.assertEqual(self.cluster.pull_all(self.table), {1: sums, 2: sums})

    def test_a_repeated_key_is_a_new_update(self):
        self.create("--updater", "assign")
        self.push("1 5\n1 6\n2 1\n1 7\n")
        self.assertEqual(self.pull(1), "1 7\n")
        for delay in ("inf", 0, "sequential"):
            with self.subTest(delay):
                self.create("--updater", "sgd", "--lr", 1, "--momentum", 0.5, "--delay", delay)
                self.push("1 1\n1 1\n")
                self.push("1 1\n")
                self.assertEqual(self.pull(1), "1 -4.25\n")

    def test_dense_table(self):
        self.create("--dense", 4)
        self.assert_error(self.push("3 1\n4 1\n", check=False), 2, "line 2", "0 to 3", "1 line ")
        self.assertEqual(self.pull("--all"), "0 0\n1 0\n2 0\n3 1\n")
        self.assertEqual(self.pull("--range", "2:4"), "2 0\n3 1\n")
        self.assert_error(self.cluster.run("pull", self.table, 4, check=False), 2, "4")

    def test_an_overflow_fails_the_push_leaves_the_row_and_is_counted(self):
        self.create()
        self.push("1 3e38\n")
        done = self.push("1 3e38\n2 1\n", check=False)
        self.assert_error(done, 1, "overflow key 1 ", "other rows are applied", "held 2 lines")
        self.assertEqual(self.pull("--all"), "1 3e+38\n2 1\n")
        self.assertEqual(self.listed()["overflowed"], 1)
        self.assertRegex(self.cluster.run("status").stdout, rf"{self.table} +2 +1 ")

    def test_create_changes_the_rate_of_a_table_but_does_not_undo_set(self):
        def create(*flags):
            self.cluster.run("table", "create", self.table, "--updater", "sgd", *flags)
            return self.listed()["settings"]["lr"], self.listed()["delay"]

        self.create("--updater", "sgd", "--lr", 0)
        self.assertEqual(create("--lr", 2, "--delay", 3), (2, 3))
        self.cluster.run("table", "set", self.table, "--lr", 0.5)
        self.assertEqual(create("--lr", 2, "--delay", 3), (0.5, 3))
        self.assertEqual(create(), (0.5, 3))

    def test_a_slow_pipe_is_sent_as_it_comes_and_a_signal_says_how_far(self):
        for delay in ("inf", "sequential"):
            self.create("--delay", delay)
            push = self.spawn(self.cluster.command("push", self.table))
            for piece, total in [(b"1 1\n1 ", 1), (b"2\n1 9", 3)]:
                push.stdin.write(piece)
                wait_until(lambda total=total: self.pull(1) == f"1 {total}\n", "the line")
            push.send_signal(signal.SIGINT)
            push.wait()
            self.assert_error(self.finish(push), 1, "signal", "2 lines")
            self.assertEqual(self.pull(1), "1 3\n")

    def test_many_rows_and_a_reader_that_goes_away(self):
        self.create()
        lines = "".join(f"{key} {key % 7}\n" for key in range(60_000))
        self.push(lines)
        self.assertTrue(self.pull("--all") == lines)
        command = self.cluster.command("pull", self.table, "--all")
        pull = self.spawn(command)
        self.assertEqual(read_line(pull.stdout), "0 0")
        pull.stdout.close()
        self.assertEqual((pull.wait(), pull.stderr.read()), (0, b""))
        with open("/dev/full", "wb") as full:
            pull = self.spawn(command, stdin=subprocess.DEVNULL, stdout=full)
        self.assert_error(self.finish(pull), 1, "standard output", "no space")
