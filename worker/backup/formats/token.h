#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/map/cluster_map.h"

namespace cr::backup {

// Names one export of one table, so that a later one can hold just what has changed.
struct Token {
  // Throws InvalidArgument for one that is mistyped, or of another version.
  static Token Parse(std::string_view text);
  std::string text() const;

  // Why a cluster with this map cannot tell the changes to the table since; empty if it may.
  std::string Fault(const ClusterMap& map, TableId exported) const;

  ClusterId cluster{};
  TableId table{};
  std::uint32_t number = 0;
  MapVersion rollback{};  // The latest before the export began.
};

}  // namespace cr::backup
