"""ps-lite's own test programs, linked with our library, under ps-lite's own launch scripts."""

import os
import shlex
import subprocess
from pathlib import Path

from support import Case

CHECKOUT = Path(os.environ["PS_LITE"])
SERVERS, WORKERS = 2, 2


class Checkout(Case):
    def test_every_program_succeeds_in_every_process(self):
        names = sorted(source.stem for source in CHECKOUT.glob("tests/test_*.cc"))
        self.assertIn("test_kv_app", names)
        for name in names:
            with self.subTest(name):
                # That program runs both workers as threads of one process.
                threads = name.endswith("multi_workers")
                script = "local_multi_workers.sh" if threads else "local.sh"
                statuses, log = self.launch(script, Path(os.environ["PROGRAMS"], f"ps_lite_{name}"))
                self.assertEqual(statuses, ["0"] * (1 + SERVERS + (1 if threads else WORKERS)), log)

    def launch(self, script, program):
        """The scripts drop exit statuses and fix the port, so a wrapper sees to both."""
        port = self.held_port(listening=False, shared=True).rpartition(":")[2]
        run = f'DMLC_PS_ROOT_PORT={port} timeout 300 {shlex.quote(str(program))} "$@" >&2'
        wrapper = self.write("wrapper", f"#!/bin/sh\n{run}\necho $?\n")
        wrapper.chmod(0o700)
        command = ["bash", CHECKOUT / "tests" / script, str(SERVERS), str(WORKERS), "./wrapper"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True)
        return done.stdout.split(), done.stderr
