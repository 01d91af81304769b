"""--metrics: its routes, its figures, and the alerts and the dashboard that use them."""

import json
import re
import signal
import socket
from pathlib import Path

from watching import AWKWARD, WatchedCase, fetch, get, metrics_address, samples, total

from cluster import ROOT, read_line, run, wait_until
from support import labelled_rows

ALERTS = ROOT / "packaging/monitoring/alerts.yml"
DASHBOARD = ROOT / "packaging/monitoring/dashboard.json"
MANUAL = ROOT / "docs/monitoring.md"


class Shipped(WatchedCase):
    def test_each_alert_has_a_case_that_passes_and_a_remedy(self):
        cases = Path(__file__).with_name("alerts_test.yml")
        alerts = set(re.findall(r"- alert: (\w+)", ALERTS.read_text()))
        self.assertEqual(set(re.findall(r"- alertname: (\w+)", cases.read_text())), alerts)
        self.assertEqual(set(re.findall(r"\| `(Chainring\w+)`", MANUAL.read_text())), alerts)
        self.promtool("test", "rules", cases)

    def test_the_dashboards_queries_parse(self):
        rules = [
            {"record": "query", "expr": target["expr"].replace("$__rate_interval", "1m")}
            for panel in json.loads(DASHBOARD.read_text())["panels"]
            for target in panel.get("targets", [])
        ]
        self.assertGreater(len(rules), 20)
        file = self.write("rules.yml", json.dumps({"groups": [{"name": "all", "rules": rules}]}))
        self.promtool("check", "rules", "--lint=none", file)

    def test_what_they_name_is_served_and_documented_and_passes_promtool(self):
        cluster = self.start_cluster(1, server_flags=["--memory-limit", "64G", "--threads", 2])
        rows = self.write("rows.libsvm", labelled_rows(300, 1))
        cluster.run("train", rows, "--workers", 2, "--delay", 2, "--epochs", 1)
        cluster.run("table", "create", AWKWARD, "--delay", "sequential")
        self.spawn(cluster.command("push", AWKWARD)).stdin.write(b"1 1\n")
        for name in ("worker_iteration", "pull_staleness_iterations_count"):
            wait_until(lambda name=name: total(cluster.processes, name) is not None, name)
        for process in cluster.processes:
            wait_until(lambda process=process: total([process], "store_bytes"), "the store's size")

        served = {name for name, _, _ in samples(*cluster.processes)}
        for file in (ALERTS, DASHBOARD):
            named = set(re.findall(r"chainring_(\w+)", file.read_text()))
            self.assertGreater(len(named), 10)
            self.assertEqual(named - served, set(), file.name)
        pages = [get(process, "/metrics")[1] for process in cluster.processes]
        families = set(re.findall(r"# TYPE (\w+)", "".join(pages)))
        self.assertEqual(set(re.findall(r"\| `(chainring_\w+)", MANUAL.read_text())), families)
        for page in pages:
            self.promtool("check", "metrics", stdin=page)


class Figures(WatchedCase):
    def test_a_tables_figures_are_exact_and_go_with_it(self):
        cluster = self.start_cluster(2, server_flags=["--threads", 2])
        everyone = cluster.processes
        for name in ("a\nb", "a\udcff"):
            refused = cluster.run("table", "create", name, check=False)
            self.assert_error(refused, 2, "UTF-8 text with no control characters")
        cluster.run("table", "create", AWKWARD)
        lines = "0 3e38\n" + "".join(f"{key} 1\n" for key in range(1, 100))
        cluster.run("push", AWKWARD, stdin=lines)
        self.assert_error(cluster.run("push", AWKWARD, stdin=lines, check=False), 1, "overflow")
        cluster.run("pull", AWKWARD, *range(30))
        expected = {"table_rows": 100, "pushed_rows_total": 200, "pulled_rows_total": 30}
        for name, value in (expected | {"overflowed_rows_total": 1}).items():
            self.await_total(everyone, name, value, table=AWKWARD)
        for name in ("push_duration_seconds_sum", "pull_duration_seconds_sum"):
            wait_until(lambda name=name: total(everyone, name) > 0, name)
        self.assertGreater(total(everyone, "table_memory_bytes", table=AWKWARD), 0)

        cluster.run("table", "drop", AWKWARD)
        wait_until(
            lambda: not any("table" in labels for _, labels, _ in samples(*everyone)),
            "the table's metrics to go",
        )

    def test_a_stuck_chain_a_failover_and_the_repair(self):
        cluster = self.start_cluster(3)
        manager, (first, second, third) = [cluster.manager], cluster.servers
        cluster.run("table", "create", "t")
        self.await_total(manager, "arcs", 8, state="healthy")
        led = cluster.status_of(third)["arcs_led"]

        third.send(signal.SIGSTOP)
        push = self.spawn(cluster.command("push", "t", "--timeout", 120))
        push.stdin.write("".join(f"{key} 1\n" for key in range(200)).encode())
        wait_until(lambda: total([first, second], "replication_lag_seconds") > 0, "a lag")
        self.assertGreater(total([first, second], "replication_lag_deltas"), 0)
        third.kill()
        self.assertEqual(self.finish(push).returncode, 0)
        self.await_total([first, second], "replication_lag_deltas", 0)
        self.await_total(manager, "arcs", 8, state="degraded")
        self.await_total(manager, "failovers_total", led)
        self.assertEqual(total(manager, "server_failures_total"), 1)
        self.assertEqual([total(manager, name) for name in ("server_up", "healthy")], [2, 0])

        second.kill()
        self.await_total(manager, "arcs", 8, state="stalled")
        first.kill()
        self.await_total(manager, "arcs", 8, state="down")
        first.start()
        cluster.add_server()
        cluster.add_server()
        self.await_total(manager, "healthy", 1)
        running = [server for server in cluster.servers if server.running]
        wait_until(lambda: total(running, "copy_sent_bytes_total") > 0, "the copies to count")
        self.assertEqual(total(manager, "rollbacks_total"), 0)

    def test_a_rollback_is_counted_and_stays_until_it_is_acknowledged(self):
        cluster = self.start_cluster(1, "--durability", "async")
        cluster.servers[0].restart()
        self.await_total([cluster.manager], "rollbacks_total", 1)
        cluster.manager.restart()
        self.await_total([cluster.manager], "arcs_rolled_back", 8)
        self.assertEqual(cluster.wait_healthy()["rollback"]["arcs"], list(range(8)))
        self.assertIn("chainring acknowledge", cluster.run("status").stdout)

        self.assertEqual(cluster.json("acknowledge"), {"acknowledged": list(range(8))})
        self.await_total([cluster.manager], "arcs_rolled_back", 0)
        self.assertIsNone(cluster.status()["rollback"])


class Routes(WatchedCase):
    def test_a_server_is_ready_once_it_has_caught_up_and_needs_no_manager_then(self):
        cluster = self.start_cluster(1, "--copy-rate", 1)
        self.await_readiness(cluster.manager, 200, "ok")
        self.await_readiness(cluster.servers[0], 200, "ok")
        cluster.run("table", "create", "t")
        cluster.run("push", "t", stdin="".join(f"{key} 1\n" for key in range(1000)))

        cluster.manager.kill()
        self.await_total(cluster.servers, "manager_connected", 0)
        self.assertEqual(get(cluster.servers[0], "/readyz"), (200, "ok\n"))
        joiner = cluster.add_server()
        self.await_readiness(joiner, 503, "has yet to reach a manager")
        self.assertEqual(get(joiner, "/healthz"), (200, "ok\n"))
        cluster.manager.start("--replicas", 2)
        wait_until(lambda: total([cluster.manager], "copies_in_progress"), "a copy")
        self.await_readiness(joiner, 503, "is catching up")
        cluster.manager.restart("--replicas", 2, "--copy-rate", "1G")
        self.await_readiness(joiner, 200, "ok")

    def test_stalled_and_odd_clients_hold_up_nothing(self):
        cluster = self.start_cluster(1)
        server = cluster.servers[0]
        address = metrics_address(server.log)
        host, port = address.split(":")
        for number in range(200):
            client = self.enterContext(socket.create_connection((host, int(port))))
            client.sendall([b"", b"GET /metrics HTTP/1.1\r\nHo", b"\xff\x00\r\n\r\n"][number % 3])
        # The last of them is still unanswered, so these did not wait for it to time out.
        self.assertEqual(fetch(address, "/healthz"), (200, "ok\n"))
        self.assertEqual(fetch(address, "/healthz", "HEAD"), (200, ""))
        self.assertEqual(fetch(address, "/")[0], 404)
        self.assertEqual(fetch(address, "/metrics", "POST")[0], 405)
        with self.assertRaises(BlockingIOError):
            client.recv(1, socket.MSG_DONTWAIT)
        self.assertEqual(server.kill(signal.SIGINT), 0)

    def test_a_bad_address_is_refused_before_a_folder_is_made(self):
        store = self.folder / "store"
        nobody = ["--manager", self.held_port(listening=False)]
        for command in (["manager"], ["server", *nobody], ["up"]):
            start = [*command, "--dir", store, "--listen", "127.0.0.1:0", "--metrics"]
            self.assert_error(run(*start, "0.0.0.0:0", check=False), 2, "metrics", "--insecure")
            self.assert_error(run(*start, "9400", check=False), 2, "--metrics")
            self.assertFalse(store.exists())
        self.assert_error(run(*start, "127.0.0.1:65534", check=False), 2, "no port for server 3")
        busy = run(*start, self.held_port(listening=True), "--log-format", "text", check=False)
        self.assert_error(busy, 1, "--metrics", "in use")

    def test_up_gives_each_process_its_own(self):
        flags = ["--servers", 2, "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
        self.assertTrue(read_line(self.start("up", "--dir", self.folder, *flags).stdout))
        for name in ("manager", "server-1", "server-2"):
            page = fetch(metrics_address(self.folder / f"{name}.log"), "/metrics")[1]
            self.assertIn(f'role="{name.partition("-")[0]}"', page)
