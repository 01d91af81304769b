"""Sequential training gives the same bits on 1 server as on 5 that are being killed."""

import os
import subprocess
from pathlib import Path
from random import Random

from checker import expect
from cluster import PATIENCE_SECONDS, ROOT, Arg
from cluster import run as run_command
from trial import Trial

ITERATIONS_BETWEEN_KILLS = 100


def training_data(trial: Trial) -> Path:
    folder = Path(os.environ.get("CHAINRING_TEST_DATA", ROOT.parent / "shared/data"))
    a9a = folder / "a9a/train.libsvm"
    if a9a.is_file():
        return a9a.resolve()
    trial.note("skipped a9a, which is not in CHAINRING_TEST_DATA; training on generated rows")
    random, path = Random(trial.options.seed), trial.cluster.folder / "train.libsvm"
    with path.open("w") as file:
        for _ in range(32_000):
            features = sorted(random.sample(range(1, 124), 14))
            label = 1 if random.gauss(sum(features), 100) > 900 else -1
            print(label, *(f"{feature}:1" for feature in features), file=file)
    return path


def run(trial: Trial) -> None:
    cluster = trial.start(servers=5, arcs=16, load=False)
    trial.add_load(rate=100)
    train: list[Arg] = ["train", training_data(trial), "--delay", "sequential", "--workers", 3]
    train += ["--epochs", 1, "--batch", 8]

    alone: list[Arg] = ["--dir", cluster.folder / "alone", "--timeout", PATIENCE_SECONDS]
    run_command(*alone, *train, host=cluster.client_host)
    expected = run_command(*alone, "pull", "model", "--all", host=cluster.client_host).stdout

    with (cluster.folder / "train.log").open("w") as log:
        trainer = subprocess.Popen(cluster.command(*train), stdout=log, stderr=log)
    trial.cleanup.enter_context(trainer)
    trial.cleanup.callback(trainer.kill)

    def iteration() -> int:
        return max((worker["iteration"] for worker in cluster.status()["workers"]), default=0)

    def still_training_at(goal: int) -> bool:
        trial.wait(lambda: trainer.poll() is not None or iteration() >= goal, "training")
        return trainer.poll() is None

    goal, kills = 1, 0
    random = Random(trial.options.seed)
    while still_training_at(goal):
        restart = trial.kill(*random.sample(cluster.servers, 1 + kills % 2))
        kills += 1
        restart()
        trial.healthy()
        goal = iteration() + ITERATIONS_BETWEEN_KILLS

    expect(trainer.returncode == 0, "the training succeeds; see train.log")
    expect(kills > 0, "the training lasts long enough for a kill")
    # Floats print so that they read back exactly.
    model = cluster.run("pull", "model", "--all").stdout
    expect(model and model == expected, "the two models are the same, bit for bit")
    trial.note(f"{len(model.splitlines())} weights are identical after {kills} rounds of kills")
