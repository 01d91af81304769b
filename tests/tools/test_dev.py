"""How ./dev chooses and sets up its libraries, with stand-ins for the installer and the build."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Its cmake leaves what the real one would, and notes which compiler the caller asked for.
MICROMAMBA = """
echo fetched >>"$HOME/fetches"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin"
[ ! -e "$HOME/offline" ] || exit 1
ln -s /bin/true "$2/bin/ninja"
install /dev/stdin "$2/bin/cmake" <<'END'
#!/bin/sh
mkdir -p build/release && touch build/release/build.ninja
printf 'CMAKE_COMMAND:INTERNAL=%s\\nCXX=%s\\n' "$0" "$CXX" >build/release/CMakeCache.txt
END
"""


class Libraries(unittest.TestCase):
    def setUp(self):
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copy(ROOT / "dev", self.home)
        shutil.copytree(ROOT / "tools/conda", self.home / "tools/conda")
        (self.home / "bin").mkdir()
        self.provide("micromamba", MICROMAMBA)
        # This is no Debian, and none of its packages is there.
        self.provide("dpkg-query", "exit 1")
        self.provide("grep", f'[ "$3" != /etc/os-release ] && exec {shutil.which("grep")} "$@"')

    def provide(self, name, script):
        (self.home / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.home / "bin" / name).chmod(0o755)

    def dev(self, *args, **variables):
        variables |= {"HOME": str(self.home), "PATH": f"{self.home}/bin:{os.environ['PATH']}"}
        return subprocess.run(
            [self.home / "dev", *args], env=variables, capture_output=True, text=True, check=False
        )

    def assert_builds(self, fetches, **variables):
        done = self.dev("build", **variables)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(len((self.home / "fetches").read_text().split()), fetches)

    def assert_fails(self, done, words):
        self.assertNotEqual(done.returncode, 0)
        self.assertIn(words, done.stderr)

    def test_without_apt_it_fetches_once_and_again_when_the_list_changes(self):
        self.assert_builds(fetches=1)
        self.assert_builds(fetches=1)
        with (self.home / "tools/conda/build.txt").open("a") as packages:
            packages.write("another\n")
        self.assert_builds(fetches=2)

    def test_a_fetch_that_failed_is_made_again(self):
        (self.home / "offline").touch()
        self.assertNotEqual(self.dev("build").returncode, 0)
        self.assertFalse((self.home / "build").exists())
        (self.home / "offline").unlink()
        self.assert_builds(fetches=2)

    def test_the_users_own_compiler_is_not_mixed_in(self):
        self.assert_builds(fetches=1, CXX="/opt/other/c++")
        self.assertIn("CXX=\n", (self.home / "build/release/CMakeCache.txt").read_text())

    def test_a_build_keeps_its_libraries(self):
        self.assert_builds(fetches=1)
        self.provide("dpkg-query", "echo installed")
        self.assert_builds(fetches=1)
        self.assert_fails(self.dev("build", CHAINRING_LIBRARIES="system"), "remove it")

    def test_bad_requests_fail_before_any_fetch(self):
        self.assert_fails(
            self.dev("build", CHAINRING_LIBRARIES="pip"), "system or conda, not 'pip'"
        )
        self.assert_fails(self.dev("package"), "needs Debian's own packages")
        self.assertFalse((self.home / "fetches").exists())
