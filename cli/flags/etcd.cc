#include "cli/flags/flags.h"
#include "cli/output/errors.h"

namespace cr::cli {

void AddEtcdFlags(const Parser& command, membership::EtcdOptions& etcd) {
  const Parser flags = command.Under("Standby managers");
  flags.Option("--etcd", "URL,...", "Elect a leader and keep the map there; moves that of --dir",
               Append(etcd.urls, AsTyped), Count::kAny);
  flags.Option("--etcd-prefix", "PREFIX", "The prefix of this cluster's keys (/chainring)",
               Store(etcd.prefix));
  flags.Option("--etcd-lease", "SECONDS", "Silence after which a leader is replaced (3)",
               [&etcd](Text value) { etcd.lease = std::chrono::seconds(Between(2, 3600)(value)); });
  flags.Option("--etcd-ca-file", "FILE", "Who signs etcd's certificates (the system's authorities)",
               Store(etcd.ca_file));
  flags.Option("--etcd-cert-file", "FILE", "A client certificate to show etcd",
               Store(etcd.cert_file));
  flags.Option("--etcd-key-file", "FILE", "That certificate's private key", Store(etcd.key_file));
  using Compaction = membership::EtcdCompaction;
  const auto choose = [&etcd](Compaction wanted) {
    if (etcd.compaction != Compaction::kUnlessShared && etcd.compaction != wanted) {
      throw BadUsage("give --etcd-keep-history or --etcd-compact-shared, not both");
    }
    etcd.compaction = wanted;
  };
  flags.Switch("--etcd-keep-history", "Never compact etcd, even if only Chainring uses it",
               [choose] { choose(Compaction::kNever); });
  flags.Switch("--etcd-compact-shared", "Compact etcd even if other programs' keys lose history",
               [choose] { choose(Compaction::kAlways); });
}

}  // namespace cr::cli
