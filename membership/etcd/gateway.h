#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/types.h"
#include "membership/etcd/http.h"
#include "membership/etcd/options.h"

namespace cr::membership::etcd {

// Counts the changes to an etcd cluster. Zero means none.
enum class Revision : std::int64_t {};
enum class LeaseId : std::int64_t {};

struct Entry {
  std::string key;
  std::string value;
  Revision modified{};
  LeaseId lease{};
};

struct Page {
  std::vector<Entry> entries;
  bool more = false;
  Revision revision{};  // The newest of the whole cluster.
};

struct Transaction {
  struct Range {
    std::string begin;
    std::string end;  // Excluded.
  };

  // The conditions: `key` was last modified at `modified`, or is absent if that is zero; and
  // `fence`, if there is one, has its value.
  std::string key;
  Revision modified{};
  std::optional<Entry> fence;

  // No key may be in two of these.
  std::vector<Entry> puts;
  std::vector<Range> erases;
};

struct Outcome {
  bool applied = false;
  Revision revision{};
  std::optional<Entry> found;  // If it was not applied: what the transaction's `key` holds.
};

struct LeaseTime {
  LeaseId id{};
  std::chrono::seconds left{};  // Rounded down.
  std::chrono::seconds granted{};
};

// An etcd cluster's members, and which of them answered last. Copies share that knowledge.
struct Members {
  EtcdOptions options;  // Normalized.
  std::shared_ptr<std::atomic<std::size_t>> current = std::make_shared<std::atomic<std::size_t>>();
};

// etcd's v3 API, through its JSON gateway. For one thread at a time. A call blocks, and tries each
// member once, so it may take effect even if it fails, or be sent twice. Reads are linearizable.
//
// kUnavailable may pass; kFailedPrecondition is a fault of the set-up; other codes are etcd's own.
class Gateway {
 public:
  // `timeout` is for each member. Calls fail soon after `wanted` turns false.
  Gateway(Members members, Duration timeout, std::function<bool()> wanted);

  // At most `limit` entries from `begin` to before `end`, as they were `at` a revision, or are now.
  Result<Page> Read(const Transaction::Range& range, std::size_t limit, Revision at = {});
  Result<Page> Read(const std::string& key) { return Read({key, ""}, 1); }
  // The least key from `begin` on, `at` a revision or now. It reads no value.
  Result<std::optional<std::string>> FirstKey(const std::string& begin, Revision at = {});
  Result<Outcome> Commit(const Transaction& transaction);
  // Discards every key's history before that revision.
  Status Compact(Revision revision);

  // etcd may grant longer than was asked.
  Result<LeaseTime> Grant(std::chrono::seconds time);
  // For a lease that has ended, these two give no time left, and Revoke succeeds.
  Result<LeaseTime> Renew(LeaseId lease);
  Result<LeaseTime> Inspect(LeaseId lease);
  Status Revoke(LeaseId lease);

  // When the request that ended the last call was sent. Members that were silent came before it.
  std::chrono::steady_clock::time_point asked() const { return asked_; }

 private:
  template <typename Json, typename Parse>
  auto Call(const char* path, const Json& request, Parse parse) -> Result<decltype(parse(request))>;

  const Members members_;
  const Duration timeout_;
  const std::function<bool()> wanted_;
  Http http_;
  std::chrono::steady_clock::time_point asked_;
};

}  // namespace cr::membership::etcd
