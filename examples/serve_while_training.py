"""Serves predictions from a table that a stream is training, through a kill and a swap.

    python examples/serve_while_training.py

The clicks are generated. The trainer also writes the time into a table, which the reader pulls
along with the weights, to tell how old they are.
"""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

import chainring

FEATURES, FIELDS, BATCH = 1000, 10, 50
STEPS_A_PHASE = 300
MAX_AGE = 2.0
START = time.monotonic()
TRUE_WEIGHTS = np.random.default_rng(0).normal(size=FEATURES)


def clicks(random: np.random.Generator, count: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    features = random.integers(FEATURES, size=(count, FIELDS))
    return features, TRUE_WEIGHTS[features].sum(axis=1) > 0


def train(client: chainring.Client, seed: int, spoilt: bool) -> None:
    model, clock = client.open_table("model"), client.open_table("clock")
    random = np.random.default_rng(seed)
    for _ in range(STEPS_A_PHASE):
        features, clicked = clicks(random, BATCH)
        margins = model.pull(features.ravel()).reshape(BATCH, FIELDS).sum(axis=1)
        errors = 1 / (1 + np.exp(-margins)) - (clicked ^ spoilt)
        # A push that is under way during a swap fails, as its table is gone. The next one works.
        with contextlib.suppress(chainring.NotFound):
            model.push(features.ravel(), errors.repeat(FIELDS)).wait()
        clock.set([0], [time.monotonic() - START]).wait()


class Predictor:
    """It opens its tables once, and has no code for failures or swaps."""

    def __init__(self, client: chainring.Client) -> None:
        self.client = client
        self.model, self.clock = client.open_table("model"), client.open_table("clock")

    def predict(
        self, features: NDArray[np.int64], max_age: float = MAX_AGE
    ) -> tuple[NDArray[np.bool_], float]:
        """Returns the predictions, and the age of the weights in seconds."""
        parts = [(self.model, features.ravel()), (self.clock, np.zeros(1, np.int64))]
        weights, written = self.client.pull_many(parts, max_age=max_age)
        age = time.monotonic() - START - written.item()
        return weights.reshape(features.shape).sum(axis=1) > 0, age


def main() -> None:
    with (
        chainring.local_cluster(servers=3) as cluster,
        chainring.connect(cluster.address) as client,
        # A reader needs no manager: any server will do.
        chainring.connect(",".join(server.address for server in cluster.servers)) as reader,
        tempfile.TemporaryDirectory() as saved,
        ThreadPoolExecutor() as pool,
    ):
        client.table("model", updater=chainring.Sgd(lr=0.2))
        client.table("clock").set([0], [time.monotonic() - START]).wait()
        predictor = Predictor(reader)
        random = np.random.default_rng(1)

        def kill_and_save() -> None:
            cluster.kill_server(0)
            client.snapshot(saved)

        phases: dict[str, Callable[[], object]] = {
            "training": lambda: None,
            "a server is killed": kill_and_save,
            "the labels go bad": lambda: None,
            "the snapshot is swapped in": lambda: client.restore(saved, "model", replace=True),
        }
        for number, (name, event) in enumerate(phases.items()):
            training = pool.submit(train, client, number + 2, "bad" in name)
            work: list[Future[Any]] = [training, pool.submit(event)]
            ages: list[float] = []
            slowest = 0.0
            while not ages or not all(each.done() for each in work):
                began = time.monotonic()
                ages.append(predictor.predict(clicks(random, BATCH)[0])[1])
                slowest = max(slowest, time.monotonic() - began)
                time.sleep(0.002)
            for each in work:
                each.result()
            features, clicked = clicks(random, 2000)
            accuracy = np.mean(predictor.predict(features, max_age=0)[0] == clicked)
            print(
                f"{name}: {len(ages)} requests, the slowest {slowest * 1000:.0f} ms; weights "
                f"{np.median(ages) * 1000:.0f} ms old, at most {max(ages) * 1000:.0f}; "
                f"accuracy {accuracy:.2f}"
            )


if __name__ == "__main__":
    main()
