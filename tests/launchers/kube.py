"""A real kube-apiserver, and a stand-in for the kubelets that runs its pods in namespaces."""

import base64
import json
import os
import re
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

from cluster import PATIENCE_SECONDS, wait_until
from etcd import etcd_program
from isolation import Namespace
from support import output

ETCD = "http://10.88.0.1:2379"
API = "https://127.0.0.1:6443"


def get(url):
    """The HTTP status, or None."""
    try:
        return urllib.request.urlopen(
            url, timeout=5, context=ssl._create_unverified_context()
        ).status
    except OSError:
        return None


class ApiServer:
    """It has no controllers. Its etcd also serves the chart's managers."""

    def __init__(self, case):
        folder = case.folder
        log = case.enterContext((folder / "control-plane.log").open("w"))
        urls = [f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}"]
        case.spawn([etcd_program(), "--data-dir=/run/etcd", *urls], stdout=log, stderr=log)
        output("openssl", "genrsa", "-out", folder / "key", "2048")
        flags = {
            "etcd-servers": ETCD,
            "bind-address": "127.0.0.1",
            "cert-dir": folder,
            "token-auth-file": case.write("tokens", "token,admin,1,system:masters\n"),
            "service-account-key-file": folder / "key",
            "service-account-signing-key-file": folder / "key",
            "service-account-issuer": API,
            "service-cluster-ip-range": "10.96.0.0/24",
            "disable-admission-plugins": "ServiceAccount",
        }
        command = ["kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())]
        process = case.spawn(command, stdout=log, stderr=log)

        def ready():
            case.assertIsNone(process.poll(), Path(log.name).read_text()[-2000:])
            try:
                return self.call("/api/v1/namespaces/default")
            except (OSError, AssertionError):
                return False

        wait_until(ready, "the API server")
        self._helm = {
            "HOME": str(folder),
            "HELM_KUBEAPISERVER": API,
            "HELM_KUBETOKEN": "token",
            "HELM_KUBEINSECURE_SKIP_TLS_VERIFY": "true",
        }

    def call(self, path, body=None):
        """Gets an object, or posts one that is given as YAML or JSON."""
        headers = {"Authorization": "Bearer token", "Content-Type": "application/yaml"}
        request = urllib.request.Request(API + path, body and body.encode(), headers)
        try:
            with urllib.request.urlopen(request, context=ssl._create_unverified_context()) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from error

    def helm(self, *args):
        return output("helm", *args, env=os.environ | self._helm)


class Kubelets:
    """Gives each start of a pod a new address, and the volumes that the pod had before."""

    def __init__(self, case, cleanup, api, namespace):
        self._case, self._cleanup, self._api, self._namespace = case, cleanup, api, namespace
        self._starts = 0
        self.addresses = {}
        self.processes = {}
        output("sh", "-ec", "ip link add name pods type bridge; ip link set pods up")
        output("ip", "address", "add", "10.89.0.1/24", "dev", "pods")

    def start(self, name, pod, service=None, fields=None):
        self._starts += 1
        address, link = f"10.89.0.{self._starts + 1}", f"pod{self._starts}"
        network, files = Namespace(self._cleanup, "net"), Namespace(self._cleanup, "mount")
        output("ip", "link", "add", link, "type", "veth", "peer", "eth0", "netns", str(network.pid))
        output("ip", "link", "set", link, "master", "pods", "up")
        script = f"""link set lo up
            address add {address}/24 dev eth0
            link set eth0 up
            route add default via 10.89.0.1\n"""
        network.run("ip", "-batch", "-", stdin=script)
        self.addresses[name] = address
        if service:
            self._publish(f"{name}.{service}.{self._namespace}.svc", address)

        [container] = pod["containers"]
        files.run("mount", "-t", "tmpfs", "lib", "/var/lib")
        for mount in container["volumeMounts"]:
            volume = self._volume(name, pod, mount["name"])
            files.run("mount", "--mkdir", "--bind", volume, mount["mountPath"])
        # The user of the pod may be unable to reach the build folder.
        files.run(
            "mount",
            "--mkdir",
            "--bind",
            Path(os.environ["CHAINRING_BINARY"]).parent,
            "/var/lib/bin",
        )
        variables = {
            each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in container.get("env", [])
        }
        command = [
            re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], word)
            for word in container["command"] + container.get("args", [])
        ]
        user = pod["securityContext"]
        become = [f"--reuid={user['runAsUser']}", f"--regid={user['runAsGroup']}", "--clear-groups"]
        settings = [f"{name}={value}" for name, value in variables.items()]
        clean = ["env", "-i", "PATH=/var/lib/bin:/usr/bin", *settings]
        self.processes[name] = self._case.spawn(
            [
                *network.prefix,
                "--mount=" + f"/proc/{files.pid}/ns/mnt",
                "setpriv",
                *become,
                *clean,
                *command,
            ],
            stdout=subprocess.DEVNULL,
            stderr=None,
        )
        return self.processes[name]

    def await_probes(self, name, pod):
        [container] = pod["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for probe in (container[kind]["httpGet"] for kind in ("livenessProbe", "readinessProbe")):
            url = f"http://{self.addresses[name]}:{ports[probe['port']]}{probe['path']}"
            wait_until(lambda url=url: get(url) == 200, f"{name}'s {probe['path']}")

    def delete(self, name):
        self.processes[name].terminate()
        self._case.assertEqual(self.processes[name].wait(PATIENCE_SECONDS), 0)

    def _publish(self, host, address):
        # Written in place and over its full length, so that no reader finds the file empty.
        with open("/etc/hosts", "r+") as hosts:
            kept = [line for line in hosts if line.split()[1:] not in ([], [host])]
            hosts.seek(0)
            hosts.write("".join([*kept, f"{address} {host}\n"]) + "\n")

    def _volume(self, name, pod, volume):
        folder = self._case.folder / f"{name}-{volume}"
        folder.mkdir(exist_ok=True)
        os.chown(folder, 0, pod["securityContext"]["fsGroup"])
        folder.chmod(0o2770)
        for source in (each["secret"] for each in pod["volumes"] if each["name"] == volume):
            path = f"/api/v1/namespaces/{self._namespace}/secrets/{source['secretName']}"
            for key, value in self._api.call(path)["data"].items():
                (folder / key).write_bytes(base64.b64decode(value))
                (folder / key).chmod(source["defaultMode"])
        return folder
