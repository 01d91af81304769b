#include "cli/args/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "cli/output/errors.h"
#include "core/map/durability_names.h"
#include "core/map/table_spec.h"
#include "learn/text/numbers.h"
#include "learn/text/text.h"
#include "transport/stream/address.h"

namespace cr::cli {
namespace {

// About 30 years: as good as for ever, and safe in 64 bits of nanoseconds.
constexpr double kSecondsMax = 1e9;

chainring::InvalidArgument Expected(std::string_view what, std::string_view text) {
  return BadUsage("expected {}, not {}", what, learn::Quoted(text));
}

std::optional<std::uint64_t> Whole(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::vector<std::string> Split(std::string_view text, std::string_view separators) {
  std::vector<std::string> items;
  while (true) {
    const std::size_t end = text.find_first_of(separators);
    items.emplace_back(learn::Trim(text.substr(0, end)));
    if (end == std::string_view::npos) return items;
    text.remove_prefix(end + 1);
  }
}

}  // namespace

std::uint64_t ParseWhole(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const std::optional<std::uint64_t> value = Whole(text);
  if (value && *value >= least && *value <= most) return *value;
  throw Expected(fmt::format("a whole number from {} to {}", least, most), text);
}

Key ParseKey(std::string_view text) {
  if (const std::optional<std::uint64_t> key = Whole(text)) return *key;
  throw Expected("a key (a whole number from 0 to 2^64 - 1)", text);
}

HalfOpenRange ParseRange(std::string_view text) {
  const std::vector<std::string> ends = Split(text, ":");
  if (ends.size() != 2) throw Expected("LO:HI", text);
  const HalfOpenRange range{ParseKey(ends[0]), ParseKey(ends[1])};
  if (range.begin > range.end) throw Expected("LO:HI with LO at most HI", text);
  return range;
}

double ParseReal(std::string_view text) {
  if (const std::optional<double> value = learn::ParseNumber(text)) return *value;
  throw Expected("a finite number", text);
}

chainring::Seconds ParseSeconds(std::string_view text, Zero zero) {
  const double seconds = learn::ParseNumber(text).value_or(-1);
  if (seconds < 0 || (seconds == 0 && zero == Zero::kRefused)) {
    throw Expected(zero == Zero::kRefused ? "a number of seconds above 0" : "a number of seconds",
                   text);
  }
  return chainring::Seconds(std::min(seconds, kSecondsMax));
}

Duration ParseDuration(std::string_view text, Zero zero) {
  return std::chrono::round<Duration>(ParseSeconds(text, zero));
}

std::uint64_t ParseBytes(std::string_view text) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string unit = learn::FoldCase(learn::Trim(text.substr(digits)));
  double bytes = learn::ParseNumber(text.substr(0, digits)).value_or(0);
  for (const std::string prefix : {"", "k", "m", "g", "t"}) {
    const bool named = unit == prefix || unit == prefix + "b" || unit == prefix + "ib";
    if (named && bytes >= 1 && bytes < 0x1p63) return static_cast<std::uint64_t>(bytes);
    bytes *= 1024;
  }
  throw Expected("a size such as 4096, 64K or 200M", text);
}

std::string ParseAddress(const std::string& text) {
  OrThrow(transport::ParseAddress(text));
  return text;
}

std::vector<std::string> ParseAddresses(const std::string& text) {
  std::vector<std::string> addresses = SplitAtCommas(text);
  for (const std::string& address : addresses) ParseAddress(address);
  return addresses;
}

std::vector<std::string> SplitAtCommas(std::string_view text) { return Split(text, ","); }

chainring::Delay ParseDelay(std::string_view text) {
  if (text == "inf") return chainring::Delay::Eventual();
  if (text == "sequential") return chainring::Delay::Sequential();
  if (!Whole(text)) throw Expected("a number of iterations, inf or sequential", text);
  return static_cast<std::int64_t>(ParseWhole(text, 0, kDelayMax));
}

chainring::Initializer ParseInitializer(std::string_view text) {
  // "uniform(-1, 1)", as messages and listings have it, is read too.
  const std::vector<std::string> parts =
      Split(text.substr(0, text.size() - (text.ends_with(')') ? 1 : 0)), ":,(");
  const auto is = [&](std::string_view name, std::size_t numbers) {
    return parts[0] == name && parts.size() == numbers + 1;
  };
  if (is("zeros", 0)) return chainring::Zeros();
  if (is("constant", 1)) return chainring::Constant(ParseReal(parts[1]));
  if (is("uniform", 2)) return chainring::Uniform(ParseReal(parts[1]), ParseReal(parts[2]));
  if (is("normal", 2)) return chainring::Normal(ParseReal(parts[1]), ParseReal(parts[2]));
  throw Expected("zeros, constant:VALUE, uniform:LOW:HIGH or normal:MEAN:DEVIATION", text);
}

chainring::Transport ParseTransport(std::string_view text) {
  if (text == "auto") return chainring::Transport::kAuto;
  if (text == "verbs") return chainring::Transport::kVerbs;
  if (text == "tcp") return chainring::Transport::kTcp;
  throw Expected("auto, verbs or tcp", text);
}

Durability ParseDurability(std::string_view text) {
  const auto found = std::find(kDurabilityNames.begin(), kDurabilityNames.end(), text);
  if (found == kDurabilityNames.end()) throw Expected("async, log or fsync", text);
  return static_cast<Durability>(found - kDurabilityNames.begin());
}

}  // namespace cr::cli
