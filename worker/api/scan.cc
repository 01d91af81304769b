#include "worker/api/scan.h"

#include "worker/api/scan_merger.h"
#include "worker/api/sdk_state.h"

namespace cr::worker {
namespace {

using chainring::internal::ClientState;
using chainring::internal::TableState;

// The pages that a scan has asked for, by arc.
class Pages {
 public:
  Pages(const TableState& table, std::uint32_t arcs, std::uint32_t since)
      : table_(table), client_(*table.client), since_(since), asked_(arcs) {}

  ~Pages() {
    Driver::Lock lock = client_.driver.lock();
    client_.node().Cancel(asked_);
    client_.driver.Kick(lock);
  }

  // Asks for what the merger wants, and gives it what it awaits. Each page has its own timeout,
  // because a few changes may lie among any number of rows.
  Status Serve(ScanMerger& merger, chainring::OptionalTimeout timeout) {
    Driver::Lock lock = client_.driver.lock();
    if (id_ == 0) id_ = client_.node().NewScanId();
    while (true) {
      for (const auto& [arc, range] : merger.TakeWanted()) {
        asked_[Raw(arc)] =
            client_.node().ScanPage(table_.id, arc, range, merger.page_rows(), since_, id_);
      }
      if (!merger.awaited()) break;
      ReadPtr& page = asked_[Raw(*merger.awaited())];
      CR_RETURN_IF_ERROR(client_.Await(lock, *page, client_.After(timeout)));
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
  Pages pages(state, arcs, since);
  RowBatch batch;
  while (!merger.finished()) {
    batch.Clear();
    while (batch.size() < batch_rows && !merger.finished()) {
      CR_RETURN_IF_ERROR(pages.Serve(merger, timeout));
      merger.Fill(batch_rows, batch.keys, batch.values, since != 0 ? &batch.erased : nullptr);
    }
    if (batch.size() > 0 && !visit(batch)) break;
  }
  return Ok();
}

}  // namespace cr::worker
