"""tools/report_skips.py, on the output of each kind of test."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TOOL = Path(__file__).resolve().parents[2] / "tools/report_skips.py"
SUITE = """
import unittest

class Shell(unittest.TestCase):
    def test_runs(self):
        pass

    def test_zsh(self):
        "A docstring puts the outcome on a line of its own."
        self.skipTest("there's no zsh")

    @unittest.skip("not for this run: it needs --full")
    def test_long(self):
        pass
"""


class ReportSkips(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def report(self, log: str, *flags: str | Path) -> tuple[int, str]:
        (self.folder / "log").write_text(log)
        command = [sys.executable, TOOL, self.folder / "log", *flags]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        return done.returncode, done.stdout

    def run_suite(self, *flags: str) -> str:
        (self.folder / "suite.py").write_text(SUITE)
        command = [sys.executable, "-B", "-m", "unittest", *flags, "suite"]
        return subprocess.check_output(
            command, cwd=self.folder, stderr=subprocess.STDOUT, text=True
        )

    def test_a_skip_is_shown_and_fails_only_on_request(self) -> None:
        log = self.run_suite("-v")
        self.assertEqual(self.report(log), (0, "SKIPPED suite.Shell.test_zsh: there's no zsh\n"))
        self.assertEqual(self.report(log, "--fail")[0], 1)

    def test_a_skip_with_no_reason_fails_too(self) -> None:
        status, shown = self.report("1/1 Test: shells\n" + self.run_suite(), "--fail")
        self.assertEqual(status, 1)
        self.assertIn("SKIPPED shells (2 times): no reason was shown", shown)

    def test_googletest_chaos_and_dev(self) -> None:
        for log, shown in {
            "../../tests/a.cc:7: Skipped\nno IPv6\n[  SKIPPED ] 1 test.": "tests/a.cc:7: no IPv6",
            "2/9 Test: chaos\n  skipped in 0.1 s: only root can": "chaos: only root can",
            "2/9 Test: chaos\n  skipped the reboot: only root": "chaos: the reboot: only root",
            "dev: SKIPPED the verbs tests: no device": "./dev test: the verbs tests: no device",
        }.items():
            with self.subTest(log):
                self.assertEqual(self.report(log), (0, f"SKIPPED {shown}\n"))

    def test_a_test_for_another_run_is_no_skip(self) -> None:
        log = "a.cc:7: Skipped\r\nnot for this run: it needs verbs\r\n[  SKIPPED ] 1 test.\r\n"
        self.assertEqual(self.report(log, "--fail"), (0, "No test was skipped.\n"))

    def test_data_excuses_a_skip_only_while_it_is_absent(self) -> None:
        data = self.folder / "data"
        log = f"test_a (m.C.test_a) ... skipped 'there is no {data}/a9a'"
        shown = f"SKIPPED m.C.test_a: there is no {data}/a9a\n"
        self.assertEqual(self.report(log, "--fail", "--data", data), (0, shown))
        data.mkdir()
        self.assertEqual(self.report(log, "--fail", "--data", data)[0], 1)
