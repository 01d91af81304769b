"""What the end-to-end tests share. They run the real program: see chaos/cluster.py."""

import os
import random
import re
import socket
import subprocess
import tempfile
import threading
import unittest
from pathlib import Path

from cluster import LOOPBACK, PATIENCE_SECONDS, ROOT, wait_until

DATA = ROOT / os.environ.get("CHAINRING_TEST_DATA", "../shared/data")

# Of LIBLINEAR's L2-regularised logistic regression, on each set's test file.
REFERENCE_AUC = {"a9a": 0.9022, "rcv1": 0.9500, "sms": 0.9902, "criteo": 0.7457}

# Deaths here reset connections and need no timeout, so a busy machine need not look like one.
PATIENT = ["--failure-timeout", 30]

# The user's own settings are not for the tests' clusters.
for variable in list(os.environ):
    if re.match("CHAINRING_(?!BINARY$|TEST_|REQUIRE_VERBS$)", variable):
        del os.environ[variable]


def alive(pid):
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return False
    return state != "Z"


def output(*command, **options):
    """What another program prints. It must succeed."""
    done = subprocess.run(command, check=False, capture_output=True, text=True, **options)
    if done.returncode != 0:
        raise AssertionError(f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def labelled_rows(count, seed):
    """LIBSVM rows in which feature 1 or 2 gives the label away nine times in ten."""
    rng = random.Random(seed)
    labels = [rng.randrange(2) for _ in range(count)]
    return "".join(
        f"{label} {1 + (label ^ (rng.random() < 0.1))}:1 {rng.randrange(3, 50)}:1\n"
        for label in labels
    )


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="chainring-")))

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def spawn(self, command, **streams):
        """A process with unbuffered pipes, killed when the test ends."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = self.enterContext(subprocess.Popen(command, bufsize=0, **pipes | streams))
        self.addCleanup(process.kill)
        return process

    def start(self, *args, **streams):
        return self.spawn(LOOPBACK.command(*args), **streams)

    def finish(self, process):
        """Closes its input, and waits."""
        out, err = process.communicate(timeout=PATIENCE_SECONDS)
        return subprocess.CompletedProcess(
            process.args, process.returncode, (out or b"").decode(), (err or b"").decode()
        )

    def held_port(self, listening, shared=False):
        """An address that is ours until the test ends, and at which nobody answers.

        If it is `shared`, and not `listening`, a process that is told of it may listen there.
        """
        holder = self.enterContext(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, shared)
        holder.bind(("127.0.0.1", 0))
        if listening:
            holder.listen()
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def assert_error(self, done, status, *words, after_logs=False):
        """It ended with that status, and with one line that has all the words."""
        self.assertEqual(done.returncode, status, done.stderr)
        lines = done.stderr.splitlines()
        if not after_logs:
            self.assertEqual(len(lines), 1, done.stderr)
        self.assertTrue(lines[-1].startswith("chainring: "), done.stderr)
        for word in words:
            self.assertIn(str(word), lines[-1])

    def assert_reaches_reference(self, cluster, name):
        if not (DATA / name).is_dir():
            self.skipTest(f"there is no {DATA / name}")
        train, test = (next((DATA / name).glob(f"{part}.[lt]*")) for part in ("train", "test"))
        report = cluster.json(
            "train", train, "--test", test, "--table", name, "--workers", 2, "--delay", 4
        )
        print(f"{name}: AUC {report['test']['auc']:.4f}, reference {REFERENCE_AUC[name]:.4f}")
        self.assertAlmostEqual(report["test"]["auc"], REFERENCE_AUC[name], delta=0.01)
        return report

    def assert_pushes_survive(self, cluster, fault, keys=200, pause=0.002):
        """Calls `fault` while a push adds 1 to each key, round after round, and checks the sums."""
        cluster.run("table", "create", "survivor")
        push = self.spawn(cluster.command("push", "survivor"))
        one_round = "".join(f"{key} 1\n" for key in range(keys)).encode()
        enough = threading.Event()
        rounds = 0

        def feed():
            nonlocal rounds
            while not enough.wait(pause):
                push.stdin.write(one_round)
                rounds += 1

        def applied():
            return float(cluster.run("pull", "survivor", 0).stdout.split()[1])

        feeder = threading.Thread(target=feed, daemon=True)
        feeder.start()
        try:
            wait_until(applied, "the first push")
            fault()
            sent = rounds
            wait_until(lambda: applied() > sent, "a push after the fault")
        finally:
            enough.set()
        feeder.join()
        done = self.finish(push)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(cluster.pull_all("survivor"), {key: [rounds] for key in range(keys)})
