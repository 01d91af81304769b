"""`chainring launch` under launchers that number their processes, and through a server's crash.

The variables are set here. tests/launchers/ has the real launchers set them.
"""

import json
import os
import signal

from cluster import BINARY, read_line, run, wait_until
from support import PATIENT, Case, alive


def torchrun(rank, size):
    return {
        "TORCHELASTIC_RUN_ID": "none",
        "RANK": rank,
        "WORLD_SIZE": size,
        "LOCAL_WORLD_SIZE": size,
        "GROUP_WORLD_SIZE": 1,
    }


def mpirun(rank, size):
    return {
        "OMPI_COMM_WORLD_RANK": rank,
        "OMPI_COMM_WORLD_SIZE": size,
        "OMPI_COMM_WORLD_LOCAL_SIZE": size,
    }


def srun(rank, size, nodes=1, hosts="node1"):
    return {
        "SLURM_PROCID": rank,
        "SLURM_STEP_NUM_TASKS": size,
        "SLURM_STEP_NUM_NODES": nodes,
        "SLURM_STEP_NODELIST": hosts,
    }


class Ranks(Case):
    def setUp(self):
        super().setUp()
        self.address = self.held_port(listening=False, shared=True)

    def launch(self, variables, *args):
        variables = {"DMLC_PS_ROOT_PORT": self.address.partition(":")[2]} | variables
        env = os.environ | {name: str(value) for name, value in variables.items()}
        return self.start("launch", "--arcs", 4, *PATIENT, *args, env=env, cwd=self.folder)

    def ask(self, *args, **options):
        return run(*args, "--manager", self.address, "--timeout", 100, **options).stdout

    def servers(self):
        return json.loads(self.ask("status", "--json"))["servers"]

    def test_each_launcher_gives_ranks_and_the_innermost_counts(self):
        script = 'echo $CHAINRING_RANK $CHAINRING_GROUP_SIZE $CHAINRING_MANAGER; "$0" status --json'
        for launcher, size, flags, servers in [
            (torchrun, 2, [], 2),
            (mpirun, 4, [], 3),
            (srun, 3, ["--servers", 1], 1),
        ]:
            with self.subTest(launcher.__name__):
                line = [*flags, "--", "sh", "-c", script, BINARY]
                job = [self.launch(srun(0, 1) | launcher(r, size), *line) for r in range(size)]
                for rank, done in enumerate(map(self.finish, job)):
                    self.assertEqual((done.returncode, done.stderr), (0, ""))
                    told, _, status = done.stdout.partition("\n")
                    self.assertEqual(told, f"{rank} {size} {self.address}")
                    zones = [server["zone"] for server in json.loads(status)["servers"]]
                    self.assertEqual(zones, [os.uname().nodename] * servers)
                self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_server_that_crashes_is_started_again_on_its_store(self):
        line = ["--zone", "rack 1", "--", "sh", "-c", "echo; exec cat"]
        rank = self.launch(mpirun(0, 1), *line)
        read_line(rank.stdout)
        self.ask("table", "create", "t")
        for crashes in (1, 2):
            self.ask("push", "t", stdin="7 1\n")
            [old] = self.servers()
            os.kill(old["pid"], signal.SIGKILL)
            wait_until(lambda old=old: self.servers()[0]["pid"] != old["pid"], "another start")
            self.assertEqual(self.ask("pull", "t", 7), f"7 {crashes}\n")
        [server] = self.servers()
        self.assertEqual(server["zone"], "rack 1")
        done = self.finish(rank)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(done.stderr.count("signal 9 (Killed); starting it again"), 2)
        self.assertFalse(alive(server["pid"]))

    def test_a_server_does_not_outlive_its_launcher(self):
        rank = self.launch(mpirun(0, 1), "--", "sh", "-c", "echo; exec cat")
        read_line(rank.stdout)
        [server] = self.servers()
        rank.kill()
        wait_until(lambda: not alive(server["pid"]), "the server's end")

    def test_a_failed_command_ends_its_rank_at_once(self):
        line = ["--", "sh", "-c", '[ "$CHAINRING_RANK" = 0 ] && exec cat; exit 7']
        job = [self.launch(mpirun(rank, 2), *line) for rank in range(2)]
        self.assertEqual(self.finish(job[1]).returncode, 7)
        job[0].terminate()

    def test_a_server_that_cannot_start_fails_the_job(self):
        done = self.finish(self.launch(mpirun(0, 1), "--plugin", "absent.so", "--", "true"))
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("absent.so", done.stderr)

    def test_the_scheduler_is_on_the_first_of_slurms_hosts(self):
        variables = srun(1, 2, nodes=2, hosts="127.[3-4].0.[9,11-12],127.0.0.1")
        done = self.finish(self.launch(variables, "--start-timeout", 0.1, "--", "true"))
        self.assert_error(done, 1, "has not started at 127.3.0.9:")

    def test_mistakes(self):
        for variables, flags, word in [
            (mpirun(2, 2), [], "OMPI_COMM_WORLD_RANK"),
            (mpirun(0, 2) | {"OMPI_COMM_WORLD_LOCAL_SIZE": 1}, [], "MASTER_ADDR"),
            (torchrun(0, 2), ["--servers", 3], "--servers 3"),
        ]:
            with self.subTest(word):
                self.assert_error(
                    self.finish(self.launch(variables, *flags, "--", "true")), 2, word
                )
