#!/usr/bin/env python3
"""Runs clang-tidy on files in parallel, passing over those that passed before and are unchanged.

A pass is remembered under a hash of the tool, its configuration, the compile command, and every
file that the compiler reads. The checkout's own path is left out, so checkouts share one cache.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from os.path import commonpath
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# From this version on it passes over system headers, which makes it several times as fast.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]
KEEP_SECONDS = 30 * 24 * 3600


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def tool_version() -> str:
    return subprocess.check_output([TIDY[0], "--version"], text=True)


def flags_of(entry: dict[str, str]) -> list[str]:
    """The compiler and its flags, less the files and the precompiled header, which is GCC's."""
    command = shlex.split(entry["command"])
    flags = command[: command.index("-o")]
    if "-include" in flags:
        del flags[flags.index("-include") : flags.index("-include") + 2]
    return [flag for flag in flags if flag != "-fpch-preprocess"]


def files_read(command: list[str], directory: Path) -> list[Path] | None:
    """None if the preprocessor fails; clang-tidy then says why."""
    listing = subprocess.run(
        [*command, "-M", "-MT", "unit"],
        cwd=directory,
        capture_output=True,
        text=True,
        check=False,
    )
    if listing.returncode != 0:
        return None
    names = re.findall(r"(?:\\ |\S)+", listing.stdout.replace("\\\n", " "))[1:]
    return [directory / name.replace("\\ ", " ") for name in names]


def cache_key(source: Path, entry: dict[str, str]) -> str | None:
    command = [*flags_of(entry), str(source)]
    inputs = files_read(command, Path(entry["directory"]))
    if inputs is None:
        return None
    inputs += [path for folder in source.parents if (path := folder / ".clang-tidy").exists()]
    parts = [tool_version(), *TIDY, *command, *(f"{path} {digest_of(path)}" for path in inputs)]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def read_entries(build: Path) -> dict[Path, dict[str, str]]:
    """The compile command of each file. A file in a unity source has that source's command."""
    entries = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        entries[path] = entry
        if path.parent == build.resolve() / "unity":
            for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
                entries[ROOT / name] = entry
    return entries


def check(source: Path, entries: dict[Path, dict[str, str]], cache: Path) -> str:
    # A file that this build does not compile borrows the flags of its nearest neighbour.
    nearest = max(entries, key=lambda path: (path == source, len(commonpath([path, source]))))
    entry = entries[nearest]
    key = cache_key(source, entry)
    if key and (cache / key).exists():
        (cache / key).touch()
        return "unchanged"
    command = [*TIDY, str(source), "--", *flags_of(entry)[1:]]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(f"{source} failed:\n{done.stdout}{done.stderr}", flush=True)
        return "failed"
    if key:
        (cache / key).touch()
    return "clean"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="has compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+")
    args = parser.parse_args()

    args.cache.mkdir(parents=True, exist_ok=True)
    for stamp in args.cache.iterdir():
        if stamp.stat().st_mtime < time.time() - KEEP_SECONDS:
            stamp.unlink(missing_ok=True)
    entries = read_entries(args.build)
    # The largest first, so that no long one is left to run alone at the end.
    sources = sorted((path.resolve() for path in args.sources), key=lambda p: -p.stat().st_size)
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda path: check(path, entries, args.cache), sources))
    counts = (f"{results.count(result)} {result}" for result in ("clean", "unchanged", "failed"))
    print("clang-tidy:", ", ".join(counts))
    return 1 if "failed" in results else 0


if __name__ == "__main__":
    sys.exit(main())
