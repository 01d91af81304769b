"""A server's disk fills up: pushes are refused until there is room, and pulls go on."""

from checker import expect
from cluster import wait_until
from isolation import SmallDisk
from trial import TABLE, Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16, load=False)
    victim = cluster.servers[0]
    trial.kill(victim)
    disk = SmallDisk(trial.cleanup, victim.folder, size="256m")
    victim.host = disk.enter(victim.host)
    trial.restart(victim)
    trial.healthy()
    trial.add_load(rate=500)
    trial.warm_up()
    cluster.run("table", "create", "probe")

    def pushed() -> bool:
        lines = "".join(f"{key} 1\n" for key in range(200))
        return cluster.run("push", "probe", stdin=lines, check=False).returncode == 0

    trial.mark("fill the disk")
    disk.fill(leaving=24 << 20)
    trial.load.expect_failure("disk")
    trial.note(f"the error: {trial.load.last_words}")
    trial.problem(f"server {trial.id_of(victim)}: the disk is full")
    expect(not pushed(), "pushes stay refused")
    expect(cluster.pull_all(TABLE), "pulls go on")

    disk.free()
    trial.wait(pushed, "pushes to be taken again")
    trial.wait(lambda: not cluster.status()["problems"], "the status to be clear")
    trial.add_load(rate=500)
    trial.warm_up()

    # Another program may take the last byte before the server can refuse anything.
    trial.load.stop()
    trial.mark("fill the disk to the end")
    disk.fill()
    wait_until(lambda: not pushed() or not victim.running, "a refusal")
    disk.free()
    if not victim.running:
        trial.expect_exit(victim, "is full")
        trial.restart(victim)
    trial.wait(pushed, "pushes to be taken again")
    trial.add_load(rate=500)
    trial.warm_up()
