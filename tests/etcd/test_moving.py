"""Moving a cluster's map into etcd and out of it, and recovering one that etcd has lost."""

import shutil
import signal
import threading

from etcd_case import LONG_LEASE, EtcdCase

from cluster import wait_until
from etcd import encode


class Moving(EtcdCase):
    def setUp(self):
        super().setUp()
        self.etcd = self.start_etcd()
        self.flags = ["--etcd", self.etcd.urls, *LONG_LEASE]

    def embedded_cluster(self):
        """Its manager is stopped."""
        cluster = self.start_cluster()
        self.write_table(cluster, "old")
        cluster.manager.kill(signal.SIGTERM)
        return cluster

    def test_a_map_moves_once_and_its_folder_is_then_of_no_use_alone(self):
        cluster = self.embedded_cluster()
        manager = cluster.manager
        backup = shutil.copytree(manager.folder, self.folder / "backup")
        manager.start(*self.flags)
        self.write_table(cluster, "new")
        manager.kill(signal.SIGTERM)

        self.assert_manager_fails(manager.folder, [], "give --etcd", self.etcd.urls)
        self.assert_manager_fails(
            manager.folder, [*self.flags, "--etcd-prefix", "/typo"], "not under /typo"
        )
        for folder in (manager.folder, backup):
            manager.folder = folder
            manager.start(*self.flags)
            self.assert_tables(cluster, "old", "new")
            manager.kill(signal.SIGTERM)
        self.assertEqual(manager.log.read_text().count("moved version"), 1)

        manager.folder = self.folder / "empty"
        manager.start("--recover")
        self.write_table(cluster, "newest")
        manager.kill(signal.SIGTERM)
        self.assert_manager_fails(manager.folder, self.flags, "has changes")

    def test_a_move_that_is_interrupted_is_finished_by_the_next_start(self):
        for prefix, arrives in (("/lost", False), ("/arrived", True)):
            sent = threading.Event()

            def hide_the_end(path, body, prefix=prefix, arrives=arrives, sent=sent):
                if not (path.endswith("txn") and encode(f"{prefix}:head").encode() in body):
                    return self.etcd.post(path, body)
                if arrives:
                    self.etcd.post(path, body)
                return sent.set()

            cluster = self.embedded_cluster()
            way = self.start_relay(hide_the_end)
            cluster.manager.start("--etcd", way, "--etcd-prefix", prefix, *LONG_LEASE)
            wait_until(sent.is_set, "the map to be sent")
            cluster.manager.kill()
            self.etcd.erase(f"{prefix}:leader")  # As its lease would, later.
            self.assertEqual(bool(self.etcd.get(f"{prefix}:head")), arrives)
            self.assert_manager_fails(cluster.manager.folder, [], "give --etcd")
            cluster.manager.start(*self.flags, "--etcd-prefix", prefix)
            self.assert_tables(cluster, "old")

    def test_another_cluster_in_etcd_is_left_alone_and_so_is_the_folder(self):
        other = self.start_cluster(*self.flags)
        self.write_table(other, "other")
        cluster = self.embedded_cluster()
        self.assert_manager_fails(cluster.manager.folder, self.flags, "another --etcd-prefix")
        cluster.manager.start()
        self.assert_tables(cluster, "old")
        self.assert_tables(other, "other")

    def test_a_standby_that_was_started_too_early_only_has_to_be_stopped(self):
        cluster = self.embedded_cluster()
        cluster.manager.flags += self.flags
        early = cluster.add_manager()
        self.await_log(early, "now leads")
        self.assert_manager_fails(cluster.manager.folder, self.flags, "start this one first")
        early.kill(signal.SIGTERM)
        cluster.manager.start()
        self.assert_tables(cluster, "old")

    def test_recover_mends_a_lost_map_and_a_damaged_one(self):
        cluster = self.start_cluster(*self.flags)
        manager = cluster.manager
        self.write_table(cluster, "old")
        self.etcd.erase("/chainring:")
        self.assert_exits(manager, "--recover", "/chainring in etcd")
        manager.start("--recover")
        self.write_table(cluster, "new")

        manager.kill(signal.SIGTERM)
        self.etcd.erase("/chainring:log/")
        self.assert_manager_fails(manager.folder, self.flags, "damaged", "--recover")
        manager.start("--recover")
        self.assert_tables(cluster, "old", "new")

        # Its next term is an ordinary one.
        terms = manager.log.read_text().count("now leads")
        self.etcd.erase("/chainring:leader")
        self.await_log(manager, "now leads", count=terms + 1)
        self.assert_tables(cluster, "old", "new")
        self.assertEqual(manager.log.read_text().count("recovered version"), 2)
