"""What a release stored must open, whole, in every later one.

Each archive in released/ holds what `write` left while its formats were current, and is never made
again. When a format changes, add another: PYTHONPATH=chaos python3 tests/cli/test_formats.py NAME
The archives in released/clusters/ come from `write_cluster` in the same way.
"""

import json
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path

from cluster import Cluster, run
from support import PATIENT, Case

RELEASED = Path(__file__).parent / "released"

# Between them, every layout of rows and every kind of updater state. Each begins with its dim.
TABLES = {
    "packed": ["--dim", 1],
    "ftrl": ["--dim", 1, "--updater", "ftrl", "--delay", 3],
    "adam": ["--dim", 5, "--updater", "adam", "--init", "normal:0:1", "--seed", 3],
    "rowwise": ["--dim", 2, "--updater", "rowwise_adagrad", "--filters", "keys,lz4"],
    "stepwise": ["--dim", 2, "--updater", "adagrad", "--delay", "sequential"],
    "dense": ["--dim", 3, "--dense", 30, "--updater", "sgd", "--momentum", 0.9],
    "stamped": ["--dim", 1, "--ttl", 10**6, "--max-rows", 1000],
}
JOB = ["--group", "job", "--workers", 1, "--delay", 0, "--no-shuffle"]
# The trainer improves, so each archive's model is held to what its own release predicted.
PREDICTIONS = {"1.tar.xz": "0.41167626 0.5883237 0.41048238 0.5895176 0.423015 0.576985 0.423015"}


def push(where, keys):
    for name, (_, dim, *_) in TABLES.items():
        rows = [
            [key, *((key + column) % 9 - 3.5 for column in range(dim))]
            for key in keys
            if key < 30 or name != "dense"
        ]
        run("push", name, *where, stdin="".join(" ".join(map(str, row)) + "\n" for row in rows))


def write(folder):
    """Leaves a store with checkpoints and a log, its snapshot, and exports of two of its tables."""
    rows = folder / "rows.vw"
    rows.write_text("".join(f"{n % 2} |words {'ab'[n % 2]} w{n % 7}\n" for n in range(200)))
    with Cluster(1, manager_flags=[*PATIENT, "--arcs", 4]) as cluster:
        where = ["--manager", cluster.address]
        for name, flags in TABLES.items():
            cluster.run("table", "create", name, *flags)
        push(where, [*range(20), 2**63])
        cluster.run("train", rows, *JOB)
        token = cluster.run("export", "adam", folder / "full.safetensors").stdout.strip()
        (folder / "token").write_text(token)

        # Another number of threads makes it checkpoint every arc.
        cluster.servers[0].kill(signal.SIGINT)
        cluster.servers[0].start("--threads", 2)
        cluster.wait_healthy()

        push(where, [*range(10, 25), 2**64 - 1])
        cluster.run("export", "adam", folder / "next.txt", "--since", token)
        cluster.run("export", "model", folder / "model.safetensors", "--no-token")
        cluster.run("snapshot", folder / "snapshot")
        for process in cluster.processes:
            process.kill(signal.SIGINT)
            shutil.copytree(process.folder, folder / "store" / process.folder.name)


def three_servers():
    return Cluster(3, manager_flags=[*PATIENT, "--arcs", 2])


def fill(cluster, behind=None):
    """The server `behind` stops before the last pushes."""
    where = ["--manager", cluster.address]
    for name, flags in TABLES.items():
        cluster.run("table", "create", name, *flags)
    push(where, [2**63, *range(20, 0, -1)])
    cluster.servers[0].kill(signal.SIGINT)
    cluster.servers[0].start("--threads", 2)
    cluster.wait_healthy()
    push(where, range(15, 25))
    if behind:
        behind.kill(signal.SIGINT)
    push(where, [28, 0, 26, 3])


def write_cluster(folder):
    """Leaves the folders of three servers, one of which lacks the last pushes."""
    with three_servers() as cluster:
        fill(cluster, behind=cluster.servers[2])
        for process in cluster.processes:
            process.kill(signal.SIGINT)
            shutil.copytree(process.folder, folder / process.folder.name)


def fail_over(cluster):
    """The rows after more pushes, for some of which each server is dead."""
    where = ["--manager", cluster.address]
    cluster.run("verify")
    push(where, [27, 3, 25, 7])
    cluster.run("verify")
    for number, server in enumerate(cluster.servers):
        server.kill()
        push(where, [29, number, 40 + number])
        server.start()
        cluster.wait_healthy()
    cluster.run("verify")
    return {name: cluster.pull_all(name) for name in TABLES}


def rows_of(store, names):
    return {name: run("pull", name, "--all", "--dir", store).stdout for name in names}


def predictions_of(folder, store):
    """Those of the first rows, which hold every feature."""
    return run("predict", folder / "rows.vw", "--dir", store).stdout.split()[:7]


def carry_on(folder, store):
    """All that is seen after more work, which shows updater state and the job's progress too."""
    push(["--dir", store], range(5, 28))
    again = json.loads(run("train", folder / "rows.vw", *JOB, "--dir", store, "--json").stdout)
    tables = json.loads(run("table", "list", "--json", "--dir", store).stdout)["tables"]
    return {
        **rows_of(store, TABLES),
        "settings": [table for table in tables if table["name"] != "model"],
        "job": (again["examples"], again["job"]),
        "predictions": predictions_of(folder, store),
    }


def stored(folder):
    changes = run(
        "export", "adam", "-", "--since", (folder / "token").read_text(), "--dir", folder / "store"
    )
    changed = [line for line in changes.stdout.splitlines() if not line.startswith("#")]
    return carry_on(folder, folder / "store") | {"changed": changed}


def restored(folder):
    run("restore", folder / "snapshot", "--dir", folder / "restored")
    return carry_on(folder, folder / "restored")


def imported(folder):
    store = folder / "imported"
    run("import", "adam", folder / "full.safetensors", "--dir", store)
    run("import", "adam", folder / "next.txt", "--dir", store)
    run("import", "model", folder / "model.safetensors", "--dir", store)
    return rows_of(store, ["adam"]) | {"predictions": predictions_of(folder, store)}


class Released(Case):
    def test_stores_snapshots_and_exports_read_as_those_written_today(self):
        write(self.folder)
        expected = {read: read(self.folder) for read in (stored, restored, imported)}
        self.assertEqual(len(expected[stored]["packed"].splitlines()), 30)
        self.assertEqual(len(expected[stored]["changed"]), 16)

        archives = sorted(RELEASED.glob("*.tar.xz"))
        self.assertTrue(archives)
        for archive in archives:
            folder = self.folder / archive.name
            with tarfile.open(archive) as files:
                files.extractall(folder)
            for read, result in expected.items():
                with self.subTest(archive=archive.name, read=read.__name__):
                    predictions = PREDICTIONS[archive.name].split()
                    self.assertEqual(read(folder), result | {"predictions": predictions})

    def test_a_cluster_upgrades_in_place_and_takes_pushes_and_failovers(self):
        with three_servers() as cluster:
            fill(cluster)
            expected = fail_over(cluster)
        self.assertEqual(len(expected["packed"]), 34)

        archives = sorted(RELEASED.glob("clusters/*.tar.xz"))
        self.assertTrue(archives)
        for archive in archives:
            upgraded = three_servers()
            with tarfile.open(archive) as files:
                files.extractall(upgraded.folder)
            with self.subTest(archive=archive.name), upgraded:
                self.assertEqual(fail_over(upgraded), expected)


def add_archive(path, fill_folder):
    def anonymous(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    with tempfile.TemporaryDirectory() as folder:
        fill_folder(Path(folder))
        with tarfile.open(path, "x:xz") as archive:
            archive.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    add_archive(RELEASED / f"{sys.argv[1]}.tar.xz", write)
    add_archive(RELEASED / "clusters" / f"{sys.argv[1]}.tar.xz", write_cluster)
