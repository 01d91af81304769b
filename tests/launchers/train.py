"""A job that counts its ranks' steps, while rank 0 kills a server. It prints what it counted."""

import json
import os
import signal
import subprocess
import time

import chainring


def pids():
    status = json.loads(subprocess.check_output(["chainring", "status", "--json"]))
    return {server["pid"] for server in status["servers"] if server["state"] == "up"}


rank, size = int(os.environ["CHAINRING_RANK"]), int(os.environ["CHAINRING_GROUP_SIZE"])
with chainring.connect(timeout=120) as client, client.join("job", size=size, rank=rank) as worker:
    steps = client.table("steps")
    for step in range(20):
        steps.push([rank], [1]).wait()
        if (rank, step) == (0, 10):
            before = pids()
            os.kill(max(before), signal.SIGKILL)
            while max(before) in (now := pids()) or len(now) < len(before):
                time.sleep(0.1)
    worker.barrier()
    if rank == 0:
        print(f"counted {steps.pull(range(size)).ravel().tolist()} on {len(before)} servers")
