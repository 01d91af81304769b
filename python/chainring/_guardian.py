"""Cleans up after an interpreter that died with a local cluster running.

It is run as a program, and leads the process group of the cluster. Its input ends when the
interpreter does. Its argument, if any, is a folder to remove.
"""

import os
import shutil
import signal
import sys
import time


def main() -> None:
    # A group that has a stopped member gets this when it loses its parent.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    sys.stdin.buffer.read()
    group = os.getpgrp()
    # The leader of a group cannot leave it.
    if os.fork() != 0:
        return
    os.setsid()
    try:
        os.killpg(group, signal.SIGKILL)
    finally:
        for folder in sys.argv[1:]:
            deadline = time.monotonic() + 10
            # A server that is dying may yet create a file.
            while os.path.exists(folder) and time.monotonic() < deadline:
                time.sleep(0.05)
                shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
