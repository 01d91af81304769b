"""What the tests with a real etcd share."""

import os
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cluster import Cluster, run, wait_until
from etcd import NO_ETCD, Etcd, etcd_program
from support import PATIENT, Case

# For tests that are not about a lease running out, so that a busy machine ends none.
LONG_LEASE = ["--etcd-lease", 60]

only_in_full = unittest.skipUnless(
    os.environ.get("CHAINRING_TEST_FULL"), "not for this run: it needs --full"
)


@unittest.skipUnless(etcd_program(), NO_ETCD)
class EtcdCase(Case):
    def start_etcd(self, members=1, **options):
        etcd = Etcd(self.folder, members, **options)
        self.addCleanup(etcd.kill)
        etcd.start()
        return etcd

    def start_relay(self, relay):
        """The URL of a server where `relay(path, body)` gives a status and a body, or None."""

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                if answer := relay(self.path, self.rfile.read(int(self.headers["Content-Length"]))):
                    self.send_response(answer[0])
                    self.end_headers()
                    self.wfile.write(answer[1])

            def log_message(self, *_):
                pass

        server = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.addCleanup(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def start_cluster(self, *flags, managers=1, servers=1):
        """The first manager leads."""
        cluster = Cluster(0, replicas=servers, manager_flags=[*PATIENT, *flags], wait=False)
        self.enterContext(cluster)
        if "--etcd" in flags:
            self.await_log(cluster.manager, "now leads")
        for _ in range(1, managers):
            self.await_log(cluster.add_manager(), "is a standby")
        for _ in range(servers):
            cluster.add_server()
        cluster.wait_healthy()
        return cluster

    def await_log(self, process, words, count=1):
        def said():
            running, log = process.running, process.log.read_text()
            self.assertTrue(running or log.count(words) >= count, log)
            return log.count(words) >= count

        wait_until(said, f"{process.folder.name} to say '{words}'")

    def assert_manager_fails(self, folder, flags, *words, status=1):
        done = run("manager", "--dir", folder, "--listen", "127.0.0.1:0", *flags, check=False)
        self.assert_error(done, status, *words, after_logs=True)

    def assert_exits(self, process, *words):
        self.assertEqual(process.wait(), 1)
        for word in words:
            self.assertIn(word, process.log.read_text().splitlines()[-1])

    def write_table(self, cluster, name):
        cluster.run("table", "create", name)
        cluster.run("push", name, stdin="1 2\n")

    def assert_tables(self, cluster, *names):
        """Exactly those that `write_table` wrote."""
        self.assertCountEqual([table["name"] for table in cluster.status()["tables"]], names)
        for name in names:
            self.assertEqual(cluster.pull_all(name), {1: [2]})
