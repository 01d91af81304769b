#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/base/types.h"

namespace cr::storage {

struct LoggedDelta {
  ArcId arc{};
  Position previous;  // Under `async`, one body spans many deltas.
  Position position;
  Bytes body;                  // A multiple of kAlignment.
  std::uint64_t checksum = 0;  // The Checksum of the body, which the log does not compute again.
};

// Deltas that are stored together or not at all.
struct LogRecord {
  MapVersion map_version{};  // The bodies may name any table of this map.
  std::vector<LoggedDelta> deltas;
};

// One lane's records, numbered in the order written. Production uses files, and the simulator uses
// memory. After any crash the log holds a prefix of its records, whatever a Disk beside it holds.
class DeltaLog {
 public:
  virtual ~DeltaLog() = default;

  // The next three methods are for start-up. Replay and Reset block, and one of them must come
  // before any Append.

  struct Replayed {
    std::uint64_t next_record = 0;
    // Whether the log is missing, or lacks records that it had reported as written, for any reason
    // but a loss of power before their sync. A damaged log must be Reset before any Append.
    bool damaged = false;
  };
  // Visits the sound records in order, and syncs them. Changes nothing, so damage shows again at
  // the next start.
  using Visitor = std::function<void(std::uint64_t number, const LogRecord& record)>;
  virtual Result<Replayed> Replay(const Visitor& visit) = 0;
  // Durably creates or empties the log. `next_record` is not below any number that Replay gave.
  virtual Status Reset(std::uint64_t next_record) = 0;
  // Every later `done` runs through `post`, which is thread-safe, keeps order, and must stay usable
  // until the log is destroyed.
  using Post = std::function<void(std::function<void()>)>;
  virtual void Attach(Post post) = 0;

  // Never blocks. `done` runs in the order of the calls, once the record would survive the death of
  // the process. With `sync`, the record and all before it would also survive a loss of power. A
  // record with no deltas is not stored, and takes no number. After one failure every call fails.
  using Done = std::function<void(const Status&)>;
  virtual void Append(LogRecord record, bool sync, Done done) = 0;
  // Gives up the records before `number`, which must have been synced. Never blocks.
  virtual void DropBefore(std::uint64_t number) = 0;

  virtual Status failure() const = 0;
};

// The logs of a server's lanes.
class DeltaLogs {
 public:
  virtual ~DeltaLogs() = default;
  // The log lasts as long as this object. Not thread-safe.
  virtual DeltaLog& OfLane(std::uint32_t lane) = 0;
};

}  // namespace cr::storage
