"""Levels, the JSON form, and the lines for changes of membership."""

import json
import re
import signal
from datetime import UTC, datetime

from watching import WatchedCase, log_lines

from cluster import LOOPBACK, ROOT, read_line, run, wait_until


class Logs(WatchedCase):
    def manager_log(self, *flags, **variables):
        command = LOOPBACK.command("manager", "--dir", self.folder / "m", "--listen", "127.0.0.1:0")
        manager = self.spawn([*command, *flags], env=variables)
        self.assertTrue(read_line(manager.stdout))
        manager.terminate()
        return self.finish(manager).stderr

    def test_level_and_format_come_from_flags_variables_or_a_file(self):
        self.assertIn(" info: the manager listens", self.manager_log())
        self.assertEqual(self.manager_log("--log-level", "warning", CHAINRING_LOG="debug"), "")
        self.assertEqual(self.manager_log(CHAINRING_LOG_LEVEL="error"), "")
        file = self.write("chainring.toml", 'log-format = "json"')
        line = json.loads(self.manager_log("--config", file, TZ="XXX-9").splitlines()[-1])
        self.assertEqual((line["level"], line["message"]), ("info", "stopped"))
        age = datetime.now(UTC) - datetime.fromisoformat(line["time"])
        self.assertLess(abs(age.total_seconds()), 3600)
        for flag, choice in (("--log-level", "warning"), ("--log-format", "json")):
            self.assert_error(run("status", flag, "loud", check=False), 2, flag, choice, "loud")

    def test_the_last_words_of_a_child_of_up_are_json_too(self):
        flags = ["--listen", self.held_port(listening=True), "--log-format", "json"]
        done = run("up", "--dir", self.folder, *flags, check=False)
        self.assertEqual(done.returncode, 1)
        for text in (done.stderr, (self.folder / "manager.log").read_text()):
            self.assertEqual(json.loads(text)["level"], "error")
            self.assertIn("the port is in use", json.loads(text)["message"])

    def test_each_change_has_one_line_with_its_reason(self):
        cluster = self.start_cluster(3, replicas=2, server_flags=["--threads", 2])
        server = cluster.servers[0]
        number = cluster.status_of(server)["id"]

        def story(prefix):
            return [
                (line["event"], line["reason"])
                for line in log_lines(cluster.manager)
                if line.get("server") == number and line["event"].startswith(prefix)
            ]

        # The cluster may have formed with two servers, and moved arcs to the third.
        before = len(log_lines(cluster.manager))
        held = cluster.status_of(server)["arcs_held"]

        def removals():
            # Each survivor vouches for its own chains, so the removal can take two steps.
            lines = log_lines(cluster.manager)[before:]
            pattern = rf"server {number} is removed from (\d+) chains?: it is down"
            return [
                int(re.fullmatch(pattern, line["message"])[1])
                for line in lines
                if line.get("event") == "chain_left" and line["server"] == number
            ]

        server.kill()
        wait_until(lambda: sum(removals()) >= held, "its removal")
        self.assertEqual(sum(removals()), held)
        server.start()
        cluster.wait_healthy()
        self.assertEqual(server.kill(signal.SIGTERM), 0)
        wait_until(lambda: len(story("server_")) >= 6, "the manager to see it stop")
        self.assertEqual(
            story("server_"),
            [
                ("server_up", "it is new"),
                ("server_down", "its connection closed"),
                ("server_up", "it has restarted"),
                ("server_stopping", "it was asked to stop"),
                ("server_released", "it has handed over all that it can"),
                ("server_down", "it has stopped, as it was asked to"),
            ],
        )
        documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/monitoring.md").read_text()))
        for line in log_lines(cluster.manager):
            if "event" in line:
                self.assertIn(line["event"], documented)
                self.assertTrue(line["message"].endswith(": " + line["reason"]), line)
