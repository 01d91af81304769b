"""Runs the tests of chainring.torch in the environment that has TorchRec and a recent PyTorch."""

import os
import subprocess
import sys
import unittest

from support import ROOT

SUITES = ["test_torch.Parity", "test_torch.Modules", "test_torch_training"]
SUITES += ["test_torch_collections", "full_torchrec"]


@unittest.skipUnless(os.environ.get("CHAINRING_TEST_FULL"), "not for this run: it needs --full")
class WithTorchRec(unittest.TestCase):
    def test_the_suites(self):
        python = os.environ["CHAINRING_TORCHREC_PYTHON"]
        subprocess.run([python, "-B", "-m", "unittest", "-v", *SUITES], check=True)

    def test_the_benchmark(self):
        command = [sys.executable, "-B", ROOT / "bench/measure", "dlrm", "--rounds", "1"]
        output = subprocess.check_output(
            [*command, "--seconds", "0.01", "--keys", "2000"], text=True
        )
        self.assertEqual(output.count("times the fused local tables' step"), 4)
