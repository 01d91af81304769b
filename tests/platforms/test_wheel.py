"""Run by `./dev wheel`, outside the checkout, by a new environment that has only the wheel."""

import ctypes
import importlib
import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

import numpy as np

import chainring

PACKAGE = Path(chainring.__file__).parent
BINARIES = [PACKAGE / "bin/chainring", *PACKAGE.glob("_native*.so"), *PACKAGE.glob("lib/*")]
SYSTEM = re.compile(r"lib(c|dl|gcc_s|m|pthread|resolv|rt|util)\.so\.\d")


class Wheel(unittest.TestCase):
    def test_it_is_the_installed_one(self):
        self.assertTrue(PACKAGE.resolve().is_relative_to(Path(sys.prefix).resolve()))
        program = Path(sys.prefix, "bin/chainring")
        said = subprocess.check_output([program, "--version"], text=True, env={})
        self.assertIn(chainring.__version__, said)

    def test_this_python_reads_all_of_it(self):
        for source in PACKAGE.rglob("*.py"):
            compile(source.read_bytes(), source, "exec")
        importlib.import_module("chainring.kvstore")

    def test_it_trains_through_a_kill_and_loses_nothing(self):
        keys = np.arange(1000)
        with chainring.local_cluster(3) as cluster, chainring.connect(cluster.address) as client:
            weights = client.table("w", dim=2, updater=chainring.AdaGrad(lr=0.5), delay=4)
            counts = client.table("counts")
            with client.join("job", size=1) as worker:
                for step in range(200):
                    worker.push(weights, keys, worker.pull(weights, keys) - 3)
                    worker.push(counts, keys, np.ones(len(keys)))
                    worker.next_iteration()
                    if step == 20:
                        cluster.kill_server(0)
            np.testing.assert_allclose(weights.pull(keys), 3, atol=0.01)
            np.testing.assert_array_equal(counts.pull(keys), 200)
            cluster.restart_server(0)
            cluster.wait_healthy()

    def test_it_works_after_the_systems_cpp_runtime_was_loaded_for_all(self):
        # The runtime on the system's path, and not the newer one that came with this Python.
        (runtime, *_) = [*Path("/usr").glob("lib64/libstdc++.so.6")] or sorted(
            Path("/usr/lib").glob(f"{os.uname().machine}-*/libstdc++.so.6")
        )
        program = """if True:
            import chainring
            with chainring.local_cluster(1) as local, chainring.connect(local.address) as client:
                print(client.table("t").push_pull([7], [2]).wait().item())
                try:
                    client.open_table("absent")
                except chainring.Error as error:
                    print("absent" in str(error))
        """
        variables = {**os.environ, "LD_PRELOAD": str(runtime)}
        said = subprocess.check_output([sys.executable, "-I", "-c", program], env=variables)
        self.assertEqual(said.split(), [b"2.0", b"True"])

    def test_its_cpp_runtime_answers_to_none_of_the_usual_names(self):
        runtime = ctypes.CDLL(str(next(PACKAGE.glob("lib/libstdc++-*"))))
        for name in ("__cxa_throw", "_ZSt9terminatev"):
            self.assertFalse(hasattr(runtime, name))
            self.assertTrue(hasattr(runtime, f"{name}.chainring"))

    def test_it_needs_only_glibc_and_libgcc_and_holds_no_verbs(self):
        for binary in BINARIES[:2]:
            listing = subprocess.check_output(["ldd", binary], text=True)
            found = dict(re.findall(r"(\S+) => (\S+)", listing))
            self.assertIn("libc.so.6", found)
            for name, path in found.items():
                self.assertNotRegex(name, "verbs|rdma")
                inside = Path(path).resolve().is_relative_to(PACKAGE.resolve())
                self.assertTrue(inside or SYSTEM.fullmatch(name), f"{name} => {path}")

    def test_nothing_looks_into_the_builders_environment(self):
        for binary in BINARIES:
            self.assertFalse(b"/chainring/conda/build" in binary.read_bytes(), binary)

    def test_every_library_has_its_licence(self):
        index = (PACKAGE / "licenses/INDEX").read_text()
        self.assertNotIn("NO LICENCE", index)
        self.assertIn("boost/asio.hpp", index)
        for library in PACKAGE.glob("lib/*"):
            source = re.search(rf"{re.escape(library.name)}: (\S+)", index)[1]
            self.assertTrue(any((PACKAGE / "licenses" / source).iterdir()))


if __name__ == "__main__":
    unittest.main()
