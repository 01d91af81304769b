#include "core/map/filters.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <vector>

namespace cr {
namespace {

constexpr std::array<std::string_view, Raw(Precision::kInt8) + 1> kPrecisionNames{"fp32", "fp16",
                                                                                  "bf16", "int8"};

bool Known(Precision precision) { return Raw(precision) < kPrecisionNames.size(); }

std::string_view NameOf(Precision precision) {
  return Known(precision) ? kPrecisionNames[Raw(precision)] : "unknown";
}

// A threshold must fit a float, since values are compared with it as floats.
bool IsThreshold(double value) {
  return value == 0 ||
         (value >= std::numeric_limits<float>::min() && value <= std::numeric_limits<float>::max());
}

template <typename Value>
Status BadThreshold(std::string_view name, const Value& value) {
  return Fail(Code::kInvalidArgument, "the filter {} takes 0 or a positive 32-bit float, not '{}'",
              name, value);
}

Status ParsePrecision(std::string_view name, std::string_view text, Precision& out) {
  const auto* found = std::find(kPrecisionNames.begin(), kPrecisionNames.end(), text);
  if (found == kPrecisionNames.end()) {
    return Fail(Code::kInvalidArgument, "the filter {} takes one of {}, not '{}'", name,
                fmt::join(kPrecisionNames, ", "), text);
  }
  out = static_cast<Precision>(found - kPrecisionNames.begin());
  return Ok();
}

Status ParseThreshold(std::string_view name, std::string_view text, double& out) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), out);
  const bool good = error == std::errc{} && end == text.end() && IsThreshold(out);
  return good ? Ok() : BadThreshold(name, text);
}

Status ParseOne(std::string_view item, std::string_view name, FilterSpec& filters) {
  const std::string_view value = item.substr(std::min(name.size() + 1, item.size()));
  if (name == "push") return ParsePrecision(name, value, filters.push);
  if (name == "pull") return ParsePrecision(name, value, filters.pull);
  if (name == "push-threshold") return ParseThreshold(name, value, filters.push_threshold);
  if (name == "pull-threshold") return ParseThreshold(name, value, filters.pull_threshold);
  if (item == "keys") {
    filters.keys = true;
  } else if (item == "zeros") {
    filters.zeros = true;
  } else if (item == "lz4") {
    filters.lz4 = true;
  } else {
    return Fail(Code::kInvalidArgument,
                "there is no filter '{}'; give none, or a list of keys, zeros, lz4, push=FORMAT, "
                "pull=FORMAT, push-threshold=X and pull-threshold=X",
                item);
  }
  return Ok();
}

}  // namespace

Result<FilterSpec> ParseFilters(std::string_view text) {
  FilterSpec filters;
  if (text.empty() || text == "none") return filters;
  std::vector<std::string_view> seen;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    std::string_view item = text.substr(start, end - start);
    while (item.starts_with(' ')) item.remove_prefix(1);
    while (item.ends_with(' ')) item.remove_suffix(1);
    const std::string_view name = item.substr(0, item.find('='));
    CR_RETURN_IF_ERROR(ParseOne(item, name, filters));
    if (std::find(seen.begin(), seen.end(), name) != seen.end()) {
      return Fail(Code::kInvalidArgument, "the filter {} is given twice", name);
    }
    seen.push_back(name);
    start = end + 1;
  }
  return filters;
}

std::string Describe(const FilterSpec& filters) {
  std::vector<std::string> items;
  if (filters.keys) items.emplace_back("keys");
  if (filters.zeros) items.emplace_back("zeros");
  if (filters.lz4) items.emplace_back("lz4");
  const auto add = [&](std::string_view name, const auto& value) {
    items.push_back(fmt::format("{}={}", name, value));
  };
  if (filters.push != Precision::kFp32) add("push", NameOf(filters.push));
  if (filters.pull != Precision::kFp32) add("pull", NameOf(filters.pull));
  if (filters.push_threshold != 0) add("push-threshold", filters.push_threshold);
  if (filters.pull_threshold != 0) add("pull-threshold", filters.pull_threshold);
  return items.empty() ? "none" : fmt::to_string(fmt::join(items, ","));
}

Status CheckFilters(const TableSpec& spec) {
  const FilterSpec& filters = spec.filters;
  if (!Known(filters.push) || !Known(filters.pull)) {
    return Fail(Code::kInvalidArgument, "a filter's precision is unknown");
  }
  if (!IsThreshold(filters.push_threshold)) {
    return BadThreshold("push-threshold", filters.push_threshold);
  }
  if (!IsThreshold(filters.pull_threshold)) {
    return BadThreshold("pull-threshold", filters.pull_threshold);
  }
  if (filters.push_threshold != 0 && spec.updater.name == "assign") {
    return Fail(
        Code::kInvalidArgument,
        "the filter push-threshold adds small pushes up, which the updater assign does not");
  }
  if (filters.pull_threshold != 0 && spec.mode == Mode::kSequential) {
    return Fail(Code::kInvalidArgument,
                "a sequential table cannot have the filter pull-threshold, with which a failover "
                "changes what a pull returns");
  }
  return Ok();
}

}  // namespace cr
