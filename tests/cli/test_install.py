"""The SDK, used by projects outside the checkout: installed, and through FetchContent."""

import os
import shlex
import shutil
import tempfile
import unittest
from pathlib import Path

from cluster import BINARY, ROOT, Cluster
from support import PATIENT, Case, output

FETCHING_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)
include(FetchContent)
FetchContent_Declare(chainring GIT_REPOSITORY {url} GIT_TAG {commit})
FetchContent_MakeAvailable(chainring)
add_executable(bounded_sgd ${{chainring_SOURCE_DIR}}/examples/bounded_sgd.cc)
target_link_libraries(bounded_sgd PRIVATE chainring::chainring)
add_library(rule MODULE ${{chainring_SOURCE_DIR}}/examples/clipped_momentum.cc)
target_link_libraries(rule PRIVATE chainring::plugin)
"""


def build(project, folder, *flags):
    output("cmake", "-S", project, "-B", folder, "-G", "Ninja", *flags)
    output("cmake", "--build", folder)


class SdkCase(Case):
    def assert_trains(self, example):
        cluster = self.enterContext(Cluster(3, manager_flags=PATIENT))
        for worker in [self.spawn([example, cluster.address]) for _ in range(2)]:
            done = self.finish(worker)
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertLess(float(done.stdout.split()[-1]), 0.01)

        # The library's exceptions are caught as the header's classes.
        refused = self.finish(self.spawn([example, "no port"]))
        self.assertEqual(refused.returncode, 1)
        self.assertIn("no port", refused.stderr)

    def assert_runs_a_ps_lite_job(self, example, *args):
        host, port = self.held_port(listening=False, shared=True).split(":")
        job = {"DMLC_PS_ROOT_URI": host, "DMLC_PS_ROOT_PORT": port}
        job |= {"DMLC_NUM_SERVER": "1", "DMLC_NUM_WORKER": "1"}
        nodes = [
            self.spawn([example, *args], env=os.environ | job | {"DMLC_ROLE": role})
            for role in ("worker", "server", "scheduler")
        ]
        ends = [(end.returncode, end.stdout, end.stderr) for end in map(self.finish, nodes)]
        self.assertEqual(ends, [(0, "1.000 2.000 3.000\n", ""), (0, "", ""), (0, "", "")])

    def assert_updates(self, plugin):
        cluster = self.enterContext(
            Cluster(1, manager_flags=PATIENT, server_flags=["--plugin", plugin])
        )
        rule = ["--updater", "clipped_momentum", "--lr", 1, "--setting", "clip=4"]
        cluster.run("table", "create", "w", *rule)
        cluster.run("push", "w", stdin="7 8\n")
        self.assertEqual(cluster.pull_all("w"), {7: [-4]})


class Install(SdkCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="chainring-")))
        output("cmake", "--install", Path(BINARY).parent, "--prefix", folder / "first")
        # Nothing that is installed may depend on where.
        cls.prefix = (folder / "first").rename(folder / "usr")
        cls.examples = shutil.copytree(ROOT / "examples", folder / "examples")

    def test_the_examples_build_with_find_package_and_run(self):
        build(self.examples, self.folder, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.assert_trains(self.folder / "bounded_sgd")
        self.assert_updates(self.folder / "libclipped_momentum.so")
        self.assert_runs_a_ps_lite_job(self.folder / "ps_lite_sgd", "replicated")

    def test_an_example_builds_with_pkg_config_and_runs(self):
        (description,) = self.prefix.rglob("chainring.pc")
        environment = os.environ | {"PKG_CONFIG_PATH": str(description.parent)}
        flags = output("pkg-config", "--cflags", "--libs", "chainring", env=environment)
        source, example = self.examples / "bounded_sgd.cc", self.folder / "example"
        run_path = f"-Wl,-rpath,{description.parents[1]}"
        output("c++", "-std=c++20", source, "-o", example, *shlex.split(flags), run_path)
        self.assert_trains(example)

    def test_a_ps_lite_program_builds_with_pkg_config_and_runs(self):
        (description,) = self.prefix.rglob("chainring-ps.pc")
        environment = os.environ | {"PKG_CONFIG_PATH": str(description.parent)}
        flags = output("pkg-config", "--cflags", "--libs", "chainring-ps", env=environment)
        source, example = self.examples / "ps_lite_sgd.cc", self.folder / "example"
        run_path = f"-Wl,-rpath,{description.parents[1]}"
        output("c++", "-std=c++14", source, "-o", example, *shlex.split(flags), run_path)
        self.assert_runs_a_ps_lite_job(example)

    def test_completion_is_where_the_shells_look(self):
        places = {
            "bash": "share/bash-completion/completions/chainring",
            "zsh": "share/zsh/vendor-completions/_chainring",
        }
        for shell, place in places.items():
            script = output(self.prefix / "bin/chainring", "completion", shell)
            self.assertEqual((self.prefix / place).read_text(), script)


@unittest.skipUnless(os.environ.get("CHAINRING_TEST_FULL"), "not for this run: it needs --full")
@unittest.skipUnless((ROOT / ".git").exists(), "this is not a git checkout")
class Fetch(SdkCase):
    def test_fetch_content_builds_the_last_commits_sdk_and_no_server(self):
        commit = output("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        self.write("CMakeLists.txt", FETCHING_PROJECT.format(url=ROOT.as_uri(), commit=commit))
        built = self.folder / "build"
        # With a base folder, a later run finds this one's work, though in another place.
        cached = f"-DCMAKE_CXX_COMPILER_LAUNCHER=env;CCACHE_BASEDIR={self.folder};ccache"
        build(self.folder, built, *([cached] if shutil.which("ccache") else []))
        libraries = {path.stem.removeprefix("libchainring_") for path in built.rglob("*.a")}
        self.assertEqual(libraries, {"core", "transport", "worker"})
        self.assert_trains(built / "bounded_sgd")
        self.assert_updates(built / "librule.so")

        output("cmake", "--install", built, "--prefix", self.folder / "usr")
        (installed,) = (path for path in (self.folder / "usr").rglob("*") if path.is_file())
        self.assertRegex(installed.name, r"^libchainring\.so\.")
