"""Managers that take over from each other."""

import signal
import threading

from etcd_case import LONG_LEASE, EtcdCase, only_in_full

from cluster import run, wait_until
from etcd import encode


class Standby(EtcdCase):
    def test_a_leader_that_stops_hands_over_without_waiting_for_its_lease(self):
        etcd = self.start_etcd()
        cluster = self.start_cluster("--etcd", etcd.urls, "--etcd-lease", 3600, managers=2)
        first, second = cluster.managers
        self.write_table(cluster, "before")
        done = run("--manager", second.address, "--timeout", 1, "status", check=False)
        self.assert_error(done, 1, "standby", first.address)

        self.assertEqual(first.kill(signal.SIGTERM), 0)
        self.write_table(cluster, "after")
        self.assert_tables(cluster, "before", "after")

    def test_a_frozen_leader_wakes_as_a_standby_and_can_lead_again(self):
        etcd = self.start_etcd()
        cluster = self.start_cluster("--etcd", etcd.urls, managers=2)
        first, second = cluster.managers
        first.send(signal.SIGSTOP)
        self.write_table(cluster, "meanwhile")
        first.send(signal.SIGCONT)
        self.await_log(first, f"is a standby for the manager at {second.address}")

        second.kill(signal.SIGTERM)
        self.assert_tables(cluster, "meanwhile")
        cluster.wait_healthy()

    def test_a_leader_that_is_cut_off_from_etcd_sends_its_servers_to_the_next(self):
        etcd = self.start_etcd()
        cut = threading.Event()
        way = self.start_relay(lambda *request: None if cut.is_set() else etcd.post(*request))
        cluster = self.start_cluster("--etcd", way, "--etcd-lease", 2, managers=2)
        second = cluster.managers[1]
        second.flags = ["--etcd", etcd.urls, *LONG_LEASE]
        second.restart()
        cut.set()
        self.await_log(second, "server 1 is up")
        self.write_table(cluster, "after")
        done = run("--manager", cluster.manager.address, "--timeout", 0.5, "status", check=False)
        self.assert_error(done, 1)
        self.assertTrue(cluster.manager.running)

    def test_an_outage_holds_up_only_changes_and_passes(self):
        etcd = self.start_etcd()
        cluster = self.start_cluster("--etcd", etcd.urls, "--etcd-lease", 2)
        self.write_table(cluster, "before")
        chains = cluster.status()["chains"]
        etcd.kill()
        self.await_log(cluster.manager, "still trying")
        self.assert_tables(cluster, "before")
        self.assertIn(etcd.urls, cluster.status()["problems"][0])
        create = ["--timeout", 1, "table", "create", "refused"]
        self.assert_error(cluster.run(*create, check=False), 1, etcd.urls)

        # A server that stays away may have found another leader, so the map may be stale.
        cluster.servers[0].send(signal.SIGSTOP)
        self.assertEqual(cluster.run("--timeout", 0.5, "status", check=False).returncode, 1)
        cluster.servers[0].send(signal.SIGCONT)

        cluster.manager.restart()
        etcd.start()
        self.assert_tables(cluster, "before")
        self.assertEqual(cluster.wait_healthy()["chains"], chains)

    def test_a_server_of_another_cluster_does_not_halt_a_new_leader(self):
        etcd = self.start_etcd()
        flags = ["--etcd", etcd.urls, *LONG_LEASE]
        ours = self.start_cluster(*flags)
        theirs = self.start_cluster(*flags, "--etcd-prefix", "/chainring/other")
        ours.servers[0].kill()
        ours.manager.kill(signal.SIGTERM)
        ours.manager.start()
        stray = theirs.servers[0]
        stray.kill()
        stray.flags = ["--manager", ours.address]
        stray.start()
        self.assert_exits(stray, "belongs to cluster")
        ours.servers[0].start()
        ours.wait_healthy()

    def test_changes_wait_at_the_quota_and_resume_once_there_is_room(self):
        etcd = self.start_etcd(flags=["--quota-backend-bytes", 1 << 20])
        cluster = self.start_cluster("--etcd", etcd.urls, *LONG_LEASE)
        junk = f'{{"key": "{encode("junk")}", "value": "{encode(bytes(200_000))}"}}'.encode()
        wait_until(lambda: b"space exceeded" in etcd.post("/v3/kv/put", junk)[1], "the quota")
        create = self.spawn(cluster.command("--timeout", 120, "table", "create", "waited"))
        self.await_log(cluster.manager, "reached its quota")

        revision = etcd.call("kv/deleterange", key=encode("junk"))["header"]["revision"]
        etcd.call("kv/compaction", revision=revision, physical=True)
        etcd.call("maintenance/defragment")
        for alarm in etcd.call("maintenance/alarm")["alarms"]:
            etcd.call("maintenance/alarm", action="DEACTIVATE", **alarm)
        self.assertEqual(self.finish(create).returncode, 0)

    @only_in_full
    def test_the_loss_of_any_one_member_of_etcd_costs_no_lease(self):
        etcd = self.start_etcd(members=3)
        cluster = self.start_cluster("--etcd", etcd.urls, "--etcd-lease", 12)
        for number, member in enumerate(etcd.members):
            member.send(signal.SIGSTOP)
            self.write_table(cluster, f"table-{number}")
            member.send(signal.SIGCONT)
            # Until it has caught up, the next fault would be the loss of two.
            etcd.await_member(number)
        etcd.members[0].kill()
        self.write_table(cluster, "last")
        self.assert_tables(cluster, "table-0", "table-1", "table-2", "last")
        self.assertEqual(cluster.manager.log.read_text().count("now leads"), 1)

    @only_in_full
    def test_a_standby_takes_over_the_most_arcs(self):
        etcd = self.start_etcd()
        flags = ["--etcd", etcd.urls, *LONG_LEASE, "--arcs", 16384]
        cluster = self.start_cluster(*flags, managers=2, servers=3)
        self.write_table(cluster, "before")
        chains = cluster.status()["chains"]
        cluster.manager.kill(signal.SIGTERM)
        self.assertEqual(cluster.wait_healthy()["chains"], chains)
        self.assert_tables(cluster, "before")
