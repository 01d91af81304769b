"""One pass of FTRL over generated Criteo text, beside Vowpal Wabbit on the same rows."""

from __future__ import annotations

import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from cluster import Arg, Cluster
from contestants import CLICKS, DEFAULT, Setup, output_of
from report import Findings, Options, Target, interleave, note, ratios, spread, table

TEST_EXAMPLES_MAX = 200_000
VW = "Vowpal Wabbit"
RATIO_MIN = 1.0
# The settings that `train` has by default. More bits cost it speed, and fewer cost it AUC.
VW_FLAGS = "--ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --l2 1 --loss_function logistic -b 22"


def seconds_of(*command: Arg) -> float:
    start = time.monotonic()
    output_of(*command)
    return time.monotonic() - start


def auc(labels: Sequence[bool], scores: Sequence[float]) -> float:
    """Ties count half."""
    pairs = 0.0
    negatives = 0
    for _, group in itertools.groupby(sorted(zip(scores, labels, strict=True)), lambda x: x[0]):
        tied = [label for _, label in group]
        pairs += sum(tied) * (negatives + tied.count(False) / 2)
        negatives += tied.count(False)
    return pairs / max(1, negatives * sum(labels))


def generate(path: Path, examples: int, stream: int) -> None:
    with path.open("wb") as file:
        subprocess.run(
            [CLICKS, path.suffix[1:], str(examples), str(stream)], stdout=file, check=True
        )


def train(setup: Setup, cluster: Cluster, data: Path, order: str) -> float:
    """Leaves the model in a new table that is named for the order."""
    if any(each["name"] == order for each in cluster.status()["tables"]):
        cluster.run("table", "drop", order)
        setup.settle(cluster)
    flags: list[Arg] = ["--epochs", 1, f"--{order}", "--table", order]
    seconds = seconds_of(*cluster.command("train", data, *flags))
    setup.settle(cluster)
    return seconds


def vw_scores(vw: Path, folder: Path) -> str:
    """Trains once more, since the timed runs do not save their model."""
    model, scores = folder / "model", folder / "scores"
    output_of(vw, "--quiet", *VW_FLAGS.split(), "-d", folder / "train.vw", "-f", model)
    output_of(vw, "--quiet", "-t", "-i", model, "-d", folder / "test.vw", "-p", scores)
    return scores.read_text()


def name_of(setup: Setup, order: str) -> str:
    return f"Chainring, {setup}, `--{order}`"


def measure(options: Options) -> Findings:
    note("train: generating the rows")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chainring-")))
        for form in ["criteo", "vw"] if options.vw else ["criteo"]:
            generate(folder / f"train.{form}", options.examples, 0)
            generate(folder / f"test.{form}", min(options.examples, TEST_EXAMPLES_MAX), 1)
        os.sync()
        test = folder / "test.criteo"
        labels = [row.startswith("1") for row in test.read_text().splitlines()]

        turns: dict[str, Callable[[], float]] = {}
        scorers: dict[str, Callable[[], str]] = {}
        for setup in DEFAULT.versions(options):
            cluster = stack.enter_context(setup.cluster(options))
            for order in "no-shuffle", "shuffle":
                name = name_of(setup, order)
                turns[name] = partial(train, setup, cluster, folder / "train.criteo", order)
                predict = cluster.command("predict", test, "--table", order)
                scorers[name] = partial(output_of, *predict)
        if options.vw:
            flags: list[Arg] = ["--quiet", *VW_FLAGS.split(), "-d", folder / "train.vw"]
            turns[VW] = partial(seconds_of, options.vw, *flags)
            scorers[VW] = partial(vw_scores, options.vw, folder)

        rates = {
            name: [options.examples / seconds for seconds in times]
            for name, times in interleave(turns, options.rounds).items()
        }
        rows = [
            [
                name,
                spread([rate / 1e3 for rate in rates[name]]),
                "" if name == VW else spread(ratios(rates[name], rates.get(VW, []))),
                f"{auc(labels, list(map(float, score().split()))):.4f}",
            ]
            for name, score in scorers.items()
        ]
    trainer = f"One pass over {options.examples:,} examples"
    header = [trainer, "Thousand examples/s", f"Ratio to {VW}", "Test AUC"]
    in_order = ratios(rates[name_of(DEFAULT, "no-shuffle")], rates.get(VW, []))
    target = Target(f"train in order, {DEFAULT}: ratio to {VW}", in_order, RATIO_MIN, needs="--vw")
    return Findings(table(header, rows), [target])
