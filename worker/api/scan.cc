#include "worker/api/scan.h"

#include <optional>

#include "worker/api/scan_merger.h"
#include "worker/api/sdk_state.h"

namespace cr::worker {
namespace {

using chainring::internal::ClientState;
using chainring::internal::Deadline;
using chainring::internal::TableState;

// The pages that a scan has asked for, by arc.
class Pages {
 public:
  Pages(const TableState& table, std::uint32_t arcs, std::uint32_t since,
        chainring::OptionalTimeout timeout)
      : table_(table), client_(*table.client), since_(since), timeout_(timeout), asked_(arcs) {}

  ~Pages() {
    Driver::Lock lock = client_.driver.lock();
    client_.node().Cancel(asked_);
    client_.driver.Kick(lock);
  }

  void BeginBatch() { deadline_.emplace(client_.After(timeout_)); }

  // Asks for what the merger wants, and gives it what it awaits.
  Status Serve(ScanMerger& merger) {
    Driver::Lock lock = client_.driver.lock();
    if (id_ == 0) id_ = client_.node().NewScanId();
    while (true) {
      for (const auto& [arc, range] : merger.TakeWanted()) {
        asked_[Raw(arc)] =
            client_.node().ScanPage(table_.id, arc, range, merger.page_rows(), since_, id_);
      }
      if (!merger.awaited()) break;
      ReadPtr& page = asked_[Raw(*merger.awaited())];
      CR_RETURN_IF_ERROR(client_.Await(lock, *page, *deadline_));
      // A few changes may lie among any number of rows, so getting through those counts as a batch.
      if (page->resume_at != 0) BeginBatch();
      merger.Supply(page->page_rows, std::move(page->page), page->resume_at);
      page = nullptr;
    }
    client_.driver.Kick(lock);
    return Ok();
  }

 private:
  const TableState& table_;
  ClientState& client_;
  const std::uint32_t since_;
  const chainring::OptionalTimeout timeout_;
  std::optional<Deadline> deadline_;
  std::uint64_t id_ = 0;
  std::vector<ReadPtr> asked_;
};

}  // namespace

Status ScanPages(const chainring::Table& table, KeyRange range, std::uint32_t since,
                 absl::FunctionRef<bool(const RowBatch&)> visit,
                 chainring::OptionalTimeout timeout) {
  const TableState& state = chainring::internal::Access::Of(table);
  const std::uint32_t arcs = state.client->Layout()->ring.arcs();
  const std::size_t batch_rows = BatchRows(state.shape.dim);
  ScanMerger merger(arcs, state.shape.dim, range);
  Pages pages(state, arcs, since, timeout);
  RowBatch batch;
  while (!merger.finished()) {
    batch.Clear();
    pages.BeginBatch();
    while (batch.size() < batch_rows && !merger.finished()) {
      CR_RETURN_IF_ERROR(pages.Serve(merger));
      merger.Fill(batch_rows, batch.keys, batch.values, since != 0 ? &batch.erased : nullptr);
    }
    if (batch.size() > 0 && !visit(batch)) break;
  }
  return Ok();
}

}  // namespace cr::worker
