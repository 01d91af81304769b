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
  Revision revision{};  // The newest revision of the whole etcd cluster.
};

struct Transaction {
  struct Range {
    std::string begin;
    std::string end;  // The range excludes this key.
  };

  // The transaction applies only if `key` was last modified at `modified` (or is absent, if that is
  // zero), and the key of `fence`, if there is one, still has its value.
  std::string key;
  Revision modified{};
  std::optional<Entry> fence;

  // No key may appear twice among the puts and erases.
  std::vector<Entry> puts;
  std::vector<Range> erases;
};

struct Outcome {
  bool applied = false;
  Revision revision{};
  std::optional<Entry> found;  // The current entry of the transaction's `key`, if not applied.
};

struct LeaseTime {
  LeaseId id{};
  std::chrono::seconds left{};  // Rounded down.
  std::chrono::seconds granted{};
};

// An etcd cluster's members, and which of them answered last. Copies of this struct share that
// index.
struct Members {
  EtcdOptions options;  // Must be normalized.
  std::shared_ptr<std::atomic<std::size_t>> current = std::make_shared<std::atomic<std::size_t>>();
};

// A client of etcd's v3 API, through its JSON gateway, for one thread at a time. A call blocks and
// tries each member once, so it may take effect even if it fails, or be sent twice. Reads are
// linearizable.
//
// kUnavailable is transient, kFailedPrecondition is a fault of the setup, and other codes are
// etcd's own.
class Gateway {
 public:
  // `timeout` applies to each member. Calls fail soon after `wanted` turns false.
  Gateway(Members members, Duration timeout, std::function<bool()> wanted);

  // Reads at most `limit` entries of the range, as they were `at` a revision or are now.
  Result<Page> Read(const Transaction::Range& range, std::size_t limit, Revision at = {});
  Result<Page> Read(const std::string& key) { return Read({key, ""}, 1); }
  // Returns the least key from `begin` on, `at` a revision or now, without reading its value.
  Result<std::optional<std::string>> FirstKey(const std::string& begin, Revision at = {});
  Result<Outcome> Commit(const Transaction& transaction);
  // Discards every key's history before that revision.
  Status Compact(Revision revision);

  // etcd may grant a longer lease than was asked for.
  Result<LeaseTime> Grant(std::chrono::seconds time);
  // If the lease has ended, Renew and Inspect report no time left, and Revoke succeeds.
  Result<LeaseTime> Renew(LeaseId lease);
  Result<LeaseTime> Inspect(LeaseId lease);
  Status Revoke(LeaseId lease);

  // Returns when the last call sent its final request, after any waits for silent members.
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
