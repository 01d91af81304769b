#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "learn/text/options.h"

namespace cr::learn {

inline constexpr int kFeatureHashVersion = 1;

enum class Role {
  kLabel,
  kIgnored,
  kCategory,  // One-hot, however a number or true and false are spelled.
  kToken,     // One-hot, byte for byte: Criteo's hexadecimal ids.
  kCount,     // One-hot after binning: Criteo's integers.
  kNumeric,   // One feature: (value - center) / scale.
};

struct Column {
  std::string name;  // UTF-8.
  Role role = Role::kIgnored;
  double center = 0;
  double scale = 1;

  bool operator==(const Column&) const = default;
};

inline bool IsFeature(Role role) { return role != Role::kLabel && role != Role::kIgnored; }

// How rows become features. The first input of a model fixes it, and the table keeps it.
struct Schema {
  Format format = Format::kAuto;
  std::vector<Column> columns;  // For Criteo and CSV.
  std::string decimal;  // As --decimal gave it, for later input whose numbers leave it in doubt.

  bool operator==(const Schema&) const = default;
};

inline bool HasColumns(Format format) {
  return format == Format::kCriteo || format == Format::kCsv;
}
// Whether one model can take both, because they give a feature the same key.
bool SharesKeys(Format a, Format b);

using Attributes = std::map<std::string, std::string>;

// `model` is its name under --model.
Attributes ToAttributes(const Schema& schema, const std::string& model = "lr");
// Empty if the table has no input settings. Throws InvalidArgument, naming `table`, if they are
// damaged or of another version.
std::optional<Schema> FromAttributes(const Attributes& attributes, const std::string& table);

// Tells how the columns were taken, one line for each role.
void DescribeColumns(const Schema& schema, const NoticeCallback& notice);

// Throws InvalidArgument if the options contradict each other.
void CheckInputOptions(const InputOptions& options);
// The role that the options demand for a column, if any; kCategory stands for any one-hot role.
std::optional<Role> DemandedRole(const InputOptions& options, const std::string& column);
// Throws InvalidArgument if the options name a column that the schema lacks or takes otherwise.
// `owner` is the file or the table that the schema comes from.
void CheckOptionsFit(const InputOptions& options, const Schema& schema, const std::string& owner);

}  // namespace cr::learn
