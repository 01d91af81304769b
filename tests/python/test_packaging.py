"""The three ways to install the package, each used outside the checkout."""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import unittest
from pathlib import Path

import chainring
from support import ROOT

GLIBC = {"libc.so.6", "libm.so.6", "libresolv.so.2", "libdl.so.2", "libpthread.so.0", "librt.so.1"}
USE = """
import chainring
with chainring.local_cluster(2) as cluster, chainring.connect(cluster.address) as client:
    print(client.table("t").push_pull([7, 7], [1, 2]).wait().tolist(), chainring.__file__)
"""


class Version(unittest.TestCase):
    def test_the_package_and_the_program_have_the_same(self):
        version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
        self.assertEqual(chainring.__version__, version)
        command = [sys.executable, "-m", "chainring", "--version"]
        self.assertIn(version, subprocess.check_output(command, text=True))


@unittest.skipUnless(os.environ.get("CHAINRING_TEST_FULL"), "not for this run: it needs --full")
class Installs(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.bin = self.folder / "venv/bin"
        self.call(sys.executable, "-m", "venv", "venv")

    def call(self, *command):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.check_output(command, cwd=self.folder, env=variables, text=True)

    def install(self, source):
        """Returns the folder of the package, having used it."""
        self.call(self.bin / "pip", "install", "--quiet", source)
        rows, _, path = self.call(self.bin / "python", "-c", USE).strip().rpartition(" ")
        self.assertEqual(rows, "[[3.0], [3.0]]")
        self.assertTrue(Path(path).is_relative_to(self.folder))
        self.assertIn(chainring.__version__, self.call(self.bin / "chainring", "--version"))
        return Path(path).parent

    def test_from_the_checkout(self):
        self.assertTrue((self.install(ROOT) / "py.typed").exists())

    def test_from_git(self):
        self.install(f"git+{ROOT.as_uri()}")

    def test_a_wheel_needs_only_glibc_and_has_the_licences(self):
        self.call(self.bin / "pip", "wheel", "--quiet", "--no-deps", ROOT)
        package = self.install(next(self.folder.glob("chainring-*.whl")))
        for binary in (package / "bin/chainring", *package.glob("_native*.so")):
            found = dict(re.findall(r"(\S+) => (\S+)", self.call("ldd", binary)))
            outside = {name for name, path in found.items() if not path.startswith(str(package))}
            self.assertIn("libc.so.6", outside)
            self.assertLessEqual(outside, GLIBC)
        index = (package / "licenses/INDEX").read_text()
        for library in (package / "lib").iterdir():
            source = re.search(rf"{re.escape(library.name)}: (\S+)", index)[1]
            self.assertTrue(any((package / "licenses" / source).iterdir()))
