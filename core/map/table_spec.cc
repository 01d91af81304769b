#include "core/map/table_spec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "core/base/limits.h"
#include "core/map/filters.h"

namespace cr {
namespace {

// Refuses surrogates, code points over U+10FFFF, and any that a shorter sequence could hold.
bool IsUtf8(std::string_view text) {
  constexpr std::array<std::uint32_t, 5> kLeastOfLength{0, 0, 0x80, 0x800, 0x10000};
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text[0]);
    const auto length = static_cast<std::size_t>(std::countl_one(first));
    if (length == 1 || length > 4 || length > text.size()) return false;
    std::uint32_t point = first & 0x7fU >> length;
    for (std::size_t i = 1; i < length; ++i) {
      const auto next = static_cast<unsigned char>(text[i]);
      if (next >> 6 != 2) return false;
      point = point << 6 | (next & 0x3fU);
    }
    if (point < kLeastOfLength[length] || point > 0x10ffff || point >> 11 == 0x1b) return false;
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return true;
}

constexpr double kFloatMax = std::numeric_limits<float>::max();

constexpr std::array<std::string_view, 3> kDtypeNames{"float32", "float16", "bfloat16"};

enum class Bound { kPositive, kNotNegative, kFraction };

struct Setting {
  std::string_view name;
  double fallback;
  Bound bound;
};

const std::map<std::string_view, std::vector<Setting>>& BuiltInUpdaters() {
  using enum Bound;
  static const std::vector<Setting> adagrad{{"lr", 0.01, kNotNegative},
                                            {"epsilon", 1e-10, kPositive},
                                            {"initial_accumulator", 0, kNotNegative}};
  static const std::map<std::string_view, std::vector<Setting>> updaters{
      {"sum", {}},
      {"assign", {}},
      {"sgd", {{"lr", 0.01, kNotNegative}, {"momentum", 0, kFraction}}},
      {"adagrad", adagrad},
      {"rowwise_adagrad", adagrad},
      {"ftrl",
       {{"lr", 0.1, kNotNegative},
        {"beta", 1, kNotNegative},
        {"l1", 0, kNotNegative},
        {"l2", 1, kNotNegative}}},
      {"adam",
       {{"lr", 0.001, kNotNegative},
        {"beta1", 0.9, kFraction},
        {"beta2", 0.999, kFraction},
        {"epsilon", 1e-8, kPositive}}},
      {"proximal",
       {{"lr", 1, kNotNegative},
        {"l1", 0, kNotNegative},
        {"l2", 0, kNotNegative},
        {"step_max", 1, kPositive}}},
  };
  return updaters;
}

bool FitsFloat(double value) { return std::abs(value) <= kFloatMax; }

// Returns what the value should have been, or an empty string if it is within the bound. Updaters
// compute in floats, so the bound must hold after rounding.
std::string_view BrokenBound(double value, Bound bound) {
  if (!FitsFloat(value)) return "a finite 32-bit float";
  const auto rounded = static_cast<float>(value);
  if (bound == Bound::kPositive) return rounded > 0 ? "" : "above 0";
  if (bound == Bound::kNotNegative) return rounded >= 0 ? "" : "0 or more";
  return rounded >= 0 && rounded < 1 ? "" : "at least 0 and below 1";
}

Status CheckInitializer(const InitializerSpec& initializer, Precision dtype) {
  const double a = initializer.a;
  const double b = initializer.b;
  const bool normal = initializer.kind == InitializerKind::kNormal;
  const double largest = std::max(std::abs(a) + (normal ? 16 * b : 0), std::abs(b));
  std::string fault;
  if (initializer.kind > InitializerKind::kNormal) {
    fault = "is unknown";
  } else if (!FitsFloat(a) || !FitsFloat(b) || !FitsFloat(largest)) {
    fault = "would give values that are not finite 32-bit floats";
  } else if (largest > WeightMax(dtype)) {
    fault = fmt::format("could give values beyond {}, the most that {} holds; use another dtype",
                        WeightMax(dtype), DtypeName(dtype));
  } else if (initializer.kind == InitializerKind::kUniform && a > b) {
    fault = "has its low end above its high end";
  } else if (normal && b < 0) {
    fault = "has a negative standard deviation";
  }
  if (fault.empty()) return Ok();
  return Fail(Code::kInvalidArgument, "the initializer {} {}", Describe(initializer), fault);
}

Status CheckPluginUpdater(const UpdaterSpec& updater) {
  constexpr std::size_t kSettingsMax = 64;
  CR_RETURN_IF_ERROR(CheckName("updater's", updater.name));
  if (updater.settings.size() > kSettingsMax) {
    return Fail(Code::kInvalidArgument, "an updater has at most {} settings", kSettingsMax);
  }
  for (const auto& [name, value] : updater.settings) {
    CR_RETURN_IF_ERROR(CheckName("setting's", name));
    if (std::isfinite(value)) continue;
    return Fail(Code::kInvalidArgument, "{} of the updater {} must be finite, not {}", name,
                updater.name, value);
  }
  return Ok();
}

Status NormalizeRetention(TableSpec& spec) {
  constexpr std::uint32_t kAdmitAfterMax = 255;
  constexpr Duration kTtlMax = std::chrono::hours(24 * 365 * 100);
  constexpr std::uint64_t kSketchBytesMax = 16384 * kMiB;
  RetentionSpec& retention = spec.retention;
  if (retention.admit_after <= 1) retention.sketch_bytes = retention.admit_after = 0;
  if (!retention.any()) return Ok();
  if (spec.dense() || spec.mode == Mode::kSequential) {
    return Fail(Code::kInvalidArgument,
                "a {} table keeps all its rows, so it takes no admit-after, ttl or max-rows",
                spec.dense() ? "dense" : "sequential");
  }
  if (retention.admit_after > kAdmitAfterMax) {
    return Fail(Code::kInvalidArgument, "admit-after must be at most {}, not {}", kAdmitAfterMax,
                retention.admit_after);
  }
  if (retention.ttl < Duration{} || retention.ttl > kTtlMax) {
    return Fail(Code::kInvalidArgument, "the ttl must be from 0 seconds to 100 years");
  }
  if (retention.admit_after != 0 &&
      (retention.sketch_bytes < kKiB || retention.sketch_bytes > kSketchBytesMax)) {
    return Fail(Code::kInvalidArgument, "the sketch must have from {} to {} bytes, not {}", kKiB,
                kSketchBytesMax, retention.sketch_bytes);
  }
  return Ok();
}

bool InRange(const LiveSettings& values) {
  return std::isfinite(values.lr.value_or(0)) && values.mode <= Mode::kSequential &&
         values.delay >= 0 && values.delay <= kDelayMax;
}

}  // namespace

bool IsBuiltIn(const UpdaterSpec& updater) { return BuiltInUpdaters().contains(updater.name); }

std::string BuiltInUpdaterNames() {
  std::vector<std::string_view> names;
  for (const auto& [name, settings] : BuiltInUpdaters()) names.push_back(name);
  return fmt::to_string(fmt::join(names, ", "));
}

Status Normalize(UpdaterSpec& updater) {
  const auto found = BuiltInUpdaters().find(updater.name);
  if (found == BuiltInUpdaters().end()) return CheckPluginUpdater(updater);
  std::vector<std::string_view> known;
  for (const Setting& setting : found->second) {
    known.push_back(setting.name);
    const double value =
        updater.settings.try_emplace(std::string(setting.name), setting.fallback).first->second;
    if (const std::string_view bound = BrokenBound(value, setting.bound); !bound.empty()) {
      return Fail(Code::kInvalidArgument, "{} of the updater {} must be {}, not {}", setting.name,
                  updater.name, bound, value);
    }
  }
  for (const auto& [name, value] : updater.settings) {
    if (std::find(known.begin(), known.end(), name) != known.end()) continue;
    return Fail(Code::kInvalidArgument, "the updater {} has no setting '{}'; it has {}",
                updater.name, name,
                known.empty() ? "none" : fmt::to_string(fmt::join(known, ", ")));
  }
  return Ok();
}

Status Normalize(TableSpec& spec) {
  CR_RETURN_IF_ERROR(CheckName("table", spec.name));
  if (spec.dim == 0 || spec.dim > kDimMax) {
    return Fail(Code::kInvalidArgument, "dim must be from 1 to {}, not {}", kDimMax, spec.dim);
  }
  if (spec.dense_size > kDenseFloatsMax / spec.dim) {
    return Fail(Code::kInvalidArgument, "a dense table holds at most {} floats, not {} rows of {}",
                kDenseFloatsMax, spec.dense_size, spec.dim);
  }
  if (spec.updater.name == "proximal" && spec.dim % 2 != 0) {
    return Fail(Code::kInvalidArgument,
                "the updater proximal takes pairs of a gradient and a curvature, so it needs an "
                "even dim, not {}",
                spec.dim);
  }
  if (spec.mode > Mode::kSequential) return Fail(Code::kInvalidArgument, "the mode is unknown");
  if (spec.delay < 0 || spec.delay > kDelayMax) {
    return Fail(Code::kInvalidArgument, "the delay must be from 0 to {}, not {}", kDelayMax,
                spec.delay);
  }
  if (spec.mode != Mode::kBounded) spec.delay = 0;
  if (spec.given && !(InRange(spec.given->at_creation) && InRange(spec.given->latest))) {
    return Fail(Code::kInvalidArgument, "an earlier rate or delay of the table is out of range");
  }
  std::size_t attribute_bytes = 0;
  for (const auto& [name, value] : spec.attributes) attribute_bytes += name.size() + value.size();
  if (attribute_bytes > kAttributeBytesMax) {
    return Fail(Code::kInvalidArgument, "a table's attributes hold at most {} bytes, not {}",
                kAttributeBytesMax, attribute_bytes);
  }
  if (spec.dtype > Precision::kBf16) {
    return Fail(Code::kInvalidArgument, "the dtype must be one of {}",
                fmt::join(kDtypeNames, ", "));
  }
  CR_RETURN_IF_ERROR(CheckInitializer(spec.initializer, spec.dtype));
  CR_RETURN_IF_ERROR(CheckFilters(spec));
  CR_RETURN_IF_ERROR(NormalizeRetention(spec));
  if (spec.exports.last > kExportsMax || spec.exports.tracked_from > spec.exports.last) {
    return Fail(Code::kInvalidArgument, "a table is exported at most {} times", kExportsMax);
  }
  return Normalize(spec.updater);
}

LiveSettings LiveSettingsOf(const TableSpec& spec) {
  LiveSettings values{.mode = spec.mode, .delay = spec.delay, .retention = spec.retention};
  const auto lr = spec.updater.settings.find("lr");
  if (lr != spec.updater.settings.end()) values.lr = lr->second;
  return values;
}

std::string_view DtypeName(Precision dtype) {
  return Raw(dtype) < kDtypeNames.size() ? kDtypeNames[Raw(dtype)] : "unknown";
}

Result<Precision> ParseDtype(std::string_view name) {
  const auto* found = std::find(kDtypeNames.begin(), kDtypeNames.end(), name);
  if (found != kDtypeNames.end()) return static_cast<Precision>(found - kDtypeNames.begin());
  return Fail(Code::kInvalidArgument, "the dtype must be one of {}, not '{}'",
              fmt::join(kDtypeNames, ", "), name);
}

float WeightMax(Precision dtype) {
  if (dtype == Precision::kFp16) return 65504;
  return dtype == Precision::kBf16 ? 0x1.fep127F : std::numeric_limits<float>::max();
}

std::uint64_t DefaultSeed(const TableSpec& spec) {
  const InitializerKind kind = spec.initializer.kind;
  if (kind != InitializerKind::kUniform && kind != InitializerKind::kNormal) return 0;
  // The seed is shown in JSON, whose readers often keep only the 53 bits of a double.
  return XXH3_64bits(spec.name.data(), spec.name.size()) >> 11;
}

Status CheckName(std::string_view what, std::string_view name) {
  if (name.empty() || name.size() > kNameBytesMax) {
    return Fail(Code::kInvalidArgument, "a {} name must be 1 to {} bytes long, not {}", what,
                kNameBytesMax, name.size());
  }
  const auto control = [](unsigned char c) { return c < 0x20 || c == 0x7f; };
  if (std::any_of(name.begin(), name.end(), control) || !IsUtf8(name)) {
    return Fail(Code::kInvalidArgument, "a {} name must be UTF-8 text with no control characters",
                what);
  }
  return Ok();
}

std::string Describe(const UpdaterSpec& updater) {
  if (updater.settings.empty()) return updater.name;
  std::vector<std::string> settings;
  settings.reserve(updater.settings.size());
  for (const auto& [name, value] : updater.settings) {
    settings.push_back(fmt::format("{}={}", name, value));
  }
  return fmt::format("{}({})", updater.name, fmt::join(settings, ", "));
}

std::string Describe(const InitializerSpec& initializer) {
  switch (initializer.kind) {
    case InitializerKind::kZeros:
      return "zeros";
    case InitializerKind::kConstant:
      return fmt::format("constant({})", initializer.a);
    case InitializerKind::kUniform:
      return fmt::format("uniform({}, {})", initializer.a, initializer.b);
    case InitializerKind::kNormal:
      return fmt::format("normal({}, {})", initializer.a, initializer.b);
  }
  return fmt::format("number {}", Raw(initializer.kind));
}

std::string Describe(const RetentionSpec& retention) {
  std::vector<std::string> rules;
  if (retention.admit_after != 0) {
    rules.push_back(fmt::format("admit-after={},sketch-bytes={}", retention.admit_after,
                                retention.sketch_bytes));
  }
  if (retention.ttl != Duration{}) {
    rules.push_back(fmt::format("ttl={}", std::chrono::duration<double>(retention.ttl).count()));
  }
  if (retention.max_rows != 0) rules.push_back(fmt::format("max-rows={}", retention.max_rows));
  return rules.empty() ? "all" : fmt::to_string(fmt::join(rules, ","));
}

std::string DescribeDelay(const TableSpec& spec) {
  if (spec.mode == Mode::kBounded) return fmt::to_string(spec.delay);
  return spec.mode == Mode::kSequential ? "sequential" : "inf";
}

}  // namespace cr
