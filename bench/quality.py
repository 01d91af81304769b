#!/usr/bin/env python3
"""The test AUC and log-loss of `chainring train` with no flags, beside two peers.

Needs `pip install vowpalwabbit scikit-learn rdata`. Vowpal Wabbit gets the better of one pass and
ten, and scikit-learn's LogisticRegression gets standardised columns. A set that comes with no test
rows is shuffled and split 3:1, and a small one is split several times, with the means shown.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import itertools
import json
import math
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
SMALL_ROWS = 3000
SMALL_SPLITS = 5
AUC_MARGIN = 0.003
LOSS_MARGIN = 1.02

# For each of R's sets: its package, its label, and the classes that count as positive.
R_SETS = {
    "PimaIndiansDiabetes": ("mlbench", "diabetes", ["pos"]),
    "spam": ("kernlab", "type", ["spam"]),
    "Sonar": ("mlbench", "Class", ["M"]),
    "Ionosphere": ("mlbench", "Class", ["good"]),
    "Vehicle": ("mlbench", "Class", ["opel", "saab"]),
    "Satellite": ("mlbench", "classes", ["damp grey soil", "very damp grey soil"]),
    "Shuttle": ("mlbench", "Class", ["Rad.Flow"]),
    "LetterRecognition": ("mlbench", "lettr", list("ABCDEFGHIJKLM")),
}

Figures = tuple[float, float]  # The AUC and the log-loss.


def module(name: str) -> Any:
    """The peers are no dependencies of the project, so the type checker does not see them."""
    return importlib.import_module(name)


@dataclass
class Rows:
    """The same rows as a matrix for the peers, and as a file for Chainring."""

    features: Any
    labels: Any
    file: Path


def published(folder: Path) -> Iterator[tuple[Rows, Rows]]:
    files = [next(folder.glob(f"{part}.[lt]*")) for part in ("train", "test")]
    if files[0].suffix == ".libsvm":
        train, train_labels, test, test_labels = module("sklearn.datasets").load_svmlight_files(
            files
        )
    else:
        cells = [[line.split("\t") for line in file.read_text().splitlines()] for file in files]
        train_labels, test_labels = (np.array([int(row[0]) for row in part]) for part in cells)
        vectorizer = module("sklearn.feature_extraction").DictVectorizer()
        train = vectorizer.fit_transform(map(criteo_features, cells[0]))
        test = vectorizer.transform(map(criteo_features, cells[1]))
    for matrix in train, test:
        matrix.indices, matrix.indptr = matrix.indices.astype("i4"), matrix.indptr.astype("i4")
    yield Rows(train, train_labels > 0, files[0]), Rows(test, test_labels > 0, files[1])


def criteo_features(row: list[str]) -> dict[str, int]:
    def binned(column: int, cell: str) -> str:
        return str(int(math.log(int(cell)) ** 2)) if column <= 13 and int(cell) > 2 else cell

    return {f"{i}={binned(i, cell)}": 1 for i, cell in enumerate(row) if i > 0 and cell}


def r_set(library: Path, name: str) -> tuple[Any, Any]:
    package, label, positives = R_SETS[name]
    frame = module("rdata").read_rda(library / package / "data" / f"{name}.rda")[name]
    return frame.drop(columns=label).astype(float).to_numpy(), frame[label].isin(
        positives
    ).to_numpy()


def bundled(name: str) -> tuple[Any, Any]:
    features, classes = getattr(module("sklearn.datasets"), f"load_{name}")(return_X_y=True)
    return features, classes % 2 == 1


def splits(
    load: Callable[[], tuple[Any, Any]], form: str, folder: Path
) -> Iterator[tuple[Rows, Rows]]:
    features, labels = load()

    def written(name: str, rows: Any) -> Rows:
        path = folder / f"{name}.{form}"
        if form == "libsvm":
            module("sklearn.datasets").dump_svmlight_file(features[rows], labels[rows], str(path))
        else:
            header = ",".join(["label", *(f"x{i}" for i in range(features.shape[1]))])
            np.savetxt(
                path, np.c_[labels[rows], features[rows]], "%.10g", ",", header=header, comments=""
            )
        return Rows(features[rows], labels[rows], path)

    for seed in range(SMALL_SPLITS if len(labels) < SMALL_ROWS else 1):
        order = np.random.default_rng(seed).permutation(len(labels))
        yield written("train", order[len(order) // 4 :]), written("test", order[: len(order) // 4])


def figures(labels: Any, probabilities: Any) -> Figures:
    metrics = module("sklearn.metrics")
    return metrics.roc_auc_score(labels, probabilities), metrics.log_loss(labels, probabilities)


def chainring(program: Path, train: Rows, test: Rows) -> Figures:
    with tempfile.TemporaryDirectory(prefix="chainring-") as store:
        command: list[str | Path] = [program, "train", train.file, "--test", test.file]
        done = subprocess.run([*command, "--dir", store, "--json"], capture_output=True, check=True)
    result = json.loads(done.stdout)["test"]
    return result["auc"], result["log_loss"]


def scikit_learn(train: Rows, test: Rows) -> Figures:
    dense = isinstance(train.features, np.ndarray)
    scaler = module("sklearn.preprocessing").StandardScaler(with_mean=dense).fit(train.features)
    model = module("sklearn.linear_model").LogisticRegression(max_iter=1000)
    model.fit(scaler.transform(train.features), train.labels)
    return figures(test.labels, model.predict_proba(scaler.transform(test.features))[:, 1])


def vowpal_wabbit(train: Rows, test: Rows) -> Figures:
    def run(flags: str) -> None:
        module("vowpalwabbit").Workspace(f"--quiet {flags}").finish()

    with tempfile.TemporaryDirectory(prefix="chainring-") as folder:
        for name, rows in ("train", train), ("test", test):
            matrix = module("scipy.sparse").csr_matrix(rows.features)
            words = [f"{i}:{x:.10g}" for i, x in zip(matrix.indices, matrix.data, strict=True)]
            lines = zip(rows.labels, itertools.pairwise(matrix.indptr), strict=True)
            Path(folder, name).write_text(
                "".join(f"{1 if y else -1} | {' '.join(words[a:b])}\n" for y, (a, b) in lines)
            )
        results = []
        for passes in "", "--passes 10 -c -k":
            run(f"-d {folder}/train -f {folder}/model --loss_function logistic -b 20 {passes}")
            run(f"-d {folder}/test -i {folder}/model -t -p {folder}/scores")
            scores = np.loadtxt(f"{folder}/scores")
            results.append(figures(test.labels, 1 / (1 + np.exp(-scores))))
    return max(auc for auc, _ in results), min(loss for _, loss in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the sets to run; by default all that are there")
    parser.add_argument(
        "--data", type=Path, help="holds a folder for each set, with train.* and test.*"
    )
    parser.add_argument(
        "--r-library", type=Path, help="holds mlbench and kernlab, as /usr/lib/R/site-library does"
    )
    parser.add_argument(
        "--form", choices=["csv", "libsvm"], default="csv", help="of the raw measurements"
    )
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/chainring")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    with tempfile.TemporaryDirectory(prefix="chainring-") as folder:
        split = functools.partial(splits, form=options.form, folder=Path(folder))
        sets = {}
        for file in sorted(options.data.glob("*/train.*")) if options.data else []:
            sets[file.parent.name] = published(file.parent)
        for name in "breast_cancer", "wine", "digits":
            sets[name] = split(functools.partial(bundled, name))
        for name in R_SETS if options.r_library else []:
            sets[name] = split(functools.partial(r_set, options.r_library, name))

        print("| Data | Chainring | Vowpal Wabbit | scikit-learn | Within the margins |")
        print("|---|---|---|---|---|")
        trainers = functools.partial(chainring, options.program), vowpal_wabbit, scikit_learn
        for name in options.names or sets:
            means = np.mean([[run(*pair) for run in trainers] for pair in sets[name]], axis=0)
            close = means[0, 0] >= means[1:, 0].max() - AUC_MARGIN
            close &= means[0, 1] <= means[1:, 1].min() * LOSS_MARGIN
            cells = " | ".join(f"{auc:.4f}, {loss:.4f}" for auc, loss in means)
            print(f"| {name} | {cells} | {'yes' if close else 'no'} |", flush=True)


if __name__ == "__main__":
    main()
