"""`chainring launch`, started as ps-lite's launchers start a program."""

import json
import os
import shlex
import shutil
import signal

from cluster import BINARY, read_line, run, wait_until
from support import PATIENT, Case, alive


class Launch(Case):
    def setUp(self):
        super().setUp()
        self.cwd = self.folder / "it's here"
        self.cwd.mkdir()
        self.address = self.held_port(listening=False, shared=True)
        self.job = {
            "DMLC_PS_ROOT_URI": "localhost",
            "DMLC_PS_ROOT_PORT": self.address.partition(":")[2],
            "DMLC_NUM_SERVER": "1",
            "DMLC_NUM_WORKER": "1",
        }

    def launch(self, role, *args, cwd=None, **more):
        env = os.environ | self.job | {"DMLC_ROLE": role} | more
        return self.start("launch", "--arcs", 4, *PATIENT, *args, env=env, cwd=cwd or self.cwd)

    def assert_all_end_well(self, processes):
        done = [self.finish(process) for process in processes]
        for each in done:
            self.assertEqual(each.returncode, 0, each.stderr)
            self.assertRegex(each.stderr, r"\A(.* are kept in .*\n)?\Z")
        return done

    def folder_named_by(self, scheduler):
        """The --dir of the command that it says will open the job's tables."""
        return shlex.split(scheduler.stderr.partition("open them with: ")[2].splitlines()[0])[-1]

    def test_a_job_runs_in_any_order_ends_by_itself_and_leaves_its_tables(self):
        self.job |= {"DMLC_NUM_SERVER": "2", "DMLC_NUM_WORKER": "2"}
        script = (
            '"$0" table create t && echo "$CHAINRING_RANK $CHAINRING_GROUP_SIZE" | "$0" push t && '
            '[ "$1|$2" = "[a,b]|" ] && "$0" status --json'
        )
        secret = ["--secret-file", self.write("secret", "open sesame, please")]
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
        status = json.loads(outputs[0].stdout)
        self.assertEqual((status["healthy"], status["replicas"]), (True, 2))
        hosts = {server["address"].partition(":")[0] for server in status["servers"]}
        self.assertEqual(hosts, {"127.0.0.1", "127.0.0.2"})
        for server in status["servers"]:
            self.assertLessEqual(server["threads"], max(len(os.sched_getaffinity(0)) // 2, 1))
        self.assertEqual(
            run("pull", "t", "--all", "--dir", self.folder / "job").stdout, "0 2\n1 2\n"
        )

    def test_a_command_connects_as_its_job_does(self):
        access = ["--secret-file", self.write("secret", "open sesame, please"), "--plaintext"]
        line = [*access, "--", "sh", "-c", '"$0" table create t >&2 && echo $CHAINRING_PLAINTEXT']
        job = [self.launch(role, *line, BINARY) for role in ("worker", "scheduler", "server")]
        self.assertEqual(self.finish(job[0]).stdout, "1\n")
        self.assert_all_end_well(job[1:])

    def test_a_command_may_ask_to_run_again_and_its_failure_is_the_workers(self):
        line = ["--", "sh", "-c", "echo $DMLC_NUM_ATTEMPT; exit $((DMLC_NUM_ATTEMPT ? 7 : 254))"]
        others = [self.launch(role, *line) for role in ("scheduler", "server")]
        done = self.finish(self.launch("worker", *line, DMLC_NUM_ATTEMPT="0"))
        self.assertEqual((done.returncode, done.stdout), (7, "0\n1\n"))
        self.assert_all_end_well(others)
        self.assertEqual(list(self.cwd.iterdir()), [], "a job with no tables leaves nothing")

    def test_each_job_keeps_its_tables_in_a_folder_of_its_own_and_says_where(self):
        folders = []
        for key in (1, 2):
            line = ["--", "sh", "-c", f'"$0" table create t && echo {key} 5 | "$0" push t', BINARY]
            roles = ("scheduler", "server", "worker")
            scheduler, *_ = self.assert_all_end_well([self.launch(role, *line) for role in roles])
            self.assertNotIn("copy", scheduler.stderr)
            folders.append(self.folder_named_by(scheduler))
        for key, folder in zip((1, 2), folders, strict=True):
            self.assertEqual(run("pull", "t", "--all", "--dir", folder).stdout, f"{key} 5\n")
            self.assertEqual(os.stat(folder).st_mode & 0o777, 0o700)

    def test_a_folder_that_is_given_again_goes_on_with_its_tables(self):
        folder = self.folder / "job"
        script = '"$0" table create t >/dev/null && echo 1 5 | "$0" push t'
        line = ["--dir", folder, "--", "sh", "-c", script, BINARY]
        for _ in range(2):
            job = [self.launch(role, *line) for role in ("scheduler", "server", "worker")]
            self.assertEqual(self.folder_named_by(self.assert_all_end_well(job)[0]), str(folder))
        self.assertEqual(run("pull", "t", "--all", "--dir", folder).stdout, "1 10\n")

    def test_the_folders_of_several_machines_can_be_put_together(self):
        self.job["DMLC_NUM_SERVER"] = "2"
        script = '"$0" table create t && seq 20 | sed "s/$/ 5/" | "$0" push t'
        line = ["--replicas", 1, "--", "sh", "-c", script, BINARY]
        machines = [self.folder / name for name in "ab"]
        for machine in machines:
            machine.mkdir()
        scheduler, *_ = self.assert_all_end_well(
            [self.launch(role, *line) for role in ("scheduler", "worker")]
            + [self.launch("server", *line, cwd=machine) for machine in machines]
        )
        self.assertIn("as server-1 to server-2", scheduler.stderr)
        folder = self.folder_named_by(scheduler)
        for number, store in enumerate(self.folder.glob("[ab]/*/server-1"), 1):
            shutil.copytree(store, f"{folder}/server-{number}")
        self.assertEqual(len(run("pull", "t", "--all", "--dir", folder).stdout.splitlines()), 20)

    def test_a_job_that_is_stopped_keeps_its_tables_too(self):
        line = ["--timeout", 2, "--", "sh", "-c", "echo; exec cat"]
        scheduler, server, worker = (
            self.launch(r, *line) for r in ("scheduler", "server", "worker")
        )
        read_line(worker.stdout)
        run("table", "create", "t", "--manager", self.address)
        run("push", "t", "--manager", self.address, stdin="1 1\n")
        for process in (scheduler, server):
            process.send_signal(signal.SIGTERM)
        folder = self.folder_named_by(self.finish(scheduler))
        self.finish(server)
        self.assertEqual(run("pull", "t", "--all", "--dir", folder).stdout, "1 1\n")

    def test_a_second_job_at_the_same_address_stays_out_of_the_first(self):
        self.job["DMLC_NUM_WORKER"] = "2"
        line = ["--", "sh", "-c", "echo ran; exec cat"]
        job = [self.launch(role, *line) for role in ("worker", "worker", "scheduler", "server")]
        for worker in job[:2]:
            read_line(worker.stdout)
        second = {role: self.launch(role, *line) for role in ("scheduler", "server", "worker")}
        self.assert_error(self.finish(second["scheduler"]), 1, "in use")
        for role in ("server", "worker"):
            self.assert_error(self.finish(second[role]), 1, "already has", "DMLC_PS_ROOT_PORT")
        self.assertEqual(len(list(self.cwd.iterdir())), 1)

        self.assert_all_end_well([job.pop(0)])
        self.assert_error(self.finish(self.launch("worker", "--", "true")), 1, "another command")
        self.assertEqual(self.finish(self.launch("worker", *line)).stdout, "ran\n")
        self.assert_all_end_well(job)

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
        self.assertEqual(list(self.cwd.iterdir()), [])
        scheduler, server = self.launch("scheduler"), self.launch("server", "--timeout", 2)
        run("status", "--wait-healthy", 100, "--timeout", 100, "--manager", self.address)
        scheduler.send_signal(signal.SIGTERM)
        self.assertEqual(self.finish(scheduler).returncode, 128 + signal.SIGTERM)
        self.assert_error(self.finish(server), 1, "silent", after_logs=True)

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
