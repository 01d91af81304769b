#include "server/head/captures.h"

#include <algorithm>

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

std::optional<Outcome> Captures::NextPage(const Read& read) {
  const std::pair handle{read.origin.connection, read.capture->id};
  if (read.capture->page == 0) {
    captures_.erase(handle);
    if (captures_.size() >= kCapturesMax) return std::nullopt;
    Capture& capture = captures_[handle];
    for (const auto& [table, shard] : state_.shards()) {
      if (!map_.Find(table)->staged()) capture.tables[table];
    }
  }

  Outcome outcome{read.origin, Ok(), true};
  const auto found = captures_.find(handle);
  if (found == captures_.end() || found->second.next_page++ != read.capture->page) {
    Reached(Probe::kCaptureLost);
    captures_.erase(handle);
    outcome.restart = true;
    return outcome;
  }
  found->second.idle = {};
  for (auto& tables = found->second.tables; !tables.empty(); tables.erase(tables.begin())) {
    auto& [id, table] = *tables.begin();
    const auto shard = state_.shards().find(id);
    if (shard == state_.shards().end() || !FillPage(table, *shard->second.rows, outcome)) continue;
    outcome.table = id;
    outcome.width = static_cast<std::uint32_t>(shard->second.rows->width());
    return outcome;
  }
  captures_.erase(found);
  return outcome;
}

bool Captures::FillPage(TableProgress& table, const Rows& rows, Outcome& outcome) const {
  while (!table.pass_done) {
    ByteWriter page;
    if (!rows.NextPage(table.cursor, page_bytes_, page)) {
      table.pass_done = true;
      table.written = {};
      break;
    }
    std::vector<Key> keys = Rows::KeysIn(page.Finish().span());
    std::erase_if(keys, [&](Key key) { return table.written.contains(key); });
    // When every row of a page has been overwritten, saved copies are sent instead. Going on to the
    // next page could pass over a whole arc in one turn.
    if (keys.empty() && !table.keys.empty()) break;
    if (keys.empty()) continue;
    const FullRows unwritten = FullRows::Of(rows, Keys::List(keys));
    SetPayload(unwritten.keys, unwritten.floats, outcome);
    return true;
  }

  const std::size_t row_bytes = sizeof(Key) + rows.width() * sizeof(float);
  const std::size_t count = std::min(table.keys.size(), page_bytes_ / row_bytes + 1);
  if (count == 0) return false;
  SetPayload(std::span(table.keys).last(count), std::span(table.floats).last(count * rows.width()),
             outcome);
  table.keys.resize(table.keys.size() - count);
  table.floats.resize(table.keys.size() * rows.width());
  return true;
}

void Captures::BeforeWrite(TableId id, const Rows& rows, Keys keys) {
  for (auto& [handle, capture] : captures_) {
    const auto found = capture.tables.find(id);
    if (found == capture.tables.end() || found->second.pass_done) continue;
    TableProgress& table = found->second;
    std::vector<Key> first_written;
    for (std::size_t i = 0; i < keys.count; ++i) {
      if (table.written.insert(keys[i]).second) first_written.push_back(keys[i]);
    }
    const FullRows before = FullRows::Of(rows, Keys::List(first_written));
    table.keys.insert(table.keys.end(), before.keys.begin(), before.keys.end());
    table.floats.insert(table.floats.end(), before.floats.begin(), before.floats.end());
  }
}

void Captures::OnClientGone(ConnectionId connection) {
  std::erase_if(captures_, [&](const auto& capture) { return capture.first.first == connection; });
}

void Captures::OnTick(Duration elapsed, bool over_limit) {
  for (auto& [handle, capture] : captures_) capture.idle += elapsed;
  const auto has_copies = [](const auto& table) { return !table.second.written.empty(); };
  std::erase_if(captures_, [&](const auto& entry) {
    const Capture& capture = entry.second;
    return capture.idle > kIdleMax ||
           (over_limit && std::ranges::any_of(capture.tables, has_copies));
  });
}

}  // namespace cr::server
