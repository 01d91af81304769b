"""Secrets, TLS, addresses and versions, with real processes."""

import errno
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import threading
import unittest

from cluster import BINARY, PATIENCE_SECONDS, Cluster, read_line, run, wait_until
from support import PATIENT, Case

SMALL = ["--arcs", 4, *PATIENT]
SECRET = "open sesame, I say"
ROWS = "1 2\n7 3\n"
# Of a block that is kept for documentation, so no machine has it, and binding it fails.
ELSEWHERE = "203.0.113.77:0"


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            return False
        raise
    return True


def split(address):
    host, _, port = address.rpartition(":")
    return host, int(port)


class Access(Case):
    def certify(self, names):
        """The flags of a daemon, and of a client. The commands are those of docs/security.md."""
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1"
        for rest in (
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            "-subj /CN=node -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key "
            f"-addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
        ):
            command = f"{new} {rest}".split()
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        client = ["--tls-ca", self.folder / "ca.pem"]
        own = ["--tls-cert", self.folder / "node.pem", "--tls-key", self.folder / "node.key"]
        return [*own, *client], client

    def up(self, listen, *flags):
        up = self.start("up", "--dir", self.folder / "up", "--listen", listen, *SMALL, *flags)
        address = read_line(up.stdout)
        if not address:
            self.fail(self.finish(up).stderr)
        return up, address

    def assert_works(self, *client):
        run("table", "create", "t", *client)
        run("push", "t", *client, stdin=ROWS)
        self.assertEqual(run("pull", "t", "--all", *client).stdout, ROWS)
        return [
            s["address"] for s in json.loads(run("status", "--json", *client).stdout)["servers"]
        ]

    def test_listening_beyond_loopback_takes_a_secret_or_insecure(self):
        secret = ["--secret-file", self.write("secret", SECRET)]
        for role in (["manager"], ["server", "--manager", "127.0.0.1:1"], ["up"]):
            with self.subTest(role[0]):
                command = [*role, "--dir", self.folder / role[0], "--listen", ELSEWHERE]
                self.assert_error(run(*command, check=False), 2, "--secret-file", "--insecure")
                self.assertFalse((self.folder / role[0]).exists())
                for flags in (secret, ["--insecure"]):
                    done = run(*command, *flags, check=False)
                    self.assert_error(done, 2, "no such address", after_logs=True)

    def test_the_read_only_secret_reads_and_nothing_else(self):
        full = ["--secret-file", self.write("full", SECRET)]
        daemon = [*full, "--read-secret-file", self.write("read", "open barley, I say")]
        flags = {"manager_flags": [*daemon, *SMALL], "server_flags": daemon, "client_flags": full}
        with Cluster(1, **flags) as cluster:
            self.assert_works("--manager", cluster.address, *full)
            reader = ["--manager", cluster.address, "--secret-file", self.folder / "read"]
            self.assertEqual(run("pull", "t", 1, 7, *reader).stdout, ROWS)
            self.assertEqual(run("pull", "t", "--all", *reader).stdout, ROWS)
            for command in ("push t", "table create u", "table drop t", "drain 1", "verify"):
                with self.subTest(command):
                    done = run(*command.split(), *reader, stdin=ROWS, check=False)
                    self.assert_error(done, 1, "read-only")
                    self.assertNotIn("timed out", done.stderr)
            done = run("server", "--dir", self.folder / "intruder", *reader, check=False)
            self.assert_error(done, 1, "read-only", after_logs=True)
            self.assertEqual(len(cluster.status()["servers"]), 1)
            self.assertEqual(cluster.pull_all("t"), {1: [2], 7: [3]})
            for process in cluster.processes:
                self.assertNotRegex(process.log.read_text(), "sesame|barley")

    def test_a_cluster_under_tls_by_name(self):
        daemon, trust = self.certify("DNS:localhost")
        secret = ["--secret-file", self.write("secret", SECRET)]
        up, address = self.up("localhost:0", "--servers", 2, "--threads", 2, *daemon, *secret)
        client = ["--manager", address, *secret]
        for server in self.assert_works(*client, *trust):
            self.assertEqual(split(server)[0], "localhost")

        self.assert_error(run("status", *client, check=False), 1, "needs TLS", "--tls-ca")
        log = self.folder / "up/manager.log"
        wait_until(lambda: "needs a --tls-ca" in log.read_text(), "the manager's complaint")
        by_number = ["--manager", f"127.0.0.1:{split(address)[1]}", *secret, *trust]
        self.assert_error(run("status", *by_number, check=False), 1, "certificate", "mismatch")
        done = run("server", "--dir", self.folder / "new", *client, *daemon, check=False)
        self.assert_error(done, 2, "is not for 127.0.0.1")
        up.send_signal(signal.SIGINT)
        self.assertEqual(self.finish(up).returncode, 0)

    def test_tls_against_a_plain_cluster_is_explained_at_both_ends(self):
        _, trust = self.certify("IP:127.0.0.1")
        with Cluster(0, replicas=1, wait=False) as cluster:
            self.assert_error(cluster.run("status", *trust, check=False), 1, "does not use TLS")
            wait_until(lambda: "uses TLS" in cluster.manager.log.read_text(), "the complaint")

    @unittest.skipUnless(has_ipv6(), "this machine has no IPv6")
    def test_ipv6_under_tls(self):
        daemon, trust = self.certify("IP:::1")
        _, address = self.up("[::1]:0", "--servers", 2, *daemon)
        for server in self.assert_works("--manager", address, *trust):
            self.assertEqual(split(server)[0], "[::1]")

    def forwarded_port(self):
        """The flags of a server behind it, as behind NAT; its address; and all that passes."""
        outer = self.enterContext(socket.create_server(("127.0.0.2", 0)))
        advertised = f"127.0.0.2:{outer.getsockname()[1]}"
        inner = self.held_port(listening=False, shared=True)
        forwarded = []

        def copy(source, target):
            with source:
                try:
                    while data := source.recv(65536):
                        forwarded.append(data)
                        target.sendall(data)
                except OSError:
                    pass  # The other direction has ended.

        def forward():
            try:
                while near := outer.accept()[0]:
                    far = socket.create_connection(split(inner))
                    for ends in ((near, far), (far, near)):
                        threading.Thread(target=copy, args=ends, daemon=True).start()
            except OSError:
                pass  # The test has.

        threading.Thread(target=forward, daemon=True).start()
        return ["--listen", inner, "--advertise", advertised], advertised, forwarded

    def test_a_server_is_reached_where_it_advertises(self):
        flags, advertised, forwarded = self.forwarded_port()
        with Cluster(0, replicas=1, manager_flags=SMALL, wait=False) as cluster:
            cluster.add_server(flags=flags)
            cluster.wait_healthy()
            self.assertEqual(self.assert_works("--manager", cluster.address), [advertised])
        self.assertTrue(forwarded)

    def test_a_secret_encrypts_unless_plaintext_is_asked_for(self):
        secret = ["--secret-file", self.write("secret", SECRET)]
        plaintext = [*secret, "--config", self.write("settings.toml", "plaintext = true")]
        key = 4242424242424242
        for access, other in ((secret, plaintext), (plaintext, secret)):
            behind, _, forwarded = self.forwarded_port()
            flags = {"manager_flags": [*access, *SMALL], "client_flags": access}
            with Cluster(0, replicas=1, wait=False, **flags) as cluster:
                cluster.add_server(flags=[*behind, *access])
                cluster.run("table", "create", "t")
                cluster.run("push", "t", stdin=f"{key} 1\n")
                self.assertEqual(struct.pack("<Q", key) in b"".join(forwarded), access is plaintext)

                done = run("status", "--manager", cluster.address, *other, check=False)
                self.assert_error(done, 1, "--plaintext to both")
                log = cluster.manager.log
                wait_until(lambda log=log: "--plaintext to" in log.read_text(), "the complaint")

    def test_up_passes_plaintext_on(self):
        access = ["--secret-file", self.write("secret", SECRET), "--plaintext"]
        _, address = self.up("127.0.0.1:0", "--servers", 1, *access)
        self.assert_works("--manager", address, *access)

    def test_a_short_secret_is_refused_before_anything_is_made(self):
        short = self.write("short", "x" * 15 + "\n")
        daemon = ["up", "--dir", self.folder / "up", "--listen", "127.0.0.1:0", "--secret-file"]
        for command in (
            [*daemon, short],
            [*daemon, self.write("secret", SECRET), "--read-secret-file", short],
            ["status", "--manager", self.held_port(listening=False), "--secret-file", short],
        ):
            self.assert_error(run(*command, check=False), 2, short, "at least 16")
        self.assertFalse((self.folder / "up").exists())

    def test_a_clusters_folder_is_private_but_a_shared_one_keeps_its_mode(self):
        self.addCleanup(os.umask, os.umask(0))
        folder = self.folder / "up"
        ours = [folder / name for name in ("manager", "manager.log", "server-1", "server-1.log")]
        for start in ("new", "opened to all", "shared"):
            up, _ = self.up("127.0.0.1:0", "--servers", 1)
            up.send_signal(signal.SIGINT)
            self.assertEqual(self.finish(up).returncode, 0)
            self.assertEqual([path for path in ours if path.stat().st_mode & 0o77], [], start)
            self.assertEqual(folder.stat().st_mode & 0o77, 0o77 if start == "shared" else 0, start)
            for path in (folder, *ours):
                path.chmod(0o777)
            if start == "opened to all":
                (folder / "notes.txt").touch()

    def test_another_version_is_refused_with_both_named(self):
        greeting = b"CHAINRNG" + struct.pack("<I", 99)
        with Cluster(0, replicas=1, wait=False) as cluster:
            with socket.create_connection(split(cluster.address), PATIENCE_SECONDS) as peer:
                peer.sendall(greeting)
                (ours,) = struct.unpack("<8xI", peer.recv(12, socket.MSG_WAITALL))
            both = f"version 99 and this process version {ours}"
            self.assertIn(both, cluster.manager.log.read_text())

        encrypting = ["status", "--secret-file", self.write("secret", SECRET)]
        for command in (["status"], encrypting, ["server", "--dir", self.folder / "server"]):
            with socket.create_server(("127.0.0.1", 0)) as newer:
                newer.settimeout(PATIENCE_SECONDS)
                process = self.start(*command, "--manager", f"127.0.0.1:{newer.getsockname()[1]}")
                with newer.accept()[0] as peer:
                    peer.sendall(greeting)
                    self.assert_error(self.finish(process), 1, both, after_logs=True)

    def test_a_manager_at_its_limit_says_so(self):
        flags = ["--max-connections", 1, *SMALL]
        with Cluster(0, replicas=1, manager_flags=flags, wait=False) as cluster:
            cluster.add_server(flags=["--threads", 1])
            wait_until(lambda: "server 1" in cluster.manager.log.read_text(), "the server")
            done = cluster.run("status", check=False)
            self.assert_error(done, 1, "limit of 1 connections", "--max-connections")


@unittest.skipUnless(os.geteuid() == 0 and shutil.which("setpriv"), "it takes root and setpriv")
class TwoUsers(Case):
    """Neither has an account, and so neither has a home unless HOME names one."""

    OWNER, OTHER = 54321, 54322

    def setUp(self):
        super().setUp()
        self.folder.chmod(0o755)
        self.program = shutil.copy(BINARY, self.folder)
        for user in (self.OWNER, self.OTHER):
            home = self.folder / str(user)
            home.mkdir()
            os.chown(home, user, user)

    def start_as(self, user, *args, home=None):
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        variables = os.environ | {"HOME": str(home or self.folder / str(user))}
        return self.spawn([*become, self.program, *map(str, args)], env=variables)

    def run_as(self, user, *args, home=None):
        return self.finish(self.start_as(user, *args, home=home))

    def up(self, *flags, home=None):
        """Starts the owner's cluster, and gives the flags that reach it."""
        place = ["--dir", self.folder / f"{self.OWNER}/up", "--listen", "127.0.0.1:0"]
        up = self.start_as(self.OWNER, "up", *place, "--servers", 1, *SMALL, *flags, home=home)
        if not (address := read_line(up.stdout)):
            self.fail(self.finish(up).stderr)
        return ["--manager", address]

    def test_with_no_secret_only_the_owner_gets_in(self):
        cluster = self.up()
        self.assertEqual(self.run_as(self.OWNER, "table", "create", "t", *cluster).returncode, 0)
        for flags in ([], ["--insecure"]):
            done = self.run_as(self.OTHER, "table", "drop", "t", *cluster, *flags)
            self.assert_error(done, 1, f"belongs to the user {self.OWNER}", "--secret-file")
        self.assertEqual(self.run_as(self.OWNER, "pull", "t", 1, *cluster).stdout, "1 0\n")
        secret = self.folder / f"{self.OWNER}/.chainring/secret"
        self.assertEqual(secret.stat().st_mode & 0o777, 0o600)

    def test_a_home_that_cannot_be_written_is_no_obstacle(self):
        self.addCleanup(shutil.rmtree, f"/tmp/.chainring-{self.OWNER}")
        cluster = self.up(home=self.folder)
        self.assertEqual(self.run_as(self.OWNER, "table", "list", *cluster).returncode, 0)

    def test_another_users_open_cluster_is_trusted_only_on_request(self):
        listing = ["table", "list", *self.up("--insecure")]
        self.assertEqual(self.run_as(self.OWNER, *listing).returncode, 0)
        self.assert_error(self.run_as(self.OTHER, *listing), 1, "posing", "--insecure")
        self.assertEqual(self.run_as(self.OTHER, *listing, "--insecure").returncode, 0)
