"""Whole jobs of the programs in programs.cc, started by the DMLC_* variables alone."""

import os
import signal

from cluster import read_line
from support import Case


class JobCase(Case):
    def setUp(self):
        super().setUp()
        self.scratch = self.folder / "tmp"
        self.scratch.mkdir()

    def describe_job(self, servers, workers, **variables):
        host, port = self.held_port(listening=False, shared=True).split(":")
        self.variables = {
            "DMLC_PS_ROOT_URI": host,
            "DMLC_PS_ROOT_PORT": port,
            "DMLC_NUM_SERVER": str(servers),
            "DMLC_NUM_WORKER": str(workers),
            "TMPDIR": str(self.scratch),
            **variables,
        }

    def start_job(self, program, servers, workers, worker_processes=None, **variables):
        """Returns the scheduler, the servers and the workers. The scheduler starts last."""
        self.describe_job(servers, workers, **variables)
        roles = ["server"] * servers + ["worker"] * (worker_processes or workers)
        nodes = [self.start_node(program, role) for role in roles]
        return self.start_node(program, "scheduler"), nodes[:servers], nodes[servers:]

    def start_node(self, program, role, **variables):
        environment = os.environ | self.variables | {"DMLC_ROLE": role} | variables
        return self.spawn([os.environ["PS_PROGRAMS"], program], env=environment)

    def assert_succeeds(self, program, *size, **variables):
        scheduler, servers, workers = self.start_job(program, *size, **variables)
        ends = [self.finish(node) for node in (*workers, *servers, scheduler)]
        self.assertEqual([(end.returncode, end.stderr) for end in ends], [(0, "")] * len(ends))
        self.assertEqual(list(self.scratch.iterdir()), [])

    def assert_all_fail(self, nodes, *words):
        for node in nodes:
            # A worker's input stays open, so that only the failure can end it.
            self.assertEqual(node.wait(120), 1)
            message = self.finish(node).stderr
            for word in words:
                self.assertIn(word, message)
        self.assertEqual(list(self.scratch.iterdir()), [])

    def start_pushing(self, program, servers, workers, **variables):
        """Returns once all workers are pushing, with the servers in rank order."""
        scheduler, servers, workers = self.start_job(program, servers, workers, **variables)
        for worker in workers:
            self.assertTrue(read_line(worker.stdout))
        return scheduler, sorted(servers, key=lambda server: int(read_line(server.stdout))), workers


class Calls(JobCase):
    def test_tables_and_the_default_handle_give_the_same_sums(self):
        self.assert_succeeds("sums", 2, 2)

    def test_values_of_any_type_and_length(self):
        self.assert_succeeds("lengths", 2, 1)

    def test_the_same_over_tcp_with_a_secret(self):
        secret = str(self.write("secret", "a secret of more than sixteen bytes"))
        for program in "lengths", "sums":
            self.assert_succeeds(
                program, 2, 1, CHAINRING_TRANSPORT="tcp", CHAINRING_SECRET_FILE=secret
            )

    def test_replies_that_are_held_back(self):
        self.assert_succeeds("held_replies", 1, 3)

    def test_a_handle_takes_the_highest_priority_first(self):
        self.assert_succeeds("priorities", 1, 1)

    def test_messages_among_all_nodes_in_two_jobs(self):
        self.assert_succeeds("messages", 2, 2)

    def test_threads_that_each_take_a_workers_place(self):
        self.assert_succeeds("customers", 1, 2, 1)


class Failures(JobCase):
    def assert_survives(self, program, servers, **variables):
        scheduler, servers, workers = self.start_pushing(program, servers, 2, **variables)
        servers.pop(1).kill()
        self.assertRegex(read_line(scheduler.stderr), "server 1 .* the job goes on")
        for worker in workers:
            worker.stdin.write(b"\n")
        for node in *workers, *servers, scheduler:
            done = self.finish(node)
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            if node in workers:
                self.assertEqual(done.stdout, "dead servers: 1\n")
        self.assertEqual(list(self.scratch.iterdir()), [])

    def test_the_default_handle_loses_no_push_when_a_server_dies(self):
        self.assert_survives("default_handle", 3)

    def test_nor_does_a_plugin_with_one_of_two_servers_left(self):
        self.assert_survives("plugin", 2, CHAINRING_PLUGIN=os.environ["PLUGIN"])

    def test_the_last_server_is_needed(self):
        scheduler, (server,), workers = self.start_pushing("default_handle", 1, 1)
        server.kill()
        self.assert_all_fail([scheduler, *workers], "server 0", "too few servers")

    def test_a_dead_handle_fails_the_others_by_name(self):
        scheduler, servers, workers = self.start_pushing("own_handle", 2, 2)
        servers[1].kill()
        name = f"server 1 (process {servers[1].pid} on "
        self.assert_all_fail([scheduler, servers[0], *workers], name, "no replica")

    def test_so_do_a_dead_worker_and_a_dead_scheduler(self):
        scheduler, servers, (worker,) = self.start_pushing("own_handle", 1, 1)
        worker.kill()
        self.assert_all_fail([scheduler, *servers], "worker 0", "has died")
        scheduler, servers, workers = self.start_pushing("own_handle", 1, 1)
        scheduler.kill()
        self.assert_all_fail([*servers, *workers], "the scheduler at 127.0.0.1:", "is lost")

    def test_a_frozen_server_counts_as_dead(self):
        self.describe_job(1, 1)
        # Only the scheduler has the short timeout, and any node that it finds silent will do.
        server, worker = (self.start_node("own_handle", role) for role in ("server", "worker"))
        scheduler = self.start_node("own_handle", "scheduler", PS_HEARTBEAT_TIMEOUT="3")
        read_line(worker.stdout)
        server.send_signal(signal.SIGSTOP)
        self.assert_all_fail([scheduler], "silent for 3 s")

    def test_mistakes_end_the_job_and_say_what_is_wrong(self):
        mistakes = {
            "wrong_room": "in worker 0: a pull got 2 values, but was given room for 3",
            "wrong_app": "in server 0: worker 0 has sent a request to app 9",
            "failing_handle": "no luck",
        }
        jobs = {program: self.start_job(program, 1, 1) for program in mistakes}
        for program, (scheduler, servers, workers) in jobs.items():
            with self.subTest(program):
                self.assert_all_fail([scheduler, *servers, *workers], mistakes[program])
        scheduler, servers, (worker,) = self.start_job("absent_updater", 1, 1)
        self.assertRegex(self.finish(worker).stderr, "cannot open the table ps-0: .*absent")
        self.assert_all_fail([scheduler, *servers], "worker 0")
        scheduler, servers, _ = self.start_job("early_finalize", 1, 1)
        self.assert_all_fail([scheduler, *servers], "worker 0", "finalized without it")

    def test_a_wrong_environment_fails_only_its_process(self):
        scheduler, servers, workers = self.start_pushing("own_handle", 1, 1)
        for status, words, variables in [
            (1, "no place for another worker", {}),
            (1, "DMLC_NUM_WORKER=2, but its scheduler", {"DMLC_NUM_WORKER": "2"}),
            (3, "DMLC_NUM_SERVER is not set", {"DMLC_NUM_SERVER": ""}),
            (3, "CHAINRING_SECRET_FILE", {"DMLC_USE_KUBERNETES": "1"}),
        ]:
            with self.subTest(words):
                done = self.finish(self.start_node("own_handle", "worker", **variables))
                self.assertEqual(done.returncode, status)
                self.assertIn(words, done.stderr)
        for node in *workers, *servers, scheduler:
            self.assertEqual(self.finish(node).returncode, 0)
