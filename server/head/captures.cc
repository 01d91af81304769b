#include "server/head/captures.h"

#include <algorithm>
#include <utility>

#include "core/base/probe.h"
#include "server/head/full_rows.h"

namespace cr::server {
namespace {

constexpr std::size_t kCapturesMax = 4;
// An idle capture is dropped, or a client that has stopped would have rows copied for ever.
constexpr Duration kIdleMax = std::chrono::seconds(30);

void SetPayload(std::span<const Key> keys, std::span<const float> floats, Outcome& outcome) {
  ByteWriter out(keys.size_bytes() + Padded(floats.size_bytes()));
  out.PutArray(keys);
  out.PutArray(floats);
  outcome.payload = out.Finish();
  outcome.rows = static_cast<std::uint32_t>(keys.size());
}

}  // namespace

template <typename Drop>
void Captures::DropIf(Drop drop) {
  std::erase_if(captures_, [&](const auto& entry) {
    if (!drop(entry.first, entry.second)) return false;
    if (entry.second.waiting) SendRestart(*entry.second.waiting);
    return true;
  });
}

void Captures::SendRestart(const Origin& origin) {
  Reached(Probe::kCaptureLost);
  commits_.Hold({.origin = origin, .read = true, .restart = true});
}

void Captures::OnRead(Read read) {
  if (commits_.ReserveAnswer(read.origin, read.answer_bytes) == Admission::kRetryLater) {
    return replies_.Resend(read.origin);
  }
  const Handle handle{read.origin.connection, read.capture->id};
  const auto is_this = [&](const Handle& each, const Capture&) { return each == handle; };
  if (read.capture->page == 0) {
    DropIf(is_this);
    if (captures_.size() >= kCapturesMax) return replies_.Resend(read.origin);
    Capture& capture = captures_[handle];
    for (const auto& [table, shard] : state_.shards()) {
      if (!map_.Find(table)->staged()) capture.tables[table];
    }
  }

  const auto found = captures_.find(handle);
  if (found == captures_.end() || found->second.waiting ||
      found->second.next_page++ != read.capture->page) {
    DropIf(is_this);
    return SendRestart(read.origin);
  }
  found->second.waiting = read.origin;
  if (!Serve(found->second)) captures_.erase(found);
}

void Captures::RetryFetching() {
  for (auto entry = captures_.begin(); entry != captures_.end();) {
    const bool over = entry->second.waiting && !Serve(entry->second);
    entry = over ? captures_.erase(entry) : std::next(entry);
  }
}

bool Captures::Serve(Capture& capture) {
  capture.idle = {};
  Outcome outcome{*capture.waiting, Ok(), true};
  auto& tables = capture.tables;
  for (; !tables.empty(); tables.erase(tables.begin())) {
    auto& [id, table] = *tables.begin();
    const auto shard = state_.shards().find(id);
    if (shard == state_.shards().end()) continue;
    const Filled filled = FillPage(table, shard->second, outcome);
    if (filled == Filled::kWaitsForDisk) return true;
    if (filled == Filled::kNoMoreRows) continue;
    outcome.table = id;
    outcome.width = static_cast<std::uint32_t>(shard->second.rows->width());
    break;
  }
  capture.waiting.reset();
  commits_.Hold(std::move(outcome));
  return !tables.empty();
}

Captures::Filled Captures::FillPage(TableProgress& table, const Shard& shard, Outcome& outcome) {
  const Rows& rows = *shard.rows;
  // Saved copies go first once they fill a page, so that they do not pile up.
  while (!table.pass_done && (table.keys.size() < RowsPerPage(rows) || table.disk_read.range)) {
    std::vector<Key> keys;
    std::vector<float> floats;
    if (!AdvancePass(table, shard, keys, floats)) return Filled::kWaitsForDisk;
    if (table.pass_done) table.written = {};
    if (!keys.empty()) {
      SetPayload(keys, floats, outcome);
      return Filled::kPage;
    }
    // When every row of a page has been overwritten, saved copies are sent instead. Going on to the
    // next page could pass over a whole arc in one turn.
    if (!table.keys.empty()) break;
  }

  const std::size_t count = std::min(table.keys.size(), RowsPerPage(rows));
  if (count == 0) return Filled::kNoMoreRows;
  SetPayload(std::span(table.keys).last(count), std::span(table.floats).last(count * rows.width()),
             outcome);
  table.keys.resize(table.keys.size() - count);
  table.floats.resize(table.keys.size() * rows.width());
  return Filled::kPage;
}

bool Captures::AdvancePass(TableProgress& table, const Shard& shard, std::vector<Key>& keys,
                           std::vector<float>& floats) {
  const Rows& rows = *shard.rows;
  const std::size_t width = rows.width();
  if (rows.sparse()) {
    const std::optional<OrderedPage> page = table.scan.NextPage(
        shard, {table.next, kKeyMax}, RowsPerPage(rows), {}, fetcher_, table.disk_read);
    if (!page) return false;
    table.disk_read = {};
    keys = page->keys();
    floats.resize(keys.size() * width);
    page->CopyFullRows(rows, floats.data());
    table.pass_done = keys.size() < RowsPerPage(rows) || keys.back() == kKeyMax;
    if (!table.pass_done) table.next = keys.back() + 1;
  } else {
    ByteWriter page;
    table.pass_done = !rows.NextPage(table.cursor, page_bytes_, page);
    if (table.pass_done) return true;
    FullRows copy = FullRows::Of(rows, Keys::List(Rows::KeysIn(page.Finish().span())));
    keys = std::move(copy.keys);
    floats = std::move(copy.floats);
  }

  std::size_t kept = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (table.written.contains(keys[i])) continue;
    if (kept != i) std::copy_n(&floats[i * width], width, &floats[kept * width]);
    keys[kept++] = keys[i];
  }
  keys.resize(kept);
  floats.resize(kept * width);
  return true;
}

void Captures::BeforeWrite(TableId id, const Rows& rows, Keys keys) {
  for (auto& [handle, capture] : captures_) {
    const auto found = capture.tables.find(id);
    if (found == capture.tables.end() || found->second.pass_done) continue;
    TableProgress& table = found->second;
    std::vector<Key> first_written;
    for (std::size_t i = 0; i < keys.count; ++i) {
      if (keys[i] >= table.next && table.written.insert(keys[i]).second)
        first_written.push_back(keys[i]);
    }
    const FullRows before = FullRows::Of(rows, Keys::List(first_written));
    table.keys.insert(table.keys.end(), before.keys.begin(), before.keys.end());
    table.floats.insert(table.floats.end(), before.floats.begin(), before.floats.end());
  }
}

void Captures::OnClientGone(ConnectionId connection) {
  std::erase_if(captures_, [&](const auto& capture) { return capture.first.first == connection; });
}

void Captures::OnTick(Duration elapsed, bool out_of_memory) {
  for (auto& [handle, capture] : captures_) capture.idle += elapsed;
  const auto has_copies = [](const auto& table) { return !table.second.written.empty(); };
  DropIf([&](const Handle&, const Capture& capture) {
    return capture.idle > kIdleMax ||
           (out_of_memory && std::ranges::any_of(capture.tables, has_copies));
  });
}

void Captures::RedirectAll() {
  for (const auto& [handle, capture] : std::exchange(captures_, {})) {
    if (capture.waiting) replies_.NotHead(*capture.waiting);
  }
}

}  // namespace cr::server
