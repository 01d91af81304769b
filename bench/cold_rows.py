"""Tables larger than memory, and narrow rows."""

from __future__ import annotations

import re
import signal
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

from cluster import Arg, Cluster, ClusterError
from contestants import (
    COLD,
    SYNCED,
    UNREPLICATED,
    Contestant,
    Figures,
    Load,
    Setup,
    chainring,
    client_of,
    on_cue,
)
from growth import resident_bytes
from report import Findings, Options, Target, figure, interleave, note, ratios, spread, table

MIB = 1 << 20
TIMES_THE_LIMIT = 10
DIM = 64
BATCH_ROWS = 4096
# A turn lasts this many times --seconds, so that it includes flushes and compactions.
TURN_LENGTHS = 4
# It promises what RocksDB's unsynced log does.
ONE_SERVER = Setup(1, "log", transport="auto")


def rows_in(size: float, dim: int) -> int:
    """The rows whose keys and float32 weights alone take that many bytes."""
    return (int(size) // (8 + 4 * dim) // BATCH_ROWS + 1) * BATCH_ROWS


@dataclass(frozen=True)
class Table:
    """A table on one server."""

    cluster: Cluster
    rows: int
    dim: int
    dtype: str
    seconds: float
    empty_bytes: int  # The server's resident memory before it had the table.

    def load(self, shape: str) -> AbstractContextManager[Contestant]:
        command: list[Arg] = [COLD, shape, self.rows, self.dim, self.seconds]
        command += ["cluster", self.cluster.address, self.dtype]
        return client_of(ONE_SERVER, self.cluster, command, {})

    def memory(self, field: str = "VmRSS") -> int:
        return resident_bytes(self.cluster.servers[0].pid, field)

    def rows_moved_in(self) -> float:
        address = re.findall(r"metrics are at (\S+)", self.cluster.servers[0].log.read_text())
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(address[-1]) as page:
            counts = re.findall(rb"^chainring_rows_moved_in_total\S* (\S+)", page.read(), re.M)
        if not counts:
            raise ClusterError("the server does not count the rows that it moves into memory")
        return sum(map(float, counts))

    def restart_seconds(self) -> float:
        """From the start of the killed process until it has answered for every arc."""
        self.cluster.servers[0].kill(signal.SIGKILL)
        began = time.monotonic()
        self.cluster.servers[0].start()
        self.cluster.run("pull", "cold", *range(2000))
        return time.monotonic() - began

    def export_seconds(self) -> float:
        file = self.cluster.folder / "export.safetensors"
        began = time.monotonic()
        rows = self.cluster.json("export", "cold", file, "--no-token")["rows"]
        seconds = time.monotonic() - began
        file.unlink()
        if rows != self.rows:
            raise ClusterError(f"an export has {rows} rows, not {self.rows}")
        return seconds


class Bench:
    """Each part adds to the report. The parts share the tables that take long to fill."""

    def __init__(self, options: Options, cleanup: ExitStack) -> None:
        self.options = options
        self.limit = options.memory_limit
        self.cleanup = cleanup
        self.lines: list[list[str]] = []
        self.targets: list[Target] = []

    @contextmanager
    def filled(
        self, rows: int, dim: int, dtype: str = "float32", fits: bool = False
    ) -> Iterator[Table]:
        limit = 100 * self.limit if fits else self.limit
        note(f"cold: filling {rows:,} rows of {dim} {dtype}, with a limit of {limit // MIB} MiB")
        flags = ("--memory-limit", str(limit), "--metrics", "127.0.0.1:0")
        with replace(ONE_SERVER, server_flags=flags).cluster(self.options) as cluster:
            empty = resident_bytes(cluster.servers[0].pid)
            made = Table(cluster, rows, dim, dtype, TURN_LENGTHS * self.options.seconds, empty)
            with made.load("fill") as fill:
                note(f"  {figure(rows / fill.fill['seconds'] / 1e6)} M rows/s")
            yield made

    @cached_property
    def large(self) -> Table:
        rows = rows_in(TIMES_THE_LIMIT * self.limit, DIM)
        return self.cleanup.enter_context(self.filled(rows, DIM))

    @cached_property
    def tenth(self) -> Table:
        rows = rows_in(self.limit, DIM)
        return self.cleanup.enter_context(self.filled(rows, DIM))

    def compare(
        self,
        what: str,
        ours: Sequence[float],
        other: str,
        theirs: Sequence[float],
        bound: float,
        at_most: bool = False,
    ) -> None:
        self.lines.append([what, spread(ours), other, spread(theirs)])
        note(f"  {what}: {spread(ours)}; {other}: {spread(theirs)}")
        self.targets.append(
            Target(f"{what}: ratio to {other}", ratios(ours, theirs), bound, at_most)
        )

    def rates(self, *turns: Callable[[], Figures]) -> list[list[float]]:
        numbered = dict(enumerate(turns))
        rounds = interleave(numbered, self.options.rounds, warm_up=numbered)
        return [[each["keys_per_second"] / 1e6 for each in rounds[turn]] for turn in numbered]

    def skewed(self) -> None:
        large = self.large
        missed: list[float] = []
        with (
            self.filled(large.rows, DIM, fits=True) as in_memory,
            in_memory.load("skewed") as theirs,
            large.load("skewed") as ours,
        ):

            def our_turn() -> Figures:
                before = large.rows_moved_in()
                figures = ours.round()
                missed.append(100 * (large.rows_moved_in() - before) / figures["keys"])
                return figures

            cold, warm = self.rates(our_turn, theirs.round)
        self.compare("Skewed load, M rows/s", cold, "all rows in memory", warm, 0.5)
        self.targets.append(Target("Skewed load: keys that miss memory, %", missed[1:], 1, True))

    def uniform(self) -> None:
        large = self.large
        with tempfile.TemporaryDirectory(prefix="chainring-") as folder:
            flags: list[Arg] = [large.rows, DIM, large.seconds, "rocksdb", folder, self.limit]
            note("cold: filling RocksDB")
            with on_cue([COLD, "fill", *flags], {}):
                pass
            with on_cue([COLD, "uniform", *flags], {}) as theirs, large.load("uniform") as ours:
                cold, loop = self.rates(ours.round, theirs.round)
                peaks = large.memory("VmHWM"), resident_bytes(theirs.client_pid, "VmHWM")
        other = "a loop of RocksDB calls"
        self.compare("Uniform load, M rows/s", cold, other, loop, 1.5)
        our_peak, their_peak = (figure(peak / MIB) for peak in peaks)
        self.lines.append(["Uniform load, peak MiB", our_peak, other, their_peak])

    def fits(self) -> None:
        for workload, setup in ("sparse", UNREPLICATED), ("embed", SYNCED):
            what = f"A table that fits, {workload}, {setup}, M rows/s"
            if not self.options.older:
                self.targets.append(Target(what, [], 0.97, needs="--older"))
                continue
            note(f"cold: {workload}, beside the older program")
            with ExitStack() as stack:
                turns = []
                for version in setup.versions(self.options):
                    cluster = stack.enter_context(version.cluster(self.options))
                    load = chainring(version, cluster, Load.of(workload, self.options))
                    turns.append(stack.enter_context(load).round)
                ours, older = self.rates(*turns)
            self.compare(what, ours, "the older program", older, 0.97)

    def peak(self, of: Table) -> None:
        what = f"Peak MiB, with {of.rows:,} rows of {of.dim}"
        self.compare(what, [of.memory("VmHWM") / MIB], "the limit", [self.limit / MIB], 1, True)

    def memory(self) -> None:
        """The peak covers the filling, and every load since."""
        with self.large.load("uniform") as load:
            load.round()
        self.peak(self.large)

    def memory_of_dim_1(self) -> None:
        with self.filled(rows_in(TIMES_THE_LIMIT * self.limit, 1), 1) as made:
            with made.load("uniform") as load:
                load.round()
            self.peak(made)

    def at_two_sizes(self, what: str, time_of: Callable[[Table], float], bound: float) -> None:
        turns = {each.rows: partial(time_of, each) for each in (self.large, self.tenth)}
        large, tenth = interleave(turns, self.options.rounds).values()
        self.compare(what, large, "a tenth of the table", tenth, bound, at_most=True)

    def export(self) -> None:
        self.at_two_sizes("Export, s", Table.export_seconds, 15)

    def restart(self) -> None:
        """Both tables fill the memory, so they should take about as long."""
        self.at_two_sizes("Restart, s", Table.restart_seconds, 2)

    def narrow(self) -> None:
        rows = rows_in(4 * self.limit, DIM)
        sizes = {}
        for dtype in "float32", "float16", "bfloat16":
            with self.filled(rows, DIM, dtype, fits=True) as made:
                sizes[dtype] = (made.memory() - made.empty_bytes) / rows
        for dtype in "float16", "bfloat16":
            what = f"Resident bytes added by a row of {DIM} {dtype}"
            self.compare(what, [sizes[dtype]], "float32", [sizes["float32"]], 0.6, at_most=True)


# A restart ends the record of the peak, so it comes after the parts that read that.
PARTS = {
    "cold-skewed": Bench.skewed,
    "cold-uniform": Bench.uniform,
    "cold-export": Bench.export,
    "cold-memory": Bench.memory,
    "cold-restart": Bench.restart,
    "cold-memory-1": Bench.memory_of_dim_1,
    "cold-narrow": Bench.narrow,
    "cold-fits": Bench.fits,
}


def measure(names: Sequence[str], options: Options) -> Findings:
    with ExitStack() as cleanup:
        bench = Bench(options, cleanup)
        for name, part in PARTS.items():
            if name in names:
                part(bench)
    title = (
        f"A limit of {options.memory_limit // MIB} MiB, and {TIMES_THE_LIMIT} times that in rows"
    )
    markdown = table([title, "Chainring", "Beside", "That"], bench.lines) if bench.lines else ""
    return Findings(markdown, bench.targets)
