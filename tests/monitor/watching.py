"""What the tests of metrics, logs and `top` share."""

import http.client
import json
import re
import subprocess

from cluster import PATIENCE_SECONDS, ROOT, Cluster, wait_until
from support import PATIENT, Case

WATCHED = ["--metrics", "127.0.0.1:0", "--log-format", "json"]
AWKWARD = 'größe "1"} \\n \\'


def metrics_address(log):
    return re.findall(r"metrics are at http://(\S+)/metrics", log.read_text())[-1]


def fetch(address, path, method="GET"):
    connection = http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def get(process, path):
    return fetch(metrics_address(process.log), path)


def samples(*processes):
    """Each is a name without its prefix, its labels, and its value."""
    for process in processes:
        text = get(process, "/metrics")[1]
        for name, labels, value in re.findall(r"(?m)^chainring_(\w+)(\{.*\})? (\S+)$", text):
            pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
            yield name, {key: json.loads(quoted) for key, quoted in pairs}, float(value)


def total(processes, name, **labels):
    """None if there is no such sample."""
    values = [
        value
        for found, has, value in samples(*processes)
        if found == name and labels.items() <= has.items()
    ]
    return sum(values) if values else None


def log_lines(process):
    whole_lines = process.log.read_text().split("\n")[:-1]
    return [json.loads(line) for line in whole_lines]


class WatchedCase(Case):
    def start_cluster(self, servers, *manager_flags, server_flags=(), **options):
        return self.enterContext(
            Cluster(
                servers,
                manager_flags=[*PATIENT, *WATCHED, "--arcs", 8, *manager_flags],
                server_flags=[*WATCHED, *server_flags],
                **options,
            )
        )

    def await_total(self, processes, name, expected, **labels):
        wait_until(
            lambda: total(processes, name, **labels) == expected,
            f"{name}{labels} to be {expected}",
        )

    def await_readiness(self, process, status, words):
        def says():
            found, text = get(process, "/readyz")
            return found == status and words in text

        wait_until(says, f"/readyz to say '{words}'")

    def promtool(self, *args, stdin=""):
        lookup = [ROOT / "tools/debian-program", "--offline", "prometheus", "promtool"]
        found = subprocess.run(lookup, capture_output=True, text=True, check=False)
        if found.returncode != 0:
            self.skipTest("there is no promtool")
        command = [found.stdout.strip(), *args]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
