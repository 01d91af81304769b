#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/base/network.h"
#include "core/base/status.h"
#include "core/wire/slices.h"
#include "server/rows/rows.h"
#include "server/state/arc_state.h"

// The decoded requests of clients. core/proto/data.proto explains the fields.
namespace cr::server {

// The result of asking a limit for capacity. kRetryLater is backpressure: the slice has consumed
// nothing and has no answer yet, and Replies::Resend tells the client to try again.
enum class Admission { kAdmitted, kRetryLater };

// Each connection has three separate byte quotas. Parked pulls and slots wait for other slices, so
// with one shared quota they could fill it and keep those very slices out: a deadlock.
enum class Quota { kInProgress, kParkedPulls, kSequentialSlots };

// An unanswered slice is charged this much beyond its runs, keys and values.
inline constexpr std::size_t kSliceOverheadBytes = 256;

// Where an answer goes. Every Origin is answered exactly once, unless its connection has closed.
struct Origin {
  enum class Kind : std::uint8_t { kQuery, kPush, kPull };

  ConnectionId connection{};
  std::uint64_t ticket = 0;
  std::size_t charge = 0;  // The bytes that count against `quota` until the answer.
  Quota quota = Quota::kInProgress;
  Kind kind = Kind::kQuery;
  Duration arrived{};        // This is a time of RequestCounters::Now.
  std::size_t reserved = 0;  // The bytes that the answer has reserved in the ReplyBudget.
};

// The part of a slice that is for one table.
struct TableRun {
  TableId table{};
  // These two hold only until the map changes, so whoever keeps a slice calls BindRuns before using
  // it again. Both are null if the table has been dropped.
  const TableSpec* spec = nullptr;
  Shard* shard = nullptr;
  Keys keys;
  std::span<const float> values;
  RowHints hints;

  void Clear() { *this = {table, spec, shard}; }
};

inline void BindRuns(std::span<TableRun> runs, ArcState& state, const ClusterMap& map) {
  for (TableRun& run : runs) {
    run.spec = map.Find(run.table);
    run.shard = run.spec == nullptr ? nullptr : &state.Open(run.table, map);
  }
}

struct Write : PushFields {
  Origin origin;
  MapVersion made_under{};
  std::span<TableRun> runs;
  std::shared_ptr<const void> memory;  // This keeps `runs` and their arrays alive.
  std::vector<Bytes> rewritten;        // This keeps alive the arrays that replaced those.
  Status refusal;                      // A refused write still consumes its sequence.

  // A write to a sequential table has at most one run, which these two give.
  Keys keys() const { return runs.empty() ? Keys{} : runs[0].keys; }
  std::span<const float> values() const {
    return runs.empty() ? std::span<const float>() : runs[0].values;
  }

  // Drops the rows of one run for good. The other runs are still applied.
  void Refuse(TableRun& run, const Status& reason) {
    NoteFailure(reason);
    run.Clear();
  }
  // Drops all rows for good.
  void Refuse(const Status& reason) {
    NoteFailure(reason);
    runs = {};
    memory = nullptr;
  }
  // Keeps the first failure. An overflow says that the push's other rows are applied, though, so it
  // gives way to a failure that shows they were not.
  void NoteFailure(const Status& reason) {
    if (refusal.ok() || (absl::IsOutOfRange(refusal) && !absl::IsOutOfRange(reason))) {
      refusal = reason;
    }
  }
};

// How to filter the answer to a pull.
struct AnswerFilter {
  TableId table{};  // With no table, the answer is not filtered.
  bool exact = false;
  std::uint64_t kept_rows = 0;
  std::uint64_t keep_rows = 0;
};

// A pull, or one page of a scan or of a capture.
struct Read : PullFields {
  struct CapturePage {
    std::uint64_t id;
    std::uint64_t page;
  };

  Origin origin;
  // A capture has no run. A scan has one, whose count of keys is the most rows to return.
  std::span<TableRun> runs;
  std::shared_ptr<const void> memory;  // This keeps `runs` and their keys alive.
  std::optional<KeyRange> scan;
  std::uint64_t scan_id = 0;
  std::uint32_t since = 0;  // If not 0, a scan gives the changes since this export.
  std::optional<CapturePage> capture;
  // A pull has both or neither. It must show all that had committed at `as_of`, which is its time
  // of arrival by LaneOptions::elapsed, less `max_age`.
  std::optional<Duration> max_age;
  std::optional<Duration> as_of;
  std::size_t answer_bytes = 0;  // This is exact for a pull, and otherwise an estimate.
};

// Gives a Write or a Read copies of its runs and their arrays, with no hints. A slice that waits
// must do that, or it would pin a whole frame that it is not charged for.
template <typename Slice>
void OwnRuns(Slice& slice) {
  const auto own = std::make_shared<std::pair<std::vector<TableRun>, Bytes>>();
  auto& [runs, arrays] = *own;
  runs.assign(slice.runs.begin(), slice.runs.end());
  std::size_t bytes = 0;
  for (const TableRun& run : runs) {
    bytes += run.keys.list.size_bytes() + Padded(run.values.size_bytes());
  }
  ByteWriter out(bytes);
  for (const TableRun& run : runs) {
    out.PutArray(run.keys.list);
    out.PutArray(run.values);
  }
  arrays = out.Finish();
  ByteReader in(arrays.span());
  for (TableRun& run : runs) {
    run.keys.list = in.GetArray<Key>(run.keys.list.size());
    run.values = in.GetArray<float>(run.values.size());
    run.hints = {};
  }
  slice.runs = runs;
  slice.memory = own;
}

// Times a slice's wait for one blocker. After a short while the client is told of the blocker, so
// that its timeout can name the slow worker.
class WaitTimer {
 public:
  const Blocker& blocker() const { return blocker_; }
  void SetBlocker(const Blocker& blocker) {
    if (blocker != blocker_) ticks_ = 0;
    blocker_ = blocker;
  }
  // Returns true, once for each blocker, when it is time to tell the client.
  bool Tick() { return ticks_ < kTicks && ++ticks_ == kTicks; }

 private:
  static constexpr int kTicks = 2;

  Blocker blocker_;
  int ticks_ = 0;
};

// The refusals that several parts of the server give.
inline Status Malformed(std::string_view what) {
  return Fail(Code::kInvalidArgument, "a malformed {} was sent to the server", what);
}
inline Status TableDropped() { return Fail(Code::kNotFound, "the table has been dropped"); }
inline Status SessionEnded() {
  return Fail(Code::kAborted, "the session has ended, so the server refuses its requests");
}
inline Status ReadOnly() {
  return Fail(Code::kPermissionDenied,
              "the read-only secret allows only pulls; use the full secret");
}

}  // namespace cr::server
