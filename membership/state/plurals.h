#pragma once

#include <cstddef>
#include <iterator>
#include <string>
#include <string_view>
#include <type_traits>

#include "core/base/types.h"

namespace cr::membership {

// Returns, for example, "1 arc" or "2 arcs".
inline std::string Count(std::size_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

// Returns, for example, "server 2" or "servers 2, 5". A long list ends in "and 9 more". The items
// are ids or strings.
template <typename Items>
std::string Named(std::string_view noun, const Items& items) {
  constexpr std::size_t kShownMax = 8;
  std::string text = std::string(noun) + (std::size(items) == 1 ? " " : "s ");
  std::size_t shown = 0;
  for (const auto& item : items) {
    if (shown == kShownMax) {
      return text + " and " + std::to_string(std::size(items) - shown) + " more";
    }
    if (shown++ > 0) text += ", ";
    if constexpr (std::is_enum_v<std::decay_t<decltype(item)>>) {
      text += std::to_string(Raw(item));
    } else {
      text += item;
    }
  }
  return text;
}

}  // namespace cr::membership
