#include "membership/etcd/foreign_keys.h"

#include <optional>
#include <string>

namespace cr::membership::etcd {

// A cluster's keys are, in this order, PREFIX:head, PREFIX:leader and those under PREFIX:log/. The
// head's value shows that the prefix is a cluster's.
Result<bool> HoldsForeignKeys(Gateway& gateway, Revision at) {
  std::optional<std::string> cluster;  // The prefix, with its colon, of the last head seen.
  for (std::string from(1, '\0');;) {
    const Result<std::optional<std::string>> first = gateway.FirstKey(from, at);
    if (!first.ok()) return first.status();
    if (!first->has_value()) return false;
    const std::string& key = **first;
    from = key + '\0';
    if (cluster && key.starts_with(*cluster + "log/")) {
      from = *cluster + "log0";
    } else if (key.ends_with(":head")) {
      const Result<Page> head = gateway.Read({key, ""}, 1, at);
      if (!head.ok()) return head.status();
      if (head->entries.empty() || !head->entries.front().value.starts_with("chainring ")) {
        return true;
      }
      cluster = key.substr(0, key.rfind(':') + 1);
    } else if (!cluster || key != *cluster + "leader") {
      return true;
    }
  }
}

}  // namespace cr::membership::etcd
