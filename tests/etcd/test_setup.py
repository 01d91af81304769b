"""TLS, and mistakes in a manager's flags."""

import os
import ssl
import subprocess
from unittest import mock

from etcd_case import LONG_LEASE, EtcdCase

from etcd import IP


class Setup(EtcdCase):
    def certificate(self, name, *flags):
        cert, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
        files = ["-subj", f"/CN={name}", "-out", cert, "-keyout", key]
        subprocess.run([*command.split(), *files, *flags], check=True, capture_output=True)
        return cert, key

    def test_tls_checks_both_ends(self):
        ca, ca_key = self.certificate("ca", "-addext", "keyUsage=keyCertSign")
        other_ca, _ = self.certificate("other")
        signed = ["-CA", ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
        cert, key = self.certificate("etcd", *signed, "-addext", f"subjectAltName=IP:{IP}")
        client, client_key = self.certificate("manager", *signed)
        tls = ssl.create_default_context(cafile=ca)
        tls.load_cert_chain(client, client_key)
        files = ["--cert-file", cert, "--key-file", key, "--trusted-ca-file", ca]
        etcd = self.start_etcd(flags=[*files, "--client-cert-auth"], tls=tls)

        url = ["--etcd", etcd.urls]
        trust = ["--etcd-ca-file", ca]
        identity = ["--etcd-cert-file", client, "--etcd-key-file", client_key]
        for flags, advice in (
            (identity, "--etcd-ca-file"),
            ([*identity, "--etcd-ca-file", other_ca], "--etcd-ca-file"),
            (trust, "--etcd-cert-file"),
            ([*trust, "--etcd-cert-file", client, "--etcd-key-file", key], "--etcd-key-file"),
        ):
            with self.subTest(flags):
                self.assert_manager_fails(self.folder / "manager", [*url, *flags], advice)
        cluster = self.start_cluster(*url, *trust, *identity, *LONG_LEASE)
        self.write_table(cluster, "secure")
        self.assert_tables(cluster, "secure")

    def test_dead_members_and_proxies_are_passed_over_and_a_standby_checks_its_settings(self):
        etcd = self.start_etcd()
        dead = f"http://{self.held_port(listening=False)}"
        flags = ["--etcd", f"{dead},{etcd.urls.removeprefix('http://')}/", *LONG_LEASE]
        with mock.patch.dict(os.environ, http_proxy=dead, all_proxy=dead, no_proxy=""):
            self.start_cluster(*flags)
        self.assert_manager_fails(self.folder / "standby", [*flags, "--arcs", 8], "--arcs 64")

    def test_bad_flags_are_refused_before_anything_is_made(self):
        address = self.held_port(listening=False)
        url = ["--etcd", f"http://{address}"]
        file = self.write("file", "")
        for flags, words in (
            (["--etcd", f"ftp://{address}"], "http://HOST:PORT"),
            (["--etcd", "http://127.0.0.1"], "http://HOST:PORT"),
            (["--etcd", f"http://{address}/v3"], "http://HOST:PORT"),
            (["--etcd", f"http://user:password@{address}"], "no user or password"),
            (["--etcd-prefix", "/mine"], "only with --etcd"),
            ([*url, "--etcd-prefix", "/"], "--etcd-prefix"),
            ([*url, "--etcd-lease", 1], "--etcd-lease"),
            ([*url, "--etcd-cert-file", file], "--etcd-key-file"),
            ([*url, "--etcd-ca-file", self.folder / "absent"], "cannot read"),
            ([*url, "--etcd-ca-file", file], "https://"),
        ):
            with self.subTest(flags):
                self.assert_manager_fails(self.folder / "manager", flags, words, status=2)
        self.assertFalse((self.folder / "manager").exists())
