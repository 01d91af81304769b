#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "core/base/status.h"

namespace cr::membership {

// When the leader compacts etcd, which discards the old history of all its users' keys.
enum class EtcdCompaction { kUnlessShared, kNever, kAlways };

struct EtcdOptions {
  std::vector<std::string> urls;  // If empty, the manager keeps the map in its own folder.
  std::string prefix = "/chainring";
  std::chrono::seconds lease{3};
  EtcdCompaction compaction = EtcdCompaction::kUnlessShared;
  std::string ca_file;  // If empty, the system's authorities are trusted.
  std::string cert_file;
  std::string key_file;

  bool operator==(const EtcdOptions&) const = default;
};

// Checks the options and their files. Each URL of the result is SCHEME://HOST:PORT, and its prefix
// has no slash at the end.
Result<EtcdOptions> Normalized(EtcdOptions options);

}  // namespace cr::membership
