"""The Debian package, and the cluster that docs/operations.md sets up from it."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import unittest
from contextlib import ExitStack
from pathlib import Path

from cluster import BINARY, PATIENCE_SECONDS, ROOT, wait_until
from etcd import NO_ETCD, etcd_program
from isolation import PATH, Namespace, Network, Unavailable, tool
from support import Case, output

MANAGERS = ["manager1", "manager2"]
SERVERS = ["server1", "server2", "server3", "server4"]
WORKERS = ["worker1", "worker2"]
KEYS = 500

# What a host writes to /etc, /usr and /var stays in memory of its own. It sees none of this
# machine's services, in /run, and none of its stores.
PRIVATE_FILES = """
mount -t tmpfs -o mode=755 host "$1"
for top in etc usr var; do
  mkdir -m 755 "$1/$top" "$1/$top.work"
  mount -t overlay -o "lowerdir=/$top,upperdir=$1/$top,workdir=$1/$top.work" host "/$top"
done
for hidden in /var/lib/chainring /var/lib/etcd /run; do
  if [ -d $hidden ]; then mount -t tmpfs -o mode=755 host $hidden; fi
done
"""

# Other packages' triggers might write anywhere.
DPKG = "dpkg --no-triggers --force-unsafe-io"

ASK_WHO_LEADS = """
import base64, http.client, json, ssl
tls = ssl.create_default_context(cafile="ca.pem")
tls.load_cert_chain("node.pem", "node.key")
etcd = http.client.HTTPSConnection("etcd1", 2379, context=tls)
key = base64.b64encode(b"/chainring:leader").decode()
etcd.request("POST", "/v3/kv/range", json.dumps({"key": key}))
for found in json.load(etcd.getresponse()).get("kvs", []):
    print(base64.b64decode(found["value"]).decode())
"""


def page(heading):
    """The commands under a heading of the page, but for those that need systemd or a mirror."""
    text = (ROOT / "docs/operations.md").read_text()
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    script = "".join(block for block in blocks if not block.startswith(("apt-get", "systemctl")))
    assert script, heading
    return script


class Machine:
    """A host with a network address and files of its own. `folder` is where its commands run."""

    def __init__(self, cleanup, network, folder):
        self.folder = folder
        self.log = folder.with_suffix(".log")
        self._cleanup = cleanup
        layers = folder.with_suffix(".layers")
        layers.mkdir()
        files = Namespace(cleanup, "mount")
        files.set_up("sh", "-ec", PRIVATE_FILES, "sh", layers)
        self.host = network.add_host(files.prefix)

    def command(self, script):
        clean = ["env", "-i", "-C", self.folder, "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]
        return [*self.host.prefix, *clean, "bash", "-ec", script]

    def run(self, script):
        return output(*self.command(script))

    def start(self, user, command, before=""):
        script = (
            f"{before}\ncd /\nexec setpriv --reuid {user} --regid {user} --init-groups {command}"
        )
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command(script), stdout=log, stderr=log)
        self._cleanup.enter_context(self.process)
        self._cleanup.callback(self.process.kill)

    def start_unit(self, role):
        """Does what systemd would with the unit's user, folder and command."""
        text = self.run(f"cat /usr/lib/systemd/system/chainring-{role}.service")
        unit = dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))
        user, mode = unit["User"], unit["StateDirectoryMode"]
        for state in unit["StateDirectory"].split():
            self.run(f"install -d -o {user} -g {user} -m {mode} /var/lib/{state}")
        # Deaths here reset connections, so a busy machine need not look like one.
        self.start(user, unit["ExecStart"], before="export CHAINRING_FAILURE_TIMEOUT=30")

    def stop(self, how):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_SECONDS)


class Package(Case):
    @classmethod
    def setUpClass(cls):
        if "/chainring/conda/" in output("ldd", BINARY):
            raise unittest.SkipTest("not for this run: the libraries are not Debian's")
        for program in ("dpkg-shlibdeps", "file"):
            if not shutil.which(program):
                print(f"SKIPPED the package's tests: there is no {program}")
                raise unittest.SkipTest(program)
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="chainring-")))
        output("cpack", "--config", Path(BINARY).with_name("CPackConfig.cmake"), "-B", folder)
        (cls.package,) = folder.glob("chainring_*.deb")
        cls.unpacked, cls.control = folder / "files", folder / "control"
        output("dpkg", "-x", cls.package, cls.unpacked)
        output("dpkg", "-e", cls.package, cls.control)

    def test_it_names_its_libraries_and_marks_its_settings(self):
        depends = output("dpkg-deb", "--field", self.package, "Depends")
        for library in ("libc6", "librocksdb", "libssl"):
            self.assertIn(library, depends)
        settings = [path for path in (self.unpacked / "etc").rglob("*") if path.is_file()]
        self.assertEqual(
            [f"/{path.relative_to(self.unpacked)}" for path in settings],
            (self.control / "conffiles").read_text().split(),
        )
        self.assertEqual({path.name for path in self.unpacked.iterdir()}, {"etc", "usr"})

    def test_the_pages_cluster_outlives_its_leader_and_a_server(self):
        try:
            if etcd_program() is None:
                raise Unavailable(NO_ETCD)
            self.make_machines(["etcd1", *MANAGERS, *SERVERS, *WORKERS])
        except Unavailable as reason:
            print(f"SKIPPED the cluster in namespaces: {reason}")
            self.skipTest(str(reason))
        try:
            self.start_cluster()
            self.assertTrue(self.client(page("Use it")).endswith("42 1\n"))
            self.assert_the_example_trains()
            self.assert_strangers_are_refused()
            self.assert_faults_lose_nothing()
            self.client(page("Back up"))
            self.assertEqual(self.client("chainring pull counts_monday 42"), "42 1\n")
            self.assert_settings_and_stores_outlast_the_package()
        except Exception:
            for log in sorted(self.folder.glob("*.log")):
                print(f"== {log.name}\n{log.read_text()[-3000:]}")
            raise

    def test_the_original_settings_admit_only_the_units_user(self):
        try:
            self.make_machines(["alone"])
        except Unavailable as reason:
            self.skipTest(str(reason))
        machine = self.machines["alone"]
        machine.folder.mkdir()
        machine.run(f"{DPKG} --install {self.package}")
        machine.start_unit("manager")
        owner = "setpriv --reuid chainring --regid chainring --init-groups"
        machine.run(f"cd /; {owner} chainring table list --timeout {PATIENCE_SECONDS}")
        self.assertIn("belongs to the user chainring", machine.run("! chainring table list 2>&1"))
        # The units do not share /tmp, so the secret must be in the home.
        machine.run("test -s /var/lib/chainring/.chainring/secret")

    def make_machines(self, names):
        for program in ("openssl", "setpriv", "systemd-sysusers"):
            tool(program)
        cleanup = self.enterContext(ExitStack())
        network = Network(cleanup)
        self.machines = {name: Machine(cleanup, network, self.folder / name) for name in names}

    def start_cluster(self):
        script = page("Make secrets and certificates") + page("Write the settings")
        output("bash", "-ec", script, cwd=self.folder, env=os.environ | {"PATH": PATH})
        names = "".join(f"{machine.host.ip} {name}\n" for name, machine in self.machines.items())
        for name, machine in self.machines.items():
            machine.run(f"echo {shlex.quote(names + '127.0.0.1 localhost')} > /etc/hosts")
            if name != "etcd1":
                machine.run(f"{DPKG} --install {self.package}")
                machine.run(page("Start the managers and servers"))

        etcd = self.machines["etcd1"]
        etcd.run(f"""systemd-sysusers --inline 'u etcd'
                     install -d -o etcd /var/lib/etcd
                     install {shlex.quote(etcd_program())} /usr/sbin/etcd""")
        etcd.run(page("Start etcd"))
        settings = "set -a; . /etc/default/etcd; ETCD_UNSUPPORTED_ARCH=arm64"
        etcd.start("etcd", "/usr/sbin/etcd --data-dir /var/lib/etcd/default", before=settings)
        for name in MANAGERS:
            self.machines[name].start_unit("manager")
        for name in SERVERS:
            self.machines[name].start_unit("server")

    def client_command(self, script, worker="worker1"):
        settings = "export CHAINRING_CONFIG=/etc/chainring/chainring.toml"
        return self.machines[worker].command(f"{settings}\n{script}")

    def client(self, script):
        return output(*self.client_command(script))

    def leader(self):
        found = []

        def leads():
            key = self.machines["manager1"].run(f"python3 -c {shlex.quote(ASK_WHO_LEADS)}")
            for name in MANAGERS:
                if key.partition(":")[0] in (name, self.machines[name].host.ip):
                    found.append(name)
            return found

        wait_until(leads, "a manager to lead")
        return found[0]

    def servers_up(self):
        servers = json.loads(self.client("chainring status --json"))["servers"]
        return sum(server["state"] == "up" for server in servers)

    def assert_the_example_trains(self):
        for worker in [self.spawn(self.machines[name].command(page("Train"))) for name in WORKERS]:
            done = self.finish(worker)
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertLess(float(done.stdout.split()[-1]), 0.01)

    def assert_settings_and_stores_outlast_the_package(self):
        server = self.machines["server1"]
        server.stop(signal.SIGINT)
        server.run(f"{DPKG} --install {self.package}")
        server.run("cmp chainring.toml /etc/chainring/chainring.toml")
        stores = "find /var/lib/chainring/server -type f | sort"
        before = server.run(stores)
        self.assertTrue(before)
        server.run(f"{DPKG} --purge chainring")
        server.run("test ! -e /usr/bin/chainring -a ! -e /etc/chainring/chainring.toml")
        self.assertEqual(server.run(stores), before)

    def assert_strangers_are_refused(self):
        status = "chainring status --manager manager1:7400,manager2:7400 --flags-only"
        for flags, lacking in {
            "": "needs a secret",
            "--secret-file secret --plaintext": "TLS",
        }.items():
            self.assertIn(lacking, self.client(f"! {status} {flags} 2>&1"))

    def assert_faults_lose_nothing(self):
        """Each worker adds 1 to its own column of every key, round after round."""
        self.client("chainring table create sums --dim 2")
        push = "exec chainring push sums --timeout 120"
        pushes = [self.spawn(self.client_command(push, worker)) for worker in WORKERS]
        rounds = [0, 0]
        enough = threading.Event()

        def feed(column, values):
            one_round = "".join(f"{key} {values}\n" for key in range(KEYS)).encode()
            while not enough.wait(0.01):
                pushes[column].stdin.write(one_round)
                rounds[column] += 1

        def await_newer_pushes():
            sent = list(rounds)

            def applied():
                self.assertEqual([push.poll() for push in pushes], [None, None])
                sums = self.client("chainring pull sums 0 --timeout 120").split()[1:]
                return all(float(sum_) > count for sum_, count in zip(sums, sent, strict=True))

            wait_until(applied, "both workers' pushes")

        feeders = [
            threading.Thread(target=feed, args=work, daemon=True)
            for work in enumerate(["1 0", "0 1"])
        ]
        for feeder in feeders:
            feeder.start()
        try:
            await_newer_pushes()
            first = self.leader()
            self.machines[first].stop(signal.SIGKILL)
            # Only the standby can mend this server's chains, and it may not lead yet.
            self.machines["server2"].stop(signal.SIGKILL)
            await_newer_pushes()
            self.assertNotEqual(self.leader(), first)
            self.client("chainring status --wait-healthy 120")
            self.assertEqual(self.servers_up(), len(SERVERS) - 1)

            # The dead server returns, and another is restarted as in an upgrade.
            self.machines["server2"].start_unit("server")
            self.assertEqual(self.machines["server3"].stop(signal.SIGTERM), 0)
            self.machines["server3"].start_unit("server")
            wait_until(lambda: self.servers_up() == len(SERVERS), "both servers to return")
            await_newer_pushes()
        finally:
            enough.set()
        for feeder, push in zip(feeders, pushes, strict=True):
            feeder.join()
            done = self.finish(push)
            self.assertEqual(done.returncode, 0, done.stderr)
        self.client(page("Upgrade"))
        self.assertEqual(
            self.client("chainring pull sums --all").splitlines(),
            [f"{key} {rounds[0]} {rounds[1]}" for key in range(KEYS)],
        )
