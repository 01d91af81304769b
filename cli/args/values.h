#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include <chainring/options.h>

#include "core/map/cluster_map.h"

// The values of flags and of input lines. Each parser throws chainring::InvalidArgument, saying
// what it expected and what it got; the caller adds where.
namespace cr::cli {

// Decimal, and exact.
std::uint64_t ParseWhole(std::string_view text, std::uint64_t least = 0,
                         std::uint64_t most = std::numeric_limits<std::uint64_t>::max());
Key ParseKey(std::string_view text);
struct HalfOpenRange {
  Key begin, end;
};
HalfOpenRange ParseRange(std::string_view text);
// Finite.
double ParseReal(std::string_view text);

enum class Zero { kAllowed, kRefused };
chainring::Seconds ParseSeconds(std::string_view text, Zero zero = Zero::kRefused);
Duration ParseDuration(std::string_view text, Zero zero = Zero::kRefused);
// "512", "64K", "200MiB", "1.5G"; units are powers of 1024.
std::uint64_t ParseBytes(std::string_view text);

// HOST:PORT, or several with commas between. Looks nothing up.
std::string ParseAddress(const std::string& text);
std::vector<std::string> ParseAddresses(const std::string& text);
// Without blanks around the items.
std::vector<std::string> SplitAtCommas(std::string_view text);

chainring::Delay ParseDelay(std::string_view text);
chainring::Initializer ParseInitializer(std::string_view text);
chainring::Transport ParseTransport(std::string_view text);
Durability ParseDurability(std::string_view text);

}  // namespace cr::cli
