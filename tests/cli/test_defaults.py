"""What processes make of their machine unless told otherwise: its cores and its memory."""

import json
import os
import re
import subprocess
import unittest
from pathlib import Path

from cluster import Arg, Cluster, Host, read_line, run, shares_memory, wait_until
from support import PATIENT, Case

SMALL = ["--arcs", 8, *PATIENT]
CORES = [str(core) for core in sorted(os.sched_getaffinity(0))]
TWO_CORES = ["taskset", "-c", ",".join(CORES[:2])]


class SharedMemory(Case):
    def test_it_is_used_by_default_and_not_with_transport_tcp(self) -> None:
        tcp: list[Arg] = ["--transport", "tcp"]
        for servers, client in (([], []), ([], tcp), (tcp, [])):
            with (
                self.subTest(servers=servers, client=client),
                Cluster(2, manager_flags=SMALL, server_flags=servers) as cluster,
            ):
                cluster.run("table", "create", "t")
                push = self.spawn(cluster.command("push", "t", *client))
                push.stdin.write(b"7 1\n")
                wait_until(lambda: cluster.pull_all("t") == {7: [1]}, "the push")
                self.assertEqual(shares_memory(push.pid), not servers and not client)
                for server in cluster.servers:
                    self.assertEqual(shares_memory(server.pid), not servers)
                self.assertFalse(shares_memory(cluster.manager.pid))


@unittest.skipIf(len(CORES) < 2, "not for this run: it needs two cores")
class Threads(Case):
    def threads_of_server(self, prefix: list[str], *flags: Arg) -> int:
        with Cluster(0, replicas=1, manager_flags=SMALL, wait=False) as cluster:
            cluster.add_server(Host(prefix=prefix), flags)
            return int(cluster.wait_healthy()["servers"][0]["threads"])

    def test_a_server_uses_the_cores_of_its_affinity_mask(self) -> None:
        self.assertEqual(self.threads_of_server(TWO_CORES), 2)
        self.assertEqual(self.threads_of_server(["taskset", "-c", CORES[0]]), 1)

    def test_flags_change_that(self) -> None:
        self.assertEqual(self.threads_of_server(TWO_CORES, "--threads", 3), 3)
        self.assertEqual(self.threads_of_server(TWO_CORES, "--share-cores", 2), 1)
        self.assertEqual(self.threads_of_server(TWO_CORES, "--memory-limit", "100M"), 1)

    def test_a_server_keeps_within_the_quota_of_its_cgroup(self) -> None:
        private = ["unshare", "--mount", "sh", "-c"]
        mount = "mount -t tmpfs none /sys/fs/cgroup"
        if subprocess.run([*private, mount], capture_output=True, check=False).returncode != 0:
            self.skipTest("only root can make a mount namespace")
        if "0::" not in Path("/proc/self/cgroup").read_text():
            self.skipTest("not for this run: it needs version 2 of cgroups")
        for quota, threads in (("max", 2), (150_000, 2), (100_000, 1), (20_000, 1)):
            script = f'{mount} && echo {quota} 100000 > /sys/fs/cgroup/cpu.max && exec "$@"'
            with self.subTest(quota):
                prefix = [*TWO_CORES, *private, script, "sh"]
                self.assertEqual(self.threads_of_server(prefix), threads)

    def test_up_and_dir_share_the_cores_out(self) -> None:
        host = Host(prefix=TWO_CORES)
        for servers, threads in ((1, [2]), (2, [1, 1])):
            folder = ["--dir", self.folder / str(servers)]
            flags = ["--listen", "127.0.0.1:0", "--servers", servers, *SMALL]
            up = self.spawn(host.command("up", *folder, *flags))
            running = run("status", "--json", "--manager", read_line(up.stdout))
            up.terminate()
            self.finish(up)
            for done in (running, run("status", "--json", *folder, host=host)):
                status = json.loads(done.stdout)
                self.assertEqual([server["threads"] for server in status["servers"]], threads)


class MemoryLimit(Case):
    def limit_mib(self, prefix: list[str], *flags: Arg) -> int:
        with Cluster(0, replicas=1, manager_flags=SMALL, wait=False) as cluster:
            log = cluster.add_server(Host(prefix=prefix), flags).log.read_text()
        return int(re.search(r"the memory limit is (\d+) MiB", log)[1])

    def test_servers_share_the_default_out_and_the_flag_overrides_it(self) -> None:
        whole = self.limit_mib([])
        self.assertEqual(self.limit_mib([], "--share-cores", 2), whole // 2)
        self.assertEqual(self.limit_mib([], "--share-cores", 2, "--memory-limit", "1G"), 1024)

    def test_it_is_the_least_along_the_cgroups_path_or_else_most_of_the_machine(self) -> None:
        private = ["unshare", "--mount", "sh", "-c"]
        mount = "mount -t tmpfs none /sys/fs/cgroup"
        if subprocess.run([*private, mount], capture_output=True, check=False).returncode != 0:
            self.skipTest("only root can make a mount namespace")
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        files = {"": ("memory.max", "max"), "memory": ("memory.limit_in_bytes", 2**63 - 4096)}
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        groups = [(controller, path) for _, controller, path in lines if controller in files]
        self.assertTrue(groups)
        for controller, path in groups:
            file, none = files[controller]
            root = f"/sys/fs/cgroup/{controller}"
            for own, of_root, expected in (
                (none, none, machine // 4 * 3 >> 20),
                (900 << 20, 700 << 20, 700),
            ):
                script = f"{mount} && mkdir -p '{root}{path}' && echo {own} > '{root}{path}/{file}'"
                script += f' && echo {of_root} > {root}/{file} && exec "$@"'
                with self.subTest(controller=controller, limit=of_root):
                    self.assertEqual(self.limit_mib([*private, script, "sh"]), expected)
