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

# By name: the HTTP status, gRPC's code, and the message.
ERRORS = {
    "compacted": (400, 11, "etcdserver: mvcc: required revision has been compacted"),
    "no-lease": (404, 5, "etcdserver: requested lease not found"),
    "too-large": (400, 3, "etcdserver: request is too large"),
    "full": (429, 8, "etcdserver: mvcc: database space exceeded"),
    "denied": (403, 7, "etcdserver: permission denied"),
    "no-leader": (503, 14, "etcdserver: no leader"),
    "no-path": (404, 5, "Not Found"),
}


def recorded(path, _):
    """The error that /RELEASE/NAME/... names.

    The plain forms of 3.5.21 and 3.6.7 are those in https://github.com/etcd-io/etcd/issues/21100.
    The streaming forms are grpc-gateway's, of version 1 before etcd 3.6 and of version 2 since.
    """
    _, release, name, call = path.split("/", 3)
    status, code, message = ERRORS[name]
    streaming = call.endswith("keepalive")
    if release == "3.6":
        error = {"code": code, "message": message}
    elif name == "no-path":
        return status, b"Not Found\n"
    elif streaming:
        error = {"grpc_code": code, "http_code": status, "message": message}
    else:
        error = {"error": message, "code": code, "message": message}
    return status, json.dumps({"error": error} if streaming else error).encode()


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
            "RECORDED_ETCD_URL": self.start_relay(recorded),
            "SILENT_URL": self.start_relay(lambda *_: time.sleep(0.2)),
        }
        done = subprocess.run([PROGRAM], env=os.environ | urls, check=False)
        self.assertEqual(done.returncode, 0)
