#include "server/reads/served_tables.h"

#include <algorithm>

namespace cr::server {

void ServedTables::OnReadElsewhere(std::span<const TableId> tables) {
  for (const TableId table : tables) {
    if (map_.Find(table) != nullptr) tables_[table].served_until = now_ + kLinger;
  }
}

void ServedTables::OnTick(Duration elapsed) {
  now_ += elapsed;
  absl::erase_if(tables_, [&](const auto& entry) {
    return entry.second.served_until <= now_ || map_.Find(entry.first) == nullptr;
  });
}

std::vector<TableId> ServedTables::ListedBy(Duration Expiry::*until) const {
  std::vector<TableId> listed;
  for (const auto& [table, expiry] : tables_) {
    if (expiry.*until > now_ && map_.Find(table) != nullptr) listed.push_back(table);
  }
  std::ranges::sort(listed);
  return listed;
}

}  // namespace cr::server
