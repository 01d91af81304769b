"""Runs store_test.cc, with an etcd and a way to it that loses messages."""

import base64
import itertools
import json
import os
import subprocess
import time

from etcd_case import EtcdCase

from cluster import ROOT

PROGRAM = os.environ.get("CHAINRING_TEST_STORE", ROOT / "build/release/tests/etcd/etcd_store_test")


class Store(EtcdCase):
    def test_store(self):
        etcd = self.start_etcd()
        numbers = itertools.count()
        late = []

        def lossy(path, body):
            """Of every four transactions, one arrives late and another's answer is lost."""
            number = next(numbers) % 4 if path.endswith("txn") else None
            if number == 0:
                return late.append(body)
            answer = etcd.post(path, body)
            if number == 2:
                etcd.post(path, late.pop())
                return None
            return answer

        def restricted(path, body):
            """As for a user whose role covers just a cluster's own keys."""
            if path.endswith("range") and b":" not in base64.b64decode(json.loads(body)["key"]):
                denial = "etcdserver: permission denied"
                return 403, json.dumps({"error": denial, "message": denial, "code": 7}).encode()
            return etcd.post(path, body)

        urls = {
            "ETCD_URL": etcd.urls,
            "LOSSY_ETCD_URL": self.start_relay(lossy),
            "RESTRICTED_ETCD_URL": self.start_relay(restricted),
            "SILENT_URL": self.start_relay(lambda *_: time.sleep(0.2)),
        }
        done = subprocess.run([PROGRAM], env=os.environ | urls, check=False)
        self.assertEqual(done.returncode, 0)
