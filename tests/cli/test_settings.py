"""Options from variables and from a file, and shell completion."""

import json
import os
import shutil
import subprocess
import unittest
from unittest import mock

from cluster import Cluster, read_line, run
from support import PATIENT, Case


def variables(**values):
    return mock.patch.dict(os.environ, {f"CHAINRING_{k}": str(v) for k, v in values.items()})


class Settings(Case):
    def test_flags_beat_variables_which_beat_the_file(self):
        config = self.write(
            "chainring.toml",
            'dim = 2\nlr = 0.25\nupdater = "sgd"\n[client]\ndir = "store"\njson = true\n'
            "[table]\ndim = 3\n[table.create]\ndim = 4\n[server]\nthreads = 2\n",
        )
        run("table", "create", "file", "--config", config)
        with variables(CONFIG=config, DIM=5, THREADS=9, MANAGER=""):
            run("table", "create", "variable")
            run("table", "create", "flag", "--dim", 6)
            run("table", "create", "none", "--flags-only", "--dir", self.folder / "store")
            tables = {t["name"]: t for t in json.loads(run("table", "list").stdout)["tables"]}
            with variables(JSON="no"):
                self.assertIn("0.25", run("table", "list").stdout.partition("\n")[2])
        dims = {name: table["dim"] for name, table in tables.items()}
        self.assertEqual(dims, {"file": 4, "variable": 5, "flag": 6, "none": 1})

    def test_a_clients_managers_may_be_an_array(self):
        cluster = self.enterContext(Cluster(1, manager_flags=PATIENT))
        managers = json.dumps([self.held_port(listening=False), cluster.address])
        config = self.write("c.toml", f"[client]\nmanager = {managers}\n")
        status = json.loads(run("status", "--json", "--config", config).stdout)
        self.assertEqual(status["cluster"], cluster.status()["cluster"])

    def test_one_environment_serves_up_its_children_and_clients(self):
        config = self.write(
            "c.toml", '[up]\nservers = 1\narcs = 4\n[server]\nzone = "a"\n[manager]\narcs = 8\n'
        )
        shared = {
            "DIR": self.folder / "up",
            "SECRET_FILE": self.write("secret", "open sesame, please"),
        }
        with variables(CONFIG=config, LISTEN="127.0.0.1:0", ADVERTISE="localhost", **shared):
            with variables(MANAGER=self.held_port(listening=False)):
                address = read_line(self.start("up", *PATIENT).stdout)
                run("table", "create", "t", "--dir", self.folder / "embedded")
            with variables(MANAGER=address):
                status = json.loads(run("status", "--json").stdout)
        self.assertEqual(
            (status["arcs"], [s["zone"] for s in status["servers"]]), (4, [os.uname().nodename])
        )

    def test_mistakes_name_the_setting_its_place_and_the_near_miss(self):
        command = ["server", "--dir", self.folder / "new", "--manager", "127.0.0.1:1"]
        for text, *words in [
            ("\ntreads = 2", "c.toml:2", '"treads"', "did you mean threads?"),
            ("[manager]\nthreads = 2", '"threads" in [manager]'),
            ("[client]\nsecret = 'x'", "did you mean secret-file?"),
            ("[sever]", 'no section "sever"', "did you mean server?"),
            ("[client.status]", 'no section "status" in [client]'),
            ("threads = 0", "c.toml:1: threads", "from 1"),
            ("threads = [1, 2]", "one value"),
            ("threads = 1979-05-27", "a number"),
            ("insecure = 'perhaps'", "true or false"),
            ("threads = ", "c.toml:1"),
            ("manager = 'a:1'\n[manager]", "under [server] and [client]"),
        ]:
            with self.subTest(text):
                done = run(*command, "--config", self.write("c.toml", text), check=False)
                self.assert_error(done, 2, *words)
        for values, *words in [
            ({"THREADS": "many"}, "CHAINRING_THREADS", "many"),
            ({"CONFIG": self.folder / "absent"}, "absent"),
        ]:
            with self.subTest(values), variables(**values):
                self.assert_error(run(*command, check=False), 2, *words)
                run("server", "--help")
        with variables(RECOVER=1):
            done = run("manager", "--dir", self.folder / "new", "--listen=127.0.0.1:0", check=False)
            self.assert_error(done, 2, "type --recover")
        self.assertFalse((self.folder / "new").exists())

    def test_other_programs_variables_are_passed_over(self):
        others = {"LOG": "warning", "TEST_ANYTHING": 1, "RANK": 0, "IMAGE_TAG": "v1", "": "x"}
        # As Kubernetes sets them for services, and Docker for linked containers.
        for service in ("", "MANAGER_", "SERVER_", "METRICS_", "ETCD_"):
            for name, value in {
                "PORT": "tcp://127.0.0.1:1",
                "SERVICE_HOST": "127.0.0.1",
                "SERVICE_PORT": 1,
                "SERVICE_PORT_METRICS": 1,
                "PORT_7400_TCP": "tcp://127.0.0.1:1",
                "PORT_7400_TCP_PROTO": "tcp",
                "PORT_7400_TCP_PORT": 1,
                "PORT_7400_TCP_ADDR": "127.0.0.1",
                "ENV_THREADS_WANTED": "many",
            }.items():
                others[service + name] = value
        with variables(**others), Cluster(1, manager_flags=PATIENT) as cluster:
            self.assertEqual(cluster.run("table", "create", "t").stderr, "")

    def test_a_misspelt_variable_only_earns_a_warning(self):
        with variables(SECRETFILE="x"):
            said = run("table", "create", "t", "--dir", self.folder / "store").stderr
        self.assertRegex(said, "CHAINRING_SECRETFILE .* did you mean CHAINRING_SECRET_FILE")


class Completion(Case):
    CASES = (
        ("", "launch"),
        ("table ", "create"),
        ("--dir table ", "status"),
        ("--json table create x --di", "--dim"),
        ("server --transport ", "verbs"),
    )

    def check(self, shell, program):
        script = self.write("script", run("completion", shell).stdout)
        for line, expected in self.CASES:
            with self.subTest(line):
                command = [shell, "-c", program, script, "chainring", *line.split(" ")]
                done = subprocess.run(command, capture_output=True, text=True, check=True)
                self.assertEqual(done.stderr, "")
                self.assertIn(expected, done.stdout.split())
                self.assertNotIn("--zone", done.stdout.split())

    def test_bash(self):
        self.check(
            "bash",
            '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _chainring; echo ${COMPREPLY[*]}',
        )

    @unittest.skipUnless(shutil.which("zsh"), "there is no zsh")
    def test_zsh(self):
        self.check(
            "zsh",
            'compdef() { }; compadd() { print -- "$@" }; . "$0"; '
            'words=("$@") CURRENT=$#; _chainring',
        )
