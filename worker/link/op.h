#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/base/types.h"
#include "core/wire/slices.h"
#include "worker/link/report.h"

namespace cr::worker {

class ReadStream;
struct ReadOp;

// Something asked of a ClientNode. One that is refused outright is done when it is returned.
struct Op {
  using Callback = std::function<void(const Status&)>;

  bool done = false;
  Status status;          // Final once done.
  bool buffered = false;  // A sequential push whose iteration has not ended.
  bool observed = false;  // Set by whoever takes note of a write's outcome; Flush then does not.

  // The node's own.
  std::size_t parts = 0;
  std::shared_ptr<Op> step;                  // What it is doing now. Cancelled along with it.
  std::vector<std::shared_ptr<Op>> members;  // What it consists of. Likewise.
  std::function<std::string()> why;
  std::vector<Callback> then;
  // Of a push: the earlier pulls that were unanswered when it started, and that must not see it.
  std::vector<std::shared_ptr<ReadOp>> follows;
};
using OpPtr = std::shared_ptr<Op>;

// The table of each part of a request.
using Tables = absl::InlinedVector<TableId, 1>;

// Stored rows, as a head gave them.
struct Page {
  std::span<const Key> keys() const { return {reinterpret_cast<const Key*>(bytes.data()), rows}; }
  // `width` for each key.
  std::span<const float> values() const {
    return {reinterpret_cast<const float*>(keys().data() + rows), std::size_t{rows} * width};
  }
  // In a page of changes: for each key, 1 if it has no row now. Otherwise empty.
  std::span<const std::uint8_t> erased() const {
    const std::size_t before = keys().size_bytes() + Padded(values().size_bytes());
    return {reinterpret_cast<const std::uint8_t*>(bytes.data() + before),
            before == bytes.size() ? 0 : rows};
  }

  std::uint32_t rows = 0;
  std::uint32_t width = 0;
  Bytes bytes;
};

// A pull, a page of a scan or of a capture, or a comparison of copies.
struct ReadOp : Op {
  enum class Kind { kPull, kScan, kVerify, kCapture };
  Kind kind = Kind::kPull;

  std::span<float> out;     // Where a pull's rows go. Never written once it is done.
  std::vector<float> rows;  // Room for `out`, where the caller has no other.
  Buffer large_rows;        // The same, where zeroing a fresh vector would cost too much.
  Iteration staleness = 0;
  std::uint32_t page_rows = 0;
  Key resume_at = 0;  // If not 0, the scan goes on there although its page is short.
  Bytes page;         // The keys of a scan or a capture, and then their rows.
  std::uint32_t page_width = 0;
  TableId page_table{};  // Of a capture's page.
  bool restart = false;  // The capture is lost, and there is no page.
  std::vector<Digest> digests;

  Page AsPage() const { return {page_rows, page_width, page}; }

  // The node's own.
  std::uint32_t since = 0;
  std::uint64_t scan = 0;  // As Query.Scan.id.
  std::uint64_t capture = 0;
  std::uint64_t capture_page = 0;
  ClockList clock;  // The worker's, when it asked.
  // Where a pull's slices are, by arc. Valid from its start until it is done.
  const std::vector<std::unique_ptr<ReadStream>>* streams = nullptr;
};
using ReadPtr = std::shared_ptr<ReadOp>;

// A request to the manager.
struct ManagerOp : Op {
  std::string not_yet;  // The manager's latest reason for putting it off.
  TableId table{};
  Report report;
  std::vector<ArcId> revived;
  Bytes response;  // Serialized.
};
using ManagerPtr = std::shared_ptr<ManagerOp>;

template <typename Kind = Op>
std::shared_ptr<Kind> DoneOp(const Status& status) {
  auto op = std::make_shared<Kind>();
  op->done = true;
  op->status = status;
  return op;
}

// Completes operations at once, but keeps their callbacks for Run, so that none of them finds the
// node halfway through a change.
class Completions {
 public:
  Completions() = default;
  Completions(const Completions&) = delete;
  Completions& operator=(const Completions&) = delete;

  // Does nothing to one that is done. An earlier failure of a part wins over `status`.
  void Complete(Op& op, const Status& status);
  void CompletePart(Op& op, const Status& status);
  void Cancel(Op& op) { Complete(op, absl::CancelledError("the call was given up")); }
  void Then(Op& op, Op::Callback callback);
  // Makes `step` the current step of `op`. Its failure fails `op`, and its success calls `next`.
  void Follow(const OpPtr& op, const OpPtr& step, std::function<void()> next);

  // Makes `op` done once all of its `members` are, with the first failure among them.
  void Join(const OpPtr& op, std::vector<OpPtr> members);

  bool pending() const { return !due_.empty(); }
  void Run();

 private:
  std::deque<std::pair<Op::Callback, Status>> due_;
};

}  // namespace cr::worker
