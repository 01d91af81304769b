#!/usr/bin/env python3
"""Checks that no include runs upward through the folders, and that no folder grows into a pile.

Usage: tools/check_layers.py FILE..., with the paths of C++ sources from the checkout's root.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

FILES_MAX = 32

# What each top-level folder may use besides itself. One that is not listed may use any.
USES = {
    "core": [],
    "transport": ["core"],
    "storage": ["core"],
    "replication": ["core"],
    "membership": ["core", "transport", "storage"],
    "server": ["core", "transport", "storage", "replication"],
    "worker": ["core", "transport"],
    "learn": [],
}

# The sub-folders of each, top layer first. "." stands for its own files.
LAYERS = {
    "core": ["wire", "filters", "map", "base", "proto"],
    "transport": [".", "shared_memory", "verbs", "stream"],
    "storage": ["."],
    "replication": ["."],
    "membership": [".", "etcd", "manager", "chains", "clients", "servers", "state"],
    "server": [
        ".",
        "lane",
        "head",
        "reads",
        "frontend",
        "journal",
        "state",
        "cold",
        "rows",
        "updaters",
        "include",
    ],
    "worker": [
        "pslite",
        "backup",
        "admin",
        "api",
        "session",
        "routing",
        "link",
        "slicing",
        "include",
    ],
    "learn": ["cluster", "train", "chunks", "model", "reading", "formats", "text"],
    "cli": [
        ".",
        "pslite",
        "flags",
        "commands",
        "cluster",
        "transfer",
        "args",
        "bench",
        "monitor",
        "output",
    ],
}


def place_of(path: str) -> tuple[str, str]:
    """Its top-level folder and its layer."""
    top, *rest = PurePosixPath(path).parts
    return top, rest[0] if len(rest) > 1 else "."


def faults_of(path: str, text: str) -> Iterator[str]:
    top, layer = place_of(path)
    layers = LAYERS.get(top)
    if layers is None:
        return
    if layer not in layers:
        yield f"{path}: tools/check_layers.py has no layer {top}/{layer}"
        return
    for included in re.findall(r'^#include "(\w+/[^"]+)"', text, re.MULTILINE):
        other, other_layer = place_of(included)
        if other == top:
            upward = other_layer in layers[: layers.index(layer)]
        else:
            upward = top in USES and other not in [*USES[top], "chainring"]
        if upward:
            yield f"{path}: includes {included}, which is above it"


def main(paths: list[str]) -> int:
    faults = [fault for path in paths for fault in faults_of(path, Path(path).read_text("utf-8"))]
    sizes = Counter(PurePosixPath(path).parent for path in paths)
    faults += [
        f"{folder}: has {size} source files, over {FILES_MAX}; group them in sub-folders"
        for folder, size in sizes.items()
        if size > FILES_MAX
    ]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
