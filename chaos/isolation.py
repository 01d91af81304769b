"""Private networks, disks and boots for the processes of a scenario.

Every namespace is nameless, and lives only as long as the processes in it. Nothing here changes
this machine's own interfaces, firewall rules or mounts.
"""

from __future__ import annotations

import errno
import os
import shutil
import subprocess
import uuid
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from cluster import ClusterError, Host

# The tools are in sbin, which not every PATH has.
PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


class Unavailable(Exception):
    """This machine cannot stage the fault, so the scenario is skipped."""


def tool(name: str) -> str:
    path = shutil.which(name, path=PATH)
    if path is None:
        raise Unavailable(f"`{name}` is not installed")
    return path


class Namespace:
    """A `net` or `mount` namespace, held by a process that ends when its input closes."""

    def __init__(self, cleanup: ExitStack, kind: str) -> None:
        if os.geteuid() != 0:
            raise Unavailable(f"only root can make a {kind} namespace")
        nsenter = tool("nsenter")
        holder = subprocess.Popen(
            [tool("unshare"), f"--{kind}", "sh", "-c", "echo ready && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        cleanup.enter_context(holder)
        assert holder.stdout is not None
        # Until it answers, the holder may still be in the machine's own namespace.
        answer = holder.stdout.readline().strip()
        if answer != "ready":
            raise Unavailable(f"cannot make a {kind} namespace: {answer}")
        self.pid = holder.pid
        self.prefix = [nsenter, "--target", str(self.pid), f"--{kind}"]

    def run(self, name: str, *args: str | Path, stdin: str = "") -> None:
        done = subprocess.run(
            [*self.prefix, tool(name), *args],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        if done.returncode != 0:
            raise ClusterError(f"`{name}` failed: {done.stderr.strip()}")

    def set_up(self, name: str, *args: str | Path, stdin: str = "") -> None:
        """As `run`, for what a kernel or a container may not allow."""
        try:
            self.run(name, *args, stdin=stdin)
        except ClusterError as error:
            raise Unavailable(str(error)) from error

    def enter(self, host: Host) -> Host:
        return Host(host.ip, [*self.prefix, *host.prefix])


RULES = """
table ip chaos {
  set cut { type ipv4_addr . ipv4_addr; }
  chain between { type filter hook forward priority 0; ip saddr . ip daddr @cut drop; }
}
"""


class Network:
    """Hosts around a router. It drops packets in silence, so neither end gets an error."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._router = Namespace(cleanup, "net")
        self._router.set_up("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
        self._router.set_up("nft", "-f", "-", stdin=RULES)
        self._cuts: list[set[tuple[str, str]]] = []
        self.hosts: list[Host] = []

    def add_host(self, prefix: Sequence[str]) -> Host:
        space = Namespace(self._cleanup, "net")
        link = f"host{len(self.hosts)}"
        subnet = f"10.77.{len(self.hosts)}"
        router_side = f"""
            link add name {link} type veth peer name uplink netns {space.pid}
            address add {subnet}.1/24 dev {link}
            link set {link} up"""
        host_side = f"""
            link set lo up
            address add {subnet}.2/24 dev uplink
            link set uplink up
            route add default via {subnet}.1"""
        self._router.set_up("ip", "-batch", "-", stdin=router_side + "\n")
        space.set_up("ip", "-batch", "-", stdin=host_side + "\n")
        self.hosts.append(space.enter(Host(f"{subnet}.2", prefix)))
        return self.hosts[-1]

    def cut(
        self, sources: Iterable[Host], targets: Sequence[Host], both_ways: bool
    ) -> set[tuple[str, str]]:
        """Returns what `mend` takes. Cuts may overlap."""
        pairs = {(a.ip, b.ip) for a in sources for b in targets if a.ip != b.ip}
        if both_ways:
            pairs |= {(b, a) for a, b in pairs}
        self._cuts.append(pairs)
        self._apply()
        return pairs

    def mend(self, cut: set[tuple[str, str]]) -> None:
        self._cuts.remove(cut)
        self._apply()

    def _apply(self) -> None:
        pairs = {pair for cut in self._cuts for pair in cut}
        script = "flush set ip chaos cut\n"
        script += "".join(f"add element ip chaos cut {{ {a} . {b} }}\n" for a, b in pairs)
        self._router.run("nft", "-f", "-", stdin=script)


class SmallDisk:
    """A tmpfs on `folder`, which only processes on a host from `enter` see."""

    def __init__(self, cleanup: ExitStack, folder: Path, size: str) -> None:
        space = Namespace(cleanup, "mount")
        space.set_up("mount", "-t", "tmpfs", "-o", f"size={size}", "chaos", folder)
        self.enter = space.enter
        self._filler = Path(f"/proc/{space.pid}/root{folder.resolve()}/.filler")

    def fill(self, leaving: int = 0) -> None:
        with self._filler.open("ab", buffering=0) as filler:
            try:
                while not leaving or shutil.disk_usage(self._filler).free > leaving:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self) -> None:
        self._filler.unlink()


def another_boot(cleanup: ExitStack, scratch: Path) -> Namespace:
    """Processes in it read a new boot id. Unlike a loss of power, it keeps unsynced writes."""
    space = Namespace(cleanup, "mount")
    boot_id = scratch / "boot_id"
    boot_id.write_text(f"{uuid.uuid4()}\n")
    space.set_up("mount", "--bind", boot_id, "/proc/sys/kernel/random/boot_id")
    return space
