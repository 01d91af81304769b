"""The chart is installed on a real API server, and the pods that it stores there are run."""

import base64
import json
import re
import threading
from contextlib import ExitStack

from kube import ETCD, ApiServer, Kubelets

from cluster import PATIENCE_SECONDS, ROOT, run, wait_until
from support import Case

CHART = ROOT / "packaging/helm/chainring"
KEYS = 200


class Chart(Case):
    def setUp(self):
        super().setUp()
        self.api = ApiServer(self)
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.api.call(
            "/api/v1/namespaces", json.dumps({"metadata": {"name": "ml", "labels": labels}})
        )
        self.kubelets = Kubelets(self, self.enterContext(ExitStack()), self.api, "ml")

    def helm(self, *args):
        return self.api.helm(*args, "--namespace", "ml")

    def secret(self):
        return self.api.call("/api/v1/namespaces/ml/secrets/ps-secret")["data"]["secret"]

    def pods(self, role):
        """The names of a StatefulSet's pods, their service, and their admitted specification."""
        spec = self.api.call(f"/apis/apps/v1/namespaces/ml/statefulsets/ps-{role}")["spec"]
        pod = spec["template"]["spec"]
        claim = {"name": "store", "persistentVolumeClaim": {"claimName": "store"}}
        whole = {"metadata": {"name": role}, "spec": pod | {"volumes": [*pod["volumes"], claim]}}
        self.api.call("/api/v1/namespaces/ml/pods?dryRun=All", json.dumps(whole))
        service = self.api.call(f"/api/v1/namespaces/ml/services/{spec['serviceName']}")
        self.assertEqual(service["spec"]["selector"], spec["template"]["metadata"]["labels"])
        return {f"ps-{role}-{n}": (pod, spec["serviceName"]) for n in range(spec["replicas"])}

    def start(self, name, pod, service):
        fields = {
            "metadata.name": name,
            "spec.nodeName": f"node-{name[-1]}",
            "metadata.labels['topology.kubernetes.io/zone']": "east" if name[-1] == "0" else "",
        }
        self.kubelets.start(name, pod, service, fields)

    def scale(self, count):
        """Returns the job that Helm would have waited for, had there been controllers to run it."""
        flags = ["--reuse-values", "--no-hooks", "--set", f"servers.count={count}"]
        self.helm("upgrade", "ps", CHART, *flags)
        hooks = self.helm("get", "hooks", "ps")
        path = "/apis/batch/v1/namespaces/ml/jobs?dryRun=All&fieldValidation=Strict"
        return self.api.call(path, hooks)["spec"]["template"]["spec"] if hooks.strip() else None

    def test_a_rolling_restart_and_scaling_lose_nothing(self):
        self.helm("lint", "--strict", CHART)
        self.helm("install", "plain", CHART, "--dry-run=server")
        with self.assertRaisesRegex(AssertionError, "at least replicas"):
            self.helm("template", CHART, "--set", "servers.count=2")
        values = (
            f"arcs=8,etcd.urls={{{ETCD}}},managers.args={{--failure-timeout,30,--etcd-lease,30}}"
        )
        notes = self.helm("install", "ps", CHART, "--set", values)
        secret = self.secret()
        access = ["--manager", re.search("CHAINRING_MANAGER=(.*)", notes)[1], "--timeout", 100]
        access += ["--secret-file", self.write("secret", base64.b64decode(secret))]

        def servers():
            status = json.loads(run("status", "--json", "--wait-healthy", 100, *access).stdout)
            return {each["address"].partition(".")[0]: each for each in status["servers"]}

        pods = self.pods("manager") | self.pods("server")
        self.assertEqual(len(pods), 6)
        for name, (pod, service) in pods.items():
            self.start(name, pod, service)
        for name, (pod, _) in pods.items():
            self.kubelets.await_probes(name, pod)
        before = servers()
        zones = sorted(server["zone"] for server in before.values())
        self.assertEqual(zones, ["east", "node-1", "node-2", "node-3"])

        run("table", "create", "counts", *access)
        push = self.spawn(["chainring", "push", "counts", *map(str, access)])
        enough = threading.Event()
        self.addCleanup(enough.set)
        rounds = []

        def feed():
            while not enough.wait(0.05):
                rounds.append(push.stdin.write("".join(f"{k} 1\n" for k in range(KEYS)).encode()))

        feeder = threading.Thread(target=feed, daemon=True)
        feeder.start()
        for name, (pod, service) in reversed(pods.items()):
            self.kubelets.delete(name)
            self.start(name, pod, service)
            self.kubelets.await_probes(name, pod)
        self.assertEqual(
            {n: s["id"] for n, s in servers().items()}, {n: s["id"] for n, s in before.items()}
        )

        self.assertIsNone(self.scale(4))
        drain = self.kubelets.start("ps-drain", self.scale(3))
        self.assertEqual(drain.wait(PATIENCE_SECONDS), 0)
        holders = {name for name, server in servers().items() if server["arcs_held"]}
        self.assertEqual(holders, set(self.pods("server")))
        self.kubelets.delete("ps-server-3")
        self.assertEqual(self.secret(), secret)

        # The pod comes back on the volume that it had when it was drained.
        self.assertEqual(self.kubelets.start("ps-drain", self.scale(4)).wait(PATIENCE_SECONDS), 0)
        self.start("ps-server-3", *pods["ps-server-3"])
        self.kubelets.await_probes("ps-server-3", pods["ps-server-3"][0])
        wait_until(lambda: servers()["ps-server-3"]["arcs_held"], "arcs on the returned server")

        enough.set()
        feeder.join()
        done = self.finish(push)
        self.assertEqual(done.returncode, 0, done.stderr)
        expected = "".join(f"{key} {len(rounds)}\n" for key in range(KEYS))
        self.assertEqual(run("pull", "counts", *range(KEYS), *access).stdout, expected)
        run("verify", *access)
