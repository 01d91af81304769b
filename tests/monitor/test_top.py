"""`top`, and the words of `status`."""

import json
import os
import pty
import select
import signal
import termios

from watching import WatchedCase

from cluster import PATIENCE_SECONDS, wait_until


class Top(WatchedCase):
    def test_without_a_terminal_it_prints_plain_views_and_ends(self):
        cluster = self.start_cluster(1)
        cluster.run("table", "create", "counts")
        cluster.run("push", "counts", stdin="1 1\n2 1\n")
        text = cluster.run("top").stdout
        self.assertEqual(text.count("The cluster is healthy"), 1)
        self.assertRegex(text, rf"\n1 +{cluster.servers[0].address} +up +8 +8 +2 ")
        self.assertRegex(text, r"\ncounts +2 +- ")
        self.assertNotIn("\x1b", text)

        twice = ["top", "--count", 2, "--interval", 0.01]
        self.assertRegex(cluster.run(*twice).stdout, r"(?s)\ncounts +2 +- .*\ncounts +2 +0 ")
        lines = cluster.run(*twice, "--json").stdout.splitlines()
        self.assertEqual([json.loads(line) for line in lines], [cluster.status()] * 2)
        self.assert_error(cluster.run("top", "--interval", 0, check=False), 2, "--interval")
        cluster.manager.kill()
        self.assert_error(cluster.run("top", "--timeout", 0.1, check=False), 1, "manager")

    def test_a_death_and_its_repair_are_told(self):
        cluster = self.start_cluster(2, "--copy-rate", 1, "--rebuild-after", 0)
        cluster.run("table", "create", "t")
        cluster.run("push", "t", stdin="".join(f"{key} 1\n" for key in range(1000)))
        dead, alive = (cluster.status_of(server)["id"] for server in cluster.servers)
        cluster.servers[0].kill()
        wait_until(lambda: "fewer copies" in cluster.run("status").stdout, "the death")
        text = cluster.run("status").stdout
        self.assertIn("though pushes go on; no new copy has begun", text)
        self.assertIn(f"server {dead}: down (its connection closed); waiting for it", text)

        cluster.add_server()
        wait_until(lambda: "new copies are being made" in cluster.run("status").stdout, "a copy")
        self.assertRegex(cluster.run("top").stdout, rf"COPY TO.*\n3 +[1-8] +\d +{alive}\n")

    def test_on_a_terminal_it_fits_outlasts_the_manager_and_tidies_up(self):
        cluster = self.start_cluster(1)
        for number in range(8):
            cluster.run("table", "create", f"table-{number}")
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        termios.tcsetwinsize(theirs, (10, 60))
        mode = termios.tcgetattr(theirs)

        def start():
            command = cluster.command("top", "--interval", 0.05)
            return self.spawn(command, stdin=theirs, stdout=theirs, env={"TERM": "xterm"})

        def read_until(words):
            seen = bytearray()

            def shown():
                if select.select([ours], [], [], PATIENCE_SECONDS)[0]:
                    seen.extend(os.read(ours, 65536))
                return words in seen

            wait_until(shown, words)
            return seen.decode()

        def assert_tidies_up(top):
            read_until(b"\x1b[?25h\x1b[?1049l")
            done = self.finish(top)
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            self.assertEqual(termios.tcgetattr(theirs), mode)

        top = start()
        frame = read_until(b"... and 5 more").split("\x1b[H")[1].replace("\x1b[K", "")
        lines = frame.replace("\r", "").split("\n")
        self.assertEqual((len(lines), max(map(len, lines))), (10, 60))
        top.send_signal(signal.SIGINT)
        assert_tidies_up(top)

        top = start()
        read_until(b"table-0")
        cluster.manager.kill()
        read_until(b"OUT OF DATE")
        cluster.manager.start()
        cluster.run("table", "drop", "table-0")
        read_until(b"... and 4 more")
        os.write(ours, b"q")
        assert_tidies_up(top)
