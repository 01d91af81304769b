"""What a large table costs: memory, time to restart, and stalls."""

from __future__ import annotations

import re
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from cluster import Cluster, ClusterError, wait_until
from contestants import PS_LITE, SYNCED, UNREPLICATED, Load, Setup, baseline, chainring
from report import Findings, Options, Target, figure, note, spread, table

KEYS = (10_000_000, 100_000_000)
ONE_SYNCED = Setup(1, "fsync")
BYTES_A_KEY_MAX = 22
STALL_MS_MAX = 50
# A checkpoint starts once the log is three times the data, so this many times makes several.
TABLES_PUSHED = 15
# The pushes come in stretches of this many rounds' length, so most checkpoints run under load.
STEADY_ROUNDS = 10


def resident_bytes(pid: int, field: str = "VmRSS") -> int:
    found = re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.M)
    assert found is not None
    return 1024 * int(found[1])


def bytes_a_key(pid: int, keys: int) -> list[str]:
    return [figure(resident_bytes(pid, field) / keys) for field in ("VmRSS", "VmHWM")]


def restart_seconds(cluster: Cluster, stop: signal.Signals, keys: int) -> float:
    """From the start of the process until it has answered a pull that reaches every arc."""
    name = cluster.status()["tables"][0]["name"]
    cluster.servers[0].kill(stop)
    start = time.monotonic()
    cluster.servers[0].start()
    cluster.run("pull", name, *range(2000))
    seconds = time.monotonic() - start
    wait_until(lambda: cluster.wait_healthy()["tables"][0]["rows"], "a count of the rows")
    if (rows := cluster.status()["tables"][0]["rows"]) != keys:
        raise ClusterError(f"after a restart the table has {rows} rows, not {keys}")
    return seconds


def memory(options: Options) -> Findings:
    rows = []
    for keys in options.keys or KEYS:
        load = Load("sparse", 0, keys)
        for setup, stop in (UNREPLICATED, signal.SIGINT), (ONE_SYNCED, signal.SIGKILL):
            note(f"memory: {keys:,} keys, {setup}")
            with setup.cluster(options) as cluster:
                empty = resident_bytes(cluster.servers[0].pid)
                with chainring(setup, cluster, load, "--keep") as ours:
                    sizes = bytes_a_key(ours.server_pids[0], keys)
                times = [restart_seconds(cluster, stop, keys) for _ in range(options.rounds)]
            restart = [stop.name, spread(times), spread([1e9 * each / keys for each in times])]
            rows.append([f"{keys:,}", str(setup), *sizes, figure(empty / 1e6), *restart])
        if options.ps_lite:
            note(f"memory: {keys:,} keys, ps-lite")
            # Its tuning for speed keeps all the memory that it ever used.
            with baseline(PS_LITE, load, tuned=False) as theirs:
                sizes = bytes_a_key(theirs.server_pids[0], keys)
            rows.append([f"{keys:,}", "ps-lite", *sizes, "", "", "", ""])
    header = ["Keys", "Set-up", "Resident bytes a key", "At the peak", "MB when empty"]
    return Findings(table([*header, "Stopped by", "Restart, s", "Restart, ns a key"], rows))


def grow(setups: Sequence[Setup], options: Options) -> Findings:
    """Fills a table, and then pushes to it through several checkpoints."""
    keys = (options.keys or KEYS)[0]
    load = Load("sparse", STEADY_ROUNDS * options.seconds, keys)
    rows, targets = [], []
    for setup in setups:
        note(f"growth: {setup}")
        with setup.cluster(options) as cluster, chainring(setup, cluster, load) as ours:
            sizes = [max(map(resident_bytes, ours.server_pids)) / keys]
            stalls = [ours.fill["max_stall_ms"], 0.0]
            pushed = seconds = 0.0
            while pushed < TABLES_PUSHED * keys:
                figures = ours.round()
                stalls[1] = max(stalls[1], figures["max_stall_ms"])
                pushed += figures["keys_per_second"] * figures["seconds"]
                seconds += figures["seconds"]
            sizes.append(max(map(resident_bytes, ours.server_pids)) / keys)
        rows.append([str(setup), *map(figure, (*sizes, *stalls, pushed / seconds / 1e6))])
        if setup == SYNCED:
            at = f"{keys:,} keys, {setup}"
            targets += [
                Target(f"{at}: {what}", [value], bound, at_most=True)
                for what, value, bound in (
                    ("a server's bytes a key once filled", sizes[0], BYTES_A_KEY_MAX),
                    ("a server's bytes a key after checkpoints", sizes[1], BYTES_A_KEY_MAX),
                    ("longest request during growth, ms", stalls[0], STALL_MS_MAX),
                    ("longest request during checkpoints, ms", stalls[1], STALL_MS_MAX),
                )
            ]
    if options.ps_lite:
        with baseline(PS_LITE, load) as theirs:
            rows.append(["ps-lite", "", "", figure(theirs.fill["max_stall_ms"]), "", ""])
    header = [f"{keys:,} keys are added, then {TABLES_PUSHED} times as many pushed"]
    header += ["Bytes a key once added", "Once pushed"]
    header += ["Longest request while adding, ms", "While pushing", "M keys/s while pushing"]
    return Findings(table(header, rows), targets)


def growth(options: Options) -> Findings:
    return grow(SYNCED.versions(options), options)


def stalls(options: Options) -> Findings:
    return grow([Setup(3, "log"), Setup(3, "async"), ONE_SYNCED, UNREPLICATED], options)
