"""The package in a process that is interrupted, forks, exits or is killed."""

import os
import signal
import tempfile
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal

import chainring
from support import PATIENT, ClusterCase, start_cluster, until

# A pull by `ahead` of `table` waits until `behind` moves on.
STUCK = """
        from concurrent.futures import ThreadPoolExecutor
        client = chainring.connect(timeout=600)
        table = client.table("{name}", delay=0)
        with ThreadPoolExecutor(2) as pool:
            ahead, behind = pool.map(lambda _: client.join("{name}", 2), range(2))
        ahead.push(table, [1], [1])
        ahead.next_iteration()
"""


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


class Interpreter(ClusterCase):
    def stuck(self, text):
        return self.script(STUCK.format(name=self.name) + text)

    def test_ctrl_c_ends_every_kind_of_wait_and_the_client_goes_on(self):
        child = self.stuck("""
        import numpy, os, signal

        def interrupt(wait, *arguments):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            try:
                wait(*arguments)
            except KeyboardInterrupt:
                print("interrupted")

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        pull = ahead.pull_async(table, [1])
        interrupt(ahead.pull, table, [1])
        interrupt(pull.wait)
        interrupt(ahead.pull_many, [(table, [1]), (table, [2])])
        interrupt(ahead.barrier)
        interrupt(client.join, "never full", 2)

        # Until the other rank moves, a sequential table acknowledges nothing.
        wide = client.table("wide", dim=1 << 16, dense_size=64, delay="sequential")
        rows = numpy.ones((64, 1 << 16), numpy.float32)
        for _ in range(16):
            ahead.push_range(wide, 0, rows)
            ahead.next_iteration(wide, 0, 64)
        interrupt(ahead.push_range, wide, 0, rows)
        client.drop_table("wide")

        behind.next_iteration()
        print(pull.wait().item(), ahead.pull(table, [1]).item())
        os._exit(0)
        """)
        self.assertEqual(self.output(child), "interrupted\n" * 6 + "1.0 1.0\n")

    def test_a_handler_that_returns_may_use_the_client_and_ends_no_wait(self):
        child = self.stuck("""
        import signal
        signal.signal(signal.SIGALRM, lambda *_: behind.finish())
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        print(ahead.pull(table, [1]).item())
        """)
        self.assertEqual(self.output(child), "1.0\n")

    def test_a_forked_child_is_told_and_its_exit_harms_nobody(self):
        child = self.stuck("""
        import os, sys
        pull = ahead.pull_async(table, [1])
        if os.fork() == 0:
            for call in (pull.wait, client.tables, ahead.barrier, lambda: next(table.scan())):
                try:
                    call()
                except chainring.Error as error:
                    print("forked" in str(error))
            with client, ahead, chainring.connect() as own:
                own.table(table.name).push([2], [5])
            del behind, pull
            sys.exit()
        print(os.wait()[1], pull.done())
        behind.next_iteration()
        print(pull.wait().item(), table.pull([2]).item())
        """)
        self.assertEqual(self.output(child), "True\n" * 4 + "0 False\n1.0 5.0\n")

    def test_exit_flushes_and_runs_callbacks_while_threads_wait(self):
        child = self.stuck("""
        import contextlib, threading

        def keep_pulling():
            while True:
                with contextlib.suppress(chainring.Error):
                    ahead.pull(table, [1])

        threading.Thread(target=keep_pulling, daemon=True).start()
        ahead.pull_async(table, [1]).then(lambda error, rows: print("called"))
        scan = table.scan()
        next(scan, None)
        for _ in range(100):
            table.push([2], [1]).then(lambda error: None)
        """)
        self.assertEqual(self.output(child), "called\n")
        assert_array_equal(self.table().pull([1, 2]), [[1], [100]])

    def test_a_callback_may_raise_or_close_the_client(self):
        child = self.stuck("""
        import threading
        closed = threading.Event()
        pull = ahead.pull_async(table, [1])
        pull.then(lambda error, rows: 1 / 0)
        pull.then(lambda error, rows: (client.close(), closed.set()))
        behind.next_iteration()
        closed.wait()
        """)
        _, errors = child.communicate(timeout=120)
        self.assertEqual(child.returncode, 0)
        self.assertIn("ZeroDivisionError", errors)


class Exit(ClusterCase):
    # `lose` makes a push that the servers refuse, and does not wait for it.
    PUSH = """
        import multiprocessing, os, sys
        def lose(client):
            table = client.table("{name}")
            table.push([1], [1])
            table.set([2], [3e38])
            return table.push([2], [3e38])
    """

    def run_script(self, text):
        child = self.script(textwrap.dedent(self.PUSH.format(name=self.name)) + text)
        out, errors = child.communicate(timeout=120)
        return child.returncode, out, errors

    def test_a_push_that_failed_unseen_fails_the_process(self):
        cases = {
            "client = chainring.connect(); lose(client)": 1,
            "lose(chainring.connect())": 1,
            "client = chainring.connect(); lose(client); sys.exit(0)": 1,
            "client = chainring.connect(); lose(client); sys.exit(7)": 7,
            "with chainring.connect() as client: lose(client); sys.exit(0)": 1,
            "try:\n with chainring.connect() as client: lose(client); 1 / 0\nexcept: pass": 1,
        }
        for text, expected in cases.items():
            with self.subTest(text):
                status, _, errors = self.run_script(text)
                self.assertEqual(status, expected)
                self.assertIn("overflow key 2", errors)
        self.assertEqual(self.table().pull([1]).item(), len(cases))

    def test_a_failure_that_the_program_caught_does_not(self):
        for call in ("lose(client).wait()", "lose(client); lose(client); client.flush()"):
            with self.subTest(call):
                text = f"client = chainring.connect()\ntry: {call}\nexcept chainring.Error: pass"
                self.assertEqual(self.run_script(text), (0, "", ""))

    def test_a_push_that_cannot_be_flushed_fails_the_process(self):
        cluster = self.enterContext(start_cluster())
        child = self.script(f"""
        client = chainring.connect("{cluster.address}", timeout=2)
        table = client.table("t")
        table.push([1], [1]).wait(60)
        input("ready\\n")
        table.push([1], [1])
        """)
        child.stdout.readline()
        cluster.kill_server(0)
        _, errors = child.communicate("\n", timeout=120)
        self.assertEqual(child.returncode, 1)
        self.assertIn("not acknowledged", errors)

    def test_a_forked_child_answers_for_its_own_pushes_and_no_others(self):
        status, out, _ = self.run_script(
            textwrap.dedent("""
            import threading
            def keep_open():
                global kept
                kept = chainring.connect()
                lose(kept)
            def leave_to_a_thread():
                client = chainring.connect()
                main = threading.main_thread()
                threading.Thread(target=lambda: (main.join(), lose(client))).start()

            lose(chainring.connect())
            if os.fork() == 0:
                sys.exit()
            print(os.wait()[1])
            for target in (chainring.connect, keep_open, leave_to_a_thread):
                child = multiprocessing.get_context("fork").Process(target=target)
                child.start()
                child.join()
                print(child.exitcode)
            """)
        )
        self.assertEqual((status, out.split()), (1, ["0", "0", "1", "1"]))
        self.assertEqual(self.table().pull([1]).item(), 3)

    def test_a_sequential_group_fails_unless_its_rank_ends_well(self):
        cases = {
            "pass": False,
            "with worker: sys.exit(0)": False,
            "with worker: sys.exit(3)": True,
            "with worker: 1 / 0": True,
            "with client: 1 / 0": True,
            "1 / 0": True,
            "os.kill(os.getpid(), 9)": True,
        }
        for number, (ending, fails) in enumerate(cases.items()):
            with self.subTest(ending):
                name = f"{self.name}{number}"
                self.script(f"""
                import os, sys
                client = chainring.connect()
                worker = client.join("{name}", 2, rank=1)
                worker.push(client.table("{name}", delay="sequential"), [1], [10])
                {ending}
                """)
                client = chainring.connect(self.cluster.address, timeout=120)
                table = client.table(name, delay="sequential")
                worker = client.join(name, 2, rank=0)

                def step(worker=worker, table=table):
                    worker.push(table, [1], [1])
                    worker.next_iteration()
                    return worker.pull(table, [1]).item()

                if fails:
                    self.assertRaisesRegex(chainring.SessionEnded, r"rank 1 \(", step)
                    self.assertRaisesRegex(chainring.SessionEnded, r"rank 1 \(", client.close)
                    self.assertEqual(self.client.open_table(name).pull([1]).item(), 0)
                else:
                    self.assertEqual(step(), 11)
                    client.close()


class LocalClusters(ClusterCase):
    def test_replicas_are_capped(self):
        self.assertEqual(self.cluster.status()["replicas"], 1)

    def test_nothing_is_lost_through_kills_and_restarts_and_nothing_is_left(self):
        with start_cluster(3) as cluster, chainring.connect(cluster.address) as client:
            table = client.table("counts")
            for victim in range(3):
                push = table.push(range(100), [1] * 100)
                cluster.kill_server(victim)
                push.wait()
                self.assertIsNone(cluster.servers[victim].pid)
                cluster.restart_server(victim)
                cluster.wait_healthy()
            assert_array_equal(table.pull(range(100)), [[3]] * 100)
            pids = [process.pid for process in (cluster.manager, *cluster.servers)]
        self.assertTrue(all(map(has_ended, pids)))
        self.assertFalse(cluster.dir.exists())
        self.assertRaisesRegex(chainring.Error, "stopped", cluster.restart_server, 0)

    def test_a_given_folder_is_kept_and_a_secret_is_needed(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        secret = folder / "secret"
        secret.touch(0o600)
        secret.write_text("0123456789abcdef" * 2)
        for total in (1, 2):
            with start_cluster(dir=folder / "store", secret_file=secret) as cluster:
                self.assertRaises(chainring.ConnectionError, chainring.connect, cluster.address)
                with chainring.connect(cluster.address, secret_file=secret) as client:
                    self.assertEqual(client.table("t").push_pull([1], [1]).wait().item(), total)

    def test_plaintext_is_an_option_or_a_variable_and_is_needed_at_both_ends(self):
        secret = Path(self.enterContext(tempfile.TemporaryDirectory())) / "secret"
        secret.write_text("0123456789abcdef")
        address = self.enterContext(start_cluster(secret_file=secret, plaintext=True)).address
        with self.assertRaisesRegex(chainring.ConnectionError, "--plaintext"):
            chainring.connect(address, secret_file=secret)
        with chainring.connect(address, secret_file=secret, plaintext=True) as client:
            client.table("t").push([1], [2]).wait()
        variables = {"CHAINRING_MANAGER": address, "CHAINRING_SECRET_FILE": str(secret)}
        with mock.patch.dict(os.environ, variables, CHAINRING_PLAINTEXT="on"):
            with chainring.connect() as client:
                self.assertEqual(client.table("t").pull([1]).item(), 2)
            os.environ["CHAINRING_PLAINTEXT"] = "perhaps"
            self.assertRaisesRegex(chainring.InvalidArgument, "PLAINTEXT", chainring.connect)

    def test_the_read_only_secret_opens_a_table_that_exists_and_says_why_not_another(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in ("full", "read"):
            (folder / name).touch(0o600)
            (folder / name).write_text(name * 8)
        readers = ["--read-secret-file", folder / "read"]
        cluster = chainring.local_cluster(
            1, secret_file=folder / "full", manager_args=[*PATIENT, *readers], server_args=readers
        )
        self.enterContext(cluster)
        with chainring.connect(cluster.address, secret_file=folder / "full") as client:
            client.table("t", updater=chainring.Sgd(lr=1)).push([1], [-5])
        with chainring.connect(cluster.address, secret_file=folder / "read") as client:
            for rate in (1, 2):
                table = client.table("t", updater=chainring.Sgd(lr=rate))
                self.assertEqual(table.pull([1]).item(), 5)
                self.assertEqual(table.settings().updater.settings["lr"], 1)
            self.assertRaises(chainring.SettingsMismatch, client.table, "t", dim=2)
            self.assertRaisesRegex(chainring.Error, "no table 'u'.*read-only", client.table, "u")

    def test_servers_take_a_plugin_and_a_memory_limit(self):
        arguments = ["--plugin", os.environ["CHAINRING_TEST_PLUGIN"], "--memory-limit", "64M"]
        cluster = self.enterContext(start_cluster(server_args=arguments))
        with chainring.connect(cluster.address) as client:
            updater = chainring.Updater("clipped_momentum", {"lr": 1, "clip": 2})
            table = client.table("clipped", updater=updater)
            self.assertEqual(table.push_pull([1], [100]).wait().item(), -2)
            self.assertRaisesRegex(chainring.Error, "exploded", table.push([1], [1e9]).wait)
            wide = client.table("wide", dim=1024, dense_size=32 * 1024)
            rows = np.ones((1024, 1024), np.float32)
            with self.assertRaises(chainring.ResourceExhausted):
                for first in range(0, 32 * 1024, 1024):
                    wide.push_range(first, rows).wait()

    def test_servers_share_the_cores_out_unless_given_threads(self):
        def threads(*server_args):
            with (
                start_cluster(2, server_args=server_args) as cluster,
                chainring.connect(cluster.address) as client,
            ):
                return max(server["threads"] for server in client.status()["servers"])

        self.assertLessEqual(threads(), max(len(os.sched_getaffinity(0)) // 2, 1))
        self.assertEqual(threads("--threads", 3), 3)

    def test_a_bad_server_argument_is_named(self):
        with self.assertRaisesRegex(chainring.InvalidArgument, "--memory-limit"):
            start_cluster(server_args=["--memory-limit", "plenty"])

    def test_a_killed_interpreter_leaves_nothing_even_if_it_had_forked(self):
        child = self.script(
            """
        import os, sys
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool:
            cluster = pool.submit(chainring.local_cluster, 1).result()
        if os.fork() == 0:
            with cluster:
                sys.exit()
        os.wait()
        cluster.wait_healthy()
        if os.fork() != 0:
            print(cluster.dir, cluster.manager.pid, cluster.servers[0].pid)
        sys.stdin.read()
        """,
            CHAINRING_SECRET_FILE="of another cluster",
        )
        folder, *pids = child.stdout.readline().split()
        self.assertTrue(os.path.exists(folder))
        child.send_signal(signal.SIGKILL)
        until(lambda: all(map(has_ended, pids)) and not os.path.exists(folder))
