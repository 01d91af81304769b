"""Starting, stopping, killing and misconfiguring real processes."""

import json
import os
import random
import shlex
import shutil
import signal
import unittest
from collections import Counter
from pathlib import Path

from cluster import Cluster, read_line, run, wait_until
from support import PATIENT, Case, alive

SMALL = ["--arcs", 8, *PATIENT]
ROWS = "".join(f"{key} {key}\n" for key in range(100))


def filled(cluster):
    cluster.run("table", "create", "t")
    cluster.run("push", "t", stdin=ROWS)
    return cluster


class Faults(Case):
    def test_every_acknowledged_push_is_there_once_after_sigkill_of_everything(self):
        rng = random.Random(2)
        for durability in ("log", "fsync"):
            with Cluster(manager_flags=[*SMALL, "--durability", durability]) as cluster:
                cluster.run("table", "create", "t")
                expected = Counter()
                for _ in range(2):
                    for _ in range(3):
                        keys = [rng.randrange(3000) for _ in range(2000)]
                        cluster.run("push", "t", stdin="".join(f"{key} 1\n" for key in keys))
                        expected.update(keys)
                    cluster.kill_all()
                    cluster.start_all()
                    cluster.wait_healthy()
                    self.assertEqual(cluster.pull_all("t"), {k: [n] for k, n in expected.items()})
                self.assertTrue(cluster.json("verify")["identical"])

    def test_a_running_push_outlives_sigkill_of_everything(self):
        with Cluster(manager_flags=SMALL) as cluster:
            self.assert_pushes_survive(cluster, lambda: (cluster.kill_all(), cluster.start_all()))

    def test_status_follows_a_death_and_a_return(self):
        with Cluster(manager_flags=SMALL) as cluster:
            status = filled(cluster).status()
            self.assertTrue(status["healthy"])
            self.assertEqual([(t["name"], t["rows"]) for t in status["tables"]], [("t", 100)])
            for field, total in {"arcs_led": 8, "arcs_held": 24, "rows_led": 100}.items():
                self.assertEqual(sum(server[field] for server in status["servers"]), total)
            victim = cluster.servers[1]
            self.assertEqual(cluster.status_of(victim)["address"], victim.address)

            self.assert_pushes_survive(cluster, victim.kill)
            entry = cluster.status_of(victim)
            self.assertEqual((entry["state"], entry["arcs_held"]), ("down", 0))
            text = cluster.run("status").stdout
            self.assertIn("NOT healthy", text)
            self.assertIn(cluster.status()["problems"][0].split()[0], text)
            done = cluster.run("status", "--wait-healthy", 0.1, "--json", check=False)
            self.assert_error(done, 1, "not healthy after 0.1 s")
            self.assertFalse(json.loads(done.stdout)["healthy"])

            victim.start()
            cluster.wait_healthy()
            self.assertEqual(cluster.status_of(victim)["id"], entry["id"])
            self.assertIn("24 replicas of 8 arcs: all agree", cluster.run("verify").stdout)

    def test_drain_and_sigterm_move_the_only_copy(self):
        with Cluster(3, replicas=1, manager_flags=SMALL) as cluster:
            drained, leaving, last = filled(cluster).servers
            cluster.run("drain", cluster.status_of(drained)["id"])
            entry = cluster.status_of(drained)
            self.assertEqual((entry["state"], entry["arcs_held"]), ("draining", 0))
            self.assertEqual(drained.kill(signal.SIGINT), 0)
            self.assertEqual(leaving.kill(signal.SIGTERM), 0)
            self.assertEqual(cluster.status_of(last)["rows_led"], 100)
            self.assertEqual(cluster.run("pull", "t", "--all").stdout, ROWS)
            self.assert_error(cluster.run("drain", 99, check=False), 1, "99")
            self.assertEqual(cluster.manager.kill(signal.SIGTERM), 0)

    def test_a_second_signal_cuts_a_hand_over_short(self):
        with Cluster(2, replicas=1, manager_flags=SMALL) as cluster:
            leaving, frozen = filled(cluster).servers
            frozen.send(signal.SIGSTOP)
            leaving.send(signal.SIGTERM)
            wait_until(lambda: "handing over" in leaving.log.read_text(), "the first signal")
            self.assertTrue(leaving.running)
            self.assertEqual(leaving.kill(signal.SIGTERM), 0)
            frozen.send(signal.SIGCONT)
            leaving.start()
            self.assertEqual(cluster.run("pull", "t", "--all").stdout, ROWS)

    def test_revive_gives_up_only_what_it_is_told_to(self):
        with Cluster(2, replicas=1, manager_flags=[*SMALL, "--rebuild-after", 0]) as cluster:
            lost = filled(cluster).servers[0]
            before = cluster.status_of(lost)
            lost.kill()
            wait_until(lambda: cluster.status_of(lost)["state"] == "down", "the death")
            done = cluster.run("push", "t", "--timeout", 1, stdin=ROWS, check=False)
            self.assert_error(done, 1, "arc", "may or may not")
            cluster.run("revive", check=False)
            self.assertEqual(cluster.status_of(lost)["arcs_held"], before["arcs_held"])

            revived = cluster.json("revive", "--empty")["revived"]
            self.assertEqual(len(revived), before["arcs_held"])
            cluster.wait_healthy()
            self.assertEqual(len(cluster.pull_all("t")), 100 - before["rows_led"])
            self.assertNotEqual(cluster.run("revive", "--arc", "0,8", check=False).returncode, 0)

    def test_recover_rebuilds_the_managers_store(self):
        with Cluster(manager_flags=SMALL) as cluster:
            lost = filled(cluster).status_of(cluster.servers[2])["id"]
            cluster.manager.kill()
            cluster.servers[2].kill()
            shutil.rmtree(cluster.manager.folder)
            cluster.manager.start("--recover", "--lost", lost)
            self.assertEqual(cluster.run("pull", "t", "--all").stdout, ROWS)


class Mistakes(Case):
    def test_busy_port(self):
        busy = self.held_port(listening=True)
        for command in (["manager"], ["up"], ["server", "--manager", busy]):
            done = run(*command, "--dir", self.folder / command[0], "--listen", busy, check=False)
            self.assert_error(done, 1, busy, "in use")

    def test_unreachable_or_silent_manager(self):
        for listening in (False, True):
            address = self.held_port(listening)
            done = run("status", "--manager", address, "--timeout", 0.2, check=False)
            self.assert_error(done, 1, address, "check", "running")

    def test_folders_that_are_taken(self):
        with Cluster(1, manager_flags=SMALL) as ours, Cluster(1, manager_flags=SMALL) as theirs:
            server = filled(theirs).servers[0]
            as_ours = ["server", "--dir", server.folder, "--manager", ours.address]
            locked = [self.start(*as_ours), self.start("status", "--dir", theirs.folder)]
            for process in locked:
                self.assert_error(self.finish(process), 1, "locked", after_logs=True)
            server.kill()
            done = run(*as_ours, check=False)
            self.assert_error(done, 1, "cluster", after_logs=True)
            self.assertTrue(ours.manager.running)
            done = run("manager", "--dir", server.folder, "--listen", "127.0.0.1:0", check=False)
            self.assert_error(done, 1, "belongs to a server", after_logs=True)
            done = run("table", "create", "t", "--dir", server.folder, check=False)
            self.assert_error(done, 1, "one manager or server")
            server.start()
            self.assertEqual(theirs.run("pull", "t", "--all").stdout, ROWS)

    def test_too_few_servers(self):
        with Cluster(1, replicas=3, manager_flags=SMALL, wait=False) as cluster:
            self.assertIn("--replicas", cluster.run("status").stdout)
            done = cluster.run("table", "create", "t", "--timeout", 1, check=False)
            if done.returncode == 0:
                done = cluster.run("push", "t", "--timeout", 1, stdin="1 1\n", check=False)
            self.assert_error(done, 1, "--replicas")

    def test_secrets(self):
        right = ["--secret-file", self.write("right", "open sesame, I say\n")]
        wrong = ["--secret-file", self.write("wrong", "open barley, I say\n")]
        with Cluster(1, manager_flags=right, server_flags=right, client_flags=right) as cluster:
            filled(cluster)
            for flags in (wrong, []):
                done = run("status", "--manager", cluster.address, *flags, check=False)
                self.assert_error(done, 1, "secret")
            done = cluster.run("status", "--secret-file", self.folder / "absent", check=False)
            self.assert_error(done, 2, "absent")
            for process in cluster.processes:
                self.assertNotIn("sesame", process.log.read_text())

    @unittest.skipIf(
        any(Path("/sys/class/infiniband").glob("*")), "not for this run: there is an RDMA device"
    )
    def test_verbs_with_no_device(self):
        with Cluster(1, manager_flags=SMALL) as cluster:
            self.assertEqual(cluster.status()["servers"][0]["transport"], "tcp")
            self.assertIn("over TCP only", cluster.servers[0].log.read_text())
            for command in (
                ["status", "--manager", cluster.address],
                ["server", "--manager", cluster.address, "--dir", self.folder / "server"],
                ["up", "--listen", "127.0.0.1:0", "--dir", self.folder / "up"],
            ):
                done = run(*command, "--transport", "verbs", check=False)
                self.assert_error(done, 1, "RDMA device", "--transport tcp")

    def test_settings_are_stored_and_arcs_are_fixed(self):
        flags = ["--min-copies=1", "--durability=async", "--flush-seconds=2.5", "--copy-rate=1.5M"]
        with Cluster(1, manager_flags=[*SMALL, *flags], server_flags=["--zone", "a"]) as cluster:
            cluster.manager.flags = []
            cluster.manager.restart()
            status = cluster.wait_healthy()
            expected = {"arcs": 8, "replicas": 1, "min_copies": 1, "durability": "async"}
            expected |= {"flush_seconds": 2.5, "failure_timeout": 30, "copy_rate": 3 << 19}
            self.assertLessEqual(expected.items(), status.items())
            self.assertEqual(status["servers"][0]["zone"], "a")
            cluster.manager.kill()
            again = ["--dir", cluster.manager.folder, "--listen", "127.0.0.1:0", "--arcs", 16]
            self.assert_error(run("manager", *again, check=False), 2, "arcs", 16, 8)


class OneMachine(Case):
    def up(self, *flags):
        process = self.start("up", "--dir", self.folder, "--listen", "127.0.0.1:0", *flags)
        address = read_line(process.stdout)
        self.assertRegex(address, r"^127\.0\.0\.1:\d+$")
        self.assertIn("healthy", read_line(process.stderr))
        self.client = ["--manager", address]
        return process

    def status(self, *flags):
        return json.loads(run("status", "--json", *self.client, *flags).stdout)

    def test_up_tells_how_to_restart_a_dead_child_and_stops_cleanly(self):
        secret = ["--secret-file", self.write("it's secret", "open sesame, I say")]
        up = self.up(*SMALL, "--threads", 2, *secret)
        status = self.status(*secret)
        self.assertEqual((status["healthy"], status["replicas"], status["arcs"]), (True, 3, 8))
        self.assertEqual([server["threads"] for server in status["servers"]], [2, 2, 2])

        pids = [server["pid"] for server in status["servers"]]
        os.kill(pids[0], signal.SIGKILL)
        self.assertIn(f"(pid {pids[0]}) was ended by signal 9", read_line(up.stderr))
        again = self.spawn(shlex.split(read_line(up.stderr)))

        def back():
            status = self.status(*secret)
            return status["healthy"] and status["servers"][0]["pid"] == again.pid

        wait_until(back, "the restarted server")
        up.send_signal(signal.SIGINT)
        done = self.finish(up)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        self.assertFalse(any(map(alive, pids)))
        self.assertIn("stopped", (self.folder / "manager.log").read_text())

    def test_children_die_with_up(self):
        up = self.up("--servers", 2, "--replicas", 5, *SMALL)
        status = self.status()
        self.assertEqual(status["replicas"], 2)
        run("table", "create", "t", *self.client)
        run("push", "t", *self.client, stdin=ROWS)
        up.kill()
        wait_until(lambda: not any(alive(s["pid"]) for s in status["servers"]), "their deaths")
        self.assertEqual(run("pull", "t", "--all", "--dir", self.folder).stdout, ROWS)

    def test_a_folder_works_embedded_and_with_up_and_can_grow(self):
        embedded = ["--dir", self.folder]
        done = [run("table", "create", "t", *embedded), run(*embedded, "push", "t", stdin=ROWS)]
        self.assertEqual([(each.stdout, each.stderr) for each in done], [("", "")] * 2)
        for flags, size in [([], 1), (["--servers", 3], 3)]:
            up = self.up(*flags, *PATIENT)
            status = self.status()
            self.assertEqual((len(status["servers"]), status["replicas"]), (size, size))
            self.assertEqual(run("pull", "t", "--all", *self.client).stdout, ROWS)
            up.terminate()
            self.assertEqual(self.finish(up).returncode, 0)
        done = run("pull", "t", "--all", *embedded)
        self.assertEqual((done.stdout, done.stderr), (ROWS, ""))
        self.assertIn("192 replicas", run("verify", *embedded).stdout)
        done = run("up", *embedded, "--listen", "127.0.0.1:0", "--servers", 2, check=False)
        self.assert_error(done, 2, "has 3 servers")

    def test_only_commands_that_create_make_a_cluster(self):
        rows = self.write("rows", "1 1:1\n")
        absent = self.folder / "absent"
        for command in ("status", "verify", "table list", "pull t 1", "push t", f"predict {rows}"):
            self.assert_error(run(*command.split(), "--dir", absent, check=False), 1, "no cluster")
        self.assertFalse(absent.exists())
        self.assert_error(run("table", "create", "t", "--dir", rows, check=False), 1, rows)
