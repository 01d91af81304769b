#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"

namespace cr::storage {

// Each space has its own keys, and is tuned for its own use.
enum class Space : std::uint8_t {
  kMeta,   // Small records: identity, maps, manifests.
  kLog,    // The deltas of format 1, until they are migrated. Later ones lie in a DeltaLog.
  kPages,  // Large values, written in key order and erased a whole prefix at a time.
};

// Changes that take effect together or not at all, in the order listed.
struct WriteBatch {
  struct Put {
    Space space{};
    std::string key;
    std::vector<Bytes> value;  // Stored as its pieces joined, of up to about 2 GiB in all.
  };
  struct Erase {
    Space space{};
    std::string begin;
    std::string end;  // Excluded.
  };

  std::vector<Erase> erases;  // Applied first.
  std::vector<Put> puts;
  bool sync = false;  // Whether this batch and all before it must survive a loss of power.

  bool empty() const { return erases.empty() && puts.empty() && !sync; }
};

class ColdStore;

// Each kind of job has threads of its own, so that no kind waits for another.
enum class Job : std::uint8_t {
  kLookup,     // Requests wait for these.
  kScan,       // These may be long.
  kColdWrite,  // These run one at a time, in the order given.
};

// An ordered store of checksummed values. After any crash it holds a prefix of the batches written,
// except that it may lack one that only put pages, unless a later batch has erased pages.
class Disk {
 public:
  virtual ~Disk() = default;

  // Thread-safe, and never blocks. `done` runs later, on any thread, in the order of the writes,
  // once the batch would survive the death of the process. After one failure every write fails.
  virtual void Write(WriteBatch batch, std::function<void(const Status&)> done) = 0;

  // The store of cold rows in the same folder. Only a server's Disk has one.
  virtual ColdStore* cold() { return nullptr; }
  // Thread-safe, and never blocks. Runs `step`, which may block, until it returns false, and then
  // destroys it and runs `done`, on any thread. Only a server's Disk runs jobs.
  virtual void RunInBackground(Job /*kind*/, std::function<bool()> /*step*/,
                               std::function<void()> /*done*/) {
    CheckFailed("this Disk runs no jobs", __FILE__, __LINE__);
  }

  // The methods below block. They are for start-up, shutdown and background jobs.

  virtual Status WriteNow(WriteBatch batch) = 0;

  // Visits the keys from `begin` to before `end` in order, until the visitor returns false. A
  // value is aligned to kAlignment, or is kDataLoss if it fails its checksum. Returns kDataLoss if
  // damage hides some keys altogether.
  using Visitor = std::function<bool(std::string_view key, const Result<Bytes>& value)>;
  virtual Status Scan(Space space, std::string_view begin, std::string_view end,
                      const Visitor& visit) = 0;

  // Whether, on opening, the store was found to lack batches that it had reported as done, for any
  // reason but a loss of power. Stays true over restarts until a synced batch has been written.
  virtual bool LostWrites() const = 0;
};

}  // namespace cr::storage
