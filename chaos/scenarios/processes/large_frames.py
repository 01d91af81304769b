"""Workers and servers freeze and die while frames of half a megabyte are on their way."""

from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=2, dim=256, load=False)
    for _ in range(3):
        trial.add_load(keys=1024, batch=2048, in_flight=4)
    trial.warm_up()

    for victim in trial.loads[1:]:
        trial.mark(f"freeze {victim.name}", of_worker=True)
        victim.freeze()
        trial.progress()
    trial.mark("SIGKILL one frozen worker, and wake the other", of_worker=True)
    trial.loads[2].kill()
    trial.loads[1].wake()
    trial.loads[1].active = True
    trial.progress()
    trial.mark("SIGKILL a running worker", of_worker=True)
    trial.loads[1].kill()
    trial.progress()

    # The others fill what a frozen server would read, and then lose it in the middle of that.
    for place in (0, 1):
        server = trial.chain()[place]
        trial.freeze(server)
        trial.loads[0].complaints.clear()
        trial.wait(lambda: trial.loads[0].complaints, "the load to wait for the frozen server")
        trial.survive(trial.kill(server))
    trial.survive(trial.kill(cluster.servers[0]))
