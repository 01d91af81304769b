"""`chainring launch`, started as ps-lite's launchers start a program."""

import json
import os
import signal

from cluster import BINARY, read_line, run, wait_until
from support import PATIENT, Case, alive


class Launch(Case):
    def setUp(self):
        super().setUp()
        (self.folder / "tmp").mkdir()
        self.address = self.held_port(listening=False, shared=True)
        self.job = {
            "DMLC_PS_ROOT_URI": "localhost",
            "DMLC_PS_ROOT_PORT": self.address.partition(":")[2],
            "DMLC_NUM_SERVER": "1",
            "DMLC_NUM_WORKER": "1",
            "TMPDIR": str(self.folder / "tmp"),
        }

    def launch(self, role, *args, **more):
        env = os.environ | self.job | {"DMLC_ROLE": role} | more
        return self.start("launch", "--arcs", 4, *PATIENT, *args, env=env)

    def assert_all_end_well(self, processes):
        done = [self.finish(process) for process in processes]
        self.assertEqual([(d.returncode, d.stderr) for d in done], [(0, "")] * len(done))
        self.assertEqual(list((self.folder / "tmp").iterdir()), [])
        return [d.stdout for d in done]

    def test_a_job_runs_in_any_order_ends_by_itself_and_leaves_its_tables(self):
        self.job |= {"DMLC_NUM_SERVER": "2", "DMLC_NUM_WORKER": "2"}
        script = (
            '"$0" table create t && echo "$CHAINRING_RANK $CHAINRING_GROUP_SIZE" | "$0" push t && '
            '[ "$1|$2" = "[a,b]|" ] && "$0" status --json'
        )
        secret = ["--secret-file", self.write("secret", "sesame")]
        line = [
            "--dir",
            self.folder / "job",
            *secret,
            "--",
            "sh",
            "-c",
            script,
            BINARY,
            "[a,b]",
            "",
        ]
        outputs = self.assert_all_end_well(
            [
                self.launch("worker", *line),
                self.launch("server", *line, DMLC_NODE_HOST="127.0.0.2"),
                self.launch("scheduler", *line),
                self.launch("server", *line, DMLC_INTERFACE="lo"),
                self.launch("worker", *line),
            ]
        )
        status = json.loads(outputs[0])
        self.assertEqual((status["healthy"], status["replicas"]), (True, 2))
        hosts = {server["address"].partition(":")[0] for server in status["servers"]}
        self.assertEqual(hosts, {"127.0.0.1", "127.0.0.2"})
        self.assertEqual(
            run("pull", "t", "--all", "--dir", self.folder / "job").stdout, "0 2\n1 2\n"
        )

    def test_a_command_may_ask_to_run_again_and_its_failure_is_the_workers(self):
        line = ["--", "sh", "-c", "echo $DMLC_NUM_ATTEMPT; exit $((DMLC_NUM_ATTEMPT ? 7 : 254))"]
        others = [self.launch(role, *line) for role in ("scheduler", "server")]
        done = self.finish(self.launch("worker", *line, DMLC_NUM_ATTEMPT="0"))
        self.assertEqual((done.returncode, done.stdout), (7, "0\n1\n"))
        self.assert_all_end_well(others)

    def test_the_job_lasts_as_long_as_any_worker_and_signals_reach_commands(self):
        self.job["DMLC_NUM_WORKER"] = "2"
        line = ["--", "sh", "-c", "echo $$; exec cat"]
        others = [self.launch(role, *line) for role in ("scheduler", "server")]
        first, second = (self.launch("worker", *line) for _ in range(2))
        pids = [int(read_line(worker.stdout)) for worker in (first, second)]
        self.assertEqual(self.finish(first).returncode, 0)
        run("table", "create", "t", "--manager", self.address)
        run("push", "t", "--manager", self.address, stdin="1 1\n")
        second.send_signal(signal.SIGTERM)
        wait_until(lambda: not alive(pids[1]), "the command's end")
        self.assertEqual(self.finish(second).returncode, 128 + signal.SIGTERM)
        self.assert_all_end_well(others)

    def test_nobody_waits_for_ever(self):
        self.assert_error(
            self.finish(self.launch("worker", "--start-timeout", 0.2, "--", "true")), 1, "scheduler"
        )
        self.assert_error(
            self.finish(self.launch("scheduler", "--start-timeout", 0.2)), 1, "0 of 1 server"
        )
        scheduler, server = self.launch("scheduler"), self.launch("server", "--timeout", 2)
        run("status", "--wait-healthy", 100, "--timeout", 100, "--manager", self.address)
        scheduler.send_signal(signal.SIGTERM)
        self.assertEqual(self.finish(scheduler).returncode, 128 + signal.SIGTERM)
        self.assert_error(self.finish(server), 1, "silent", after_logs=True)
        self.assertEqual(list((self.folder / "tmp").iterdir()), [])

    def test_mistakes(self):
        for role, more, *words in [
            ("", {}, "DMLC_ROLE is not set"),
            ("boss", {}, "'boss'"),
            ("worker", {}, "needs a command"),
            ("server", {"DMLC_NUM_SERVER": "0"}, "DMLC_NUM_SERVER", "from 1"),
            ("server", {"DMLC_INTERFACE": "absent0"}, "absent0"),
            ("scheduler", {"DMLC_PS_ROOT_URI": "203.0.113.77"}, "--secret-file", "--insecure"),
        ]:
            with self.subTest(words[0]):
                self.assert_error(self.finish(self.launch(role, **more)), 2, *words)
