#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/base/types.h"

namespace cr {

// The built-in updaters and their settings, with defaults:
//
//   sum, assign       none
//   sgd               lr 0.01, momentum 0
//   adagrad           lr 0.01, epsilon 1e-10, initial_accumulator 0; the same for rowwise_adagrad
//   ftrl              lr 0.1 (the paper's alpha), beta 1, l1 0, l2 1
//   adam              lr 0.001, beta1 0.9, beta2 0.999, epsilon 1e-8
//   proximal          lr 1, l1 0, l2 0, step_max 1
struct UpdaterSpec {
  std::string name = "sum";
  std::map<std::string, double> settings;

  bool operator==(const UpdaterSpec&) const = default;
};

// Wire values here and in Mode: never renumber.
enum class InitializerKind : std::uint8_t { kZeros = 0, kConstant = 1, kUniform = 2, kNormal = 3 };

struct InitializerSpec {
  InitializerKind kind = InitializerKind::kZeros;
  double a = 0;  // The constant, the low end, or the mean.
  double b = 0;  // The high end, or the standard deviation.

  bool operator==(const InitializerSpec&) const = default;
};

enum class Mode : std::uint8_t { kEventual = 0, kBounded = 1, kSequential = 2 };

// Wire values: never renumber.
enum class Precision : std::uint8_t { kFp32 = 0, kFp16 = 1, kBf16 = 2, kInt8 = 3 };

// What is done to a table's traffic between clients and servers; see docs/filters.md.
struct FilterSpec {
  bool keys = false;
  bool zeros = false;
  bool lz4 = false;
  Precision push = Precision::kFp32;
  Precision pull = Precision::kFp32;
  double push_threshold = 0;
  double pull_threshold = 0;

  bool any() const { return *this != FilterSpec{}; }
  bool operator==(const FilterSpec&) const = default;
};

// Which keys have a row; see chainring::Retention.
struct RetentionSpec {
  std::uint32_t admit_after = 0;
  Duration ttl{};
  std::uint64_t max_rows = 0;
  std::uint64_t sketch_bytes = 0;  // Zero unless `admit_after` is set.

  bool any() const { return *this != RetentionSpec{}; }
  bool erases() const { return ttl != Duration{} || max_rows != 0; }
  bool operator==(const RetentionSpec&) const = default;
};

// A table's exports are numbered from 1, and a head stamps each change with the latest number in
// its map. So what an export may have missed is stamped with its own number or a later one.
struct ExportCount {
  std::uint32_t last = 0;
  std::uint32_t tracked_from = 0;  // The oldest export whose later changes are known, or zero.

  bool tracks() const { return tracked_from != 0; }
  bool operator==(const ExportCount&) const = default;
};
inline constexpr std::uint32_t kExportsMax = (1 << 29) - 1;

inline constexpr Iteration kDelayMax = Iteration{1} << 40;

// A learning rate, a delay and a retention that a table has, or once had.
struct LiveSettings {
  std::optional<double> lr;  // None if the updater has no rate, or takes a plugin's default.
  Mode mode = Mode::kEventual;
  Iteration delay = 0;
  RetentionSpec retention;

  bool operator==(const LiveSettings&) const = default;
};

// The values that callers gave when they created or opened a table. A restarted worker gives them
// again, which must not undo what a schedule has set since.
struct GivenValues {
  LiveSettings at_creation;
  LiveSettings latest;

  bool operator==(const GivenValues&) const = default;
};

// A table's settings. The name, the setting "lr", the delay (and with it kEventual or kBounded),
// the attributes, `retention`, `exports`, `staged_by`, `given` and `erasing_round` may change while
// the table is in use; the rest are fixed.
struct TableSpec {
  std::string name;
  std::uint32_t dim = 1;
  std::uint64_t dense_size = 0;  // Zero for a sparse table.
  UpdaterSpec updater;
  InitializerSpec initializer;
  std::uint64_t seed = 0;
  Mode mode = Mode::kEventual;
  Iteration delay = 0;  // Zero unless kBounded.
  std::map<std::string, std::string> attributes;
  FilterSpec filters;
  RetentionSpec retention;
  ExportCount exports;
  // The session of a restore that is filling the table. No name finds a staged table, and the
  // manager drops it if that session ends.
  SessionId staged_by{};
  // Absent until one of the LiveSettings first changes: the current ones then count as given.
  std::optional<GivenValues> given;
  Precision dtype = Precision::kFp32;  // How servers store the weights. Never kInt8.
  // Counts the times that `retention.erases()` has turned from false to true in this table. The
  // manager keeps it, and users never see it.
  std::uint32_t erasing_round = 0;

  bool dense() const { return dense_size != 0; }
  bool staged() const { return staged_by != SessionId{}; }
  bool operator==(const TableSpec&) const = default;
};

// An updater that is not built in is a plugin's. Only servers with the plugin can check it.
bool IsBuiltIn(const UpdaterSpec& updater);
// Returns the names, separated by commas.
std::string BuiltInUpdaterNames();

// Fills in the updater's default settings, and refuses what is out of range or unknown.
Status Normalize(UpdaterSpec& updater);
Status Normalize(TableSpec& spec);

LiveSettings LiveSettingsOf(const TableSpec& spec);

// The names of the dtypes are "float32", "float16" and "bfloat16".
std::string_view DtypeName(Precision dtype);
Result<Precision> ParseDtype(std::string_view name);
// Returns the greatest finite weight that the dtype holds.
float WeightMax(Precision dtype);

// The seed of a table that was given none: a hash of its name if its initializer is random, else 0.
// The table stores it, so its rows stay the same under another name.
std::uint64_t DefaultSeed(const TableSpec& spec);

// The name of a table, a group or a zone must be 1 to kNameBytesMax bytes of UTF-8, with no control
// characters. `what` is the noun for the error.
Status CheckName(std::string_view what, std::string_view name);

// For messages: "adagrad(epsilon=1e-10, ...)", "uniform(-1, 1)", and "4", "inf" or "sequential".
std::string Describe(const UpdaterSpec& updater);
std::string Describe(const InitializerSpec& initializer);
std::string Describe(const RetentionSpec& retention);
std::string DescribeDelay(const TableSpec& spec);

}  // namespace cr
