"""Reads with a max_age: beside Redis, beside a failed server, and what they cost training."""

from __future__ import annotations

import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from cluster import BINARY, Arg, Cluster, ClusterError, Process, wait_until
from contestants import DEFAULT, SYNCED, Figures, Load, chainring, on_cue
from report import Findings, Options, Target, interleave, note, ratios, spread, table

REDIS_CLIENT = Path(BINARY).with_name("chainring_redis")
READS_PER_SECOND = 200


def column(rounds: list[Figures], name: str, scale: float = 1) -> list[float]:
    return [figures[name] * scale for figures in rounds]


@contextmanager
def redis(program: str) -> Iterator[dict[str, str]]:
    """A Redis that keeps one copy and stores nothing. Gives its address for each transport."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "socket"
        flags = ["--bind", "127.0.0.1", "--port", port, "--unixsocket", str(path), "--save", ""]
        with subprocess.Popen([program, *flags], cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: path.exists() or server.poll() is not None, "Redis")
                if server.poll() is not None:
                    raise ClusterError(f"{program} exited {server.returncode}")
                yield {"tcp": port, "auto": str(path)}
            finally:
                server.kill()


def beside_redis(options: Options) -> Findings:
    load = Load.of("serve", options)
    program = shutil.which("redis-server")
    rows, targets = [], []
    for setup in SYNCED, DEFAULT:
        link = "TCP" if setup.transport == "tcp" else "shared memory, or a Unix socket"
        for state in "idle", "train":
            name = f"{'idle' if state == 'idle' else 'under training'}, {link}"
            note(f"serve: {name}")
            with ExitStack() as stack:
                cluster = stack.enter_context(setup.cluster(options))
                flags = ["--train"] if state == "train" else []
                ours = stack.enter_context(chainring(setup, cluster, load, *flags))
                turns = {"Chainring": ours.round}
                if program:
                    address = stack.enter_context(redis(program))[setup.transport]
                    command: list[Arg] = [REDIS_CLIENT, address, state, "serve", load.seconds, 1]
                    command += [load.keys] if load.keys else []
                    turns["Redis"] = stack.enter_context(on_cue(command, {})).round
                results = interleave(turns, options.rounds, warm_up=turns)
            figures = "reads_per_second", "p50_us", "p99_us", "trained_keys_per_second"
            for store, rounds in results.items():
                rows.append([name, store, *(spread(column(rounds, each)) for each in figures)])
            for figure, words in zip(figures, ("rate", "p50", "p99"), strict=False):
                versus = ratios(
                    column(results["Chainring"], figure), column(results.get("Redis", []), figure)
                )
                what = f"Serving, {name}: {words} ÷ Redis's"
                targets.append(Target(what, versus, 1, words != "rate", "redis-server"))
    header = ["Reads of 500 keys", "Store", "Reads/s", "p50, µs", "p99, µs", "Trained keys/s"]
    return Findings(table(header, rows), targets)


def stutter(server: Process, seconds: float) -> None:
    """Lets the server run for a tenth of the time."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        server.send(signal.SIGSTOP)
        time.sleep(0.18)
        server.send(signal.SIGCONT)
        time.sleep(0.02)


def freeze(server: Process, seconds: float) -> None:
    server.send(signal.SIGSTOP)
    time.sleep(seconds)
    server.send(signal.SIGCONT)


def kill(server: Process, _seconds: float) -> None:
    server.kill()


def fault_round(options: Options, fault: Callable[[Process, float], None], max_age: int) -> Figures:
    """A cluster with the default settings, one of whose servers fails a quarter into the round."""
    load = Load("serve", 4 * options.seconds, options.keys[0] if options.keys else 100_000)
    flags: list[Arg] = ["--train", "--rate", READS_PER_SECOND, "--max-age", max_age]
    with Cluster(3, server_flags=["--threads", options.threads or 1]) as cluster:
        command = cluster.command("bench", "serve", "--json", "--on-cue", *flags, *load.flags())
        with on_cue(command, {}) as client:
            timer = threading.Timer(
                options.seconds, fault, (cluster.servers[0], 3 * options.seconds)
            )
            timer.start()
            try:
                return client.round()
            finally:
                timer.join()


def beside_faults(options: Options) -> Findings:
    note("serve: beside a failed server")
    turns = {
        "frozen": partial(fault_round, options, freeze, 2),
        "killed": partial(fault_round, options, kill, 2),
        "slow": partial(fault_round, options, stutter, 2),
        "frozen, with a `max_age` of 0": partial(fault_round, options, freeze, 0),
    }
    results = interleave(turns, options.rounds)
    figures = {"p50_us": 1e-3, "p99_us": 1e-3, "max_stall_ms": 1}
    rows = [
        [name, *(spread(column(rounds, figure, scale)) for figure, scale in figures.items())]
        for name, rounds in results.items()
    ]
    targets = [
        Target(f"Serving beside a {name} server: p99, ms", column(rounds, "p99_us", 1e-3), 50, True)
        for name, rounds in list(results.items())[:3]
    ]
    header = [f"{READS_PER_SECOND} reads a second, under training; one server of three is"]
    return Findings(table([*header, "p50, ms", "p99, ms", "Longest, ms"], rows), targets)


def served_round(cluster: Cluster, one_round: Callable[[], Figures]) -> Figures:
    """One read with a max_age has every replica keep earlier rows for the next half minute."""
    name = cluster.json("table", "list")["tables"][0]["name"]
    cluster.run("pull", name, *range(1000), "--max-age", 0)
    return one_round()


def cost_to_training(options: Options) -> Findings:
    rows = []
    for workload in "sparse", "embed":
        note(f"serve: the cost to {workload}")
        load = Load.of(workload, options)
        with ExitStack() as stack:
            turns: dict[str, Callable[[], Figures]] = {}
            for name in "unread", "served":
                cluster = stack.enter_context(SYNCED.cluster(options))
                turn = stack.enter_context(chainring(SYNCED, cluster, load)).round
                turns[name] = turn if name == "unread" else partial(served_round, cluster, turn)
            results = interleave(turns, options.rounds, warm_up=turns)
        unread, served = (column(results[name], "keys_per_second", 1e-6) for name in turns)
        rows.append([workload, spread(unread), spread(served), spread(ratios(served, unread))])
    header = [f"Training, {SYNCED}", "Unread, M keys/s", "Served, M keys/s", "Served ÷ unread"]
    return Findings(table(header, rows))


def measure(options: Options) -> Findings:
    parts = [part(options) for part in (beside_redis, beside_faults, cost_to_training)]
    markdown = "\n".join(part.markdown for part in parts)
    return Findings(markdown, [target for part in parts for target in part.targets])
