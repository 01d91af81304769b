#!/usr/bin/env python3
"""Lists the tests that were skipped, from the output of GoogleTest, unittest and chaos/run.

A skipped test passes without checking anything, so a run can look green while a part of the
product goes untested. A test that is not meant for this run says so, by a reason that starts with
"not for this run", and is left out: one for --full, for the verbs guest, or for another build.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

NOT_FOR_THIS_RUN = "not for this run"


class Skip(NamedTuple):
    test: str
    reason: str


def skips_in(log: str) -> Iterator[Skip]:
    lines = log.splitlines()
    suite = test = ""
    # The skips whose reasons were seen since the last summary. A summary that counts more shows
    # that some are hidden, as unittest's are without -v.
    explained = 0
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if found := re.match(r"\d+/\d+ Test: (\S+)", line):
            suite = test = found[1]
            explained = 0
        elif found := re.match(r"\s*\w+ \((\w+\.[\w.]+)\)", line):
            test = found[1]

        if found := re.search(r"([^\s.][^\s]*:\d+): Skipped$", line):
            explained += 1
            yield Skip(found[1].lstrip("./"), following)
        elif found := re.search(r"skipped (['\"])(.*)\1$", line):
            explained += 1
            yield Skip(test, found[2])
        elif found := re.match(r"  skipped (?:in \S+ s: )?(.*)|dev: SKIPPED (.*)", line):
            yield Skip(suite or "./dev test", found[1] or found[2])
        elif found := re.match(r"(?:OK|FAILED) \(.*skipped=(\d+)|\[  SKIPPED \] (\d+) test", line):
            for _ in range(int(found[1] or found[2]) - explained):
                yield Skip(suite, "no reason was shown")
            explained = 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG")
    parser.add_argument("--fail", action="store_true", help="exit with 1 if any was skipped")
    parser.add_argument("--data", type=Path, help="if absent, tests may skip for want of it")
    args = parser.parse_args()

    skips = Counter(
        skip
        for log in args.logs
        for skip in skips_in(log.read_text(errors="replace"))
        if not skip.reason.startswith(NOT_FOR_THIS_RUN)
    )
    excuses = (
        ["CHAINRING_TEST_DATA", str(args.data)] if args.data and not args.data.is_dir() else []
    )
    for skip, count in skips.items():
        print(f"SKIPPED {skip.test}{f' ({count} times)' if count > 1 else ''}: {skip.reason}")
    unexcused = [skip for skip in skips if not any(words in skip.reason for words in excuses)]
    if not skips:
        print("No test was skipped.")
    if args.fail and unexcused:
        names = ", ".join(skip.test for skip in unexcused)
        print(f"error: no test may be skipped here; provide what these need: {names}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
