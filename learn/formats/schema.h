#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "learn/text/options.h"

namespace cr::learn {

inline constexpr int kFeatureHashVersion = 1;
// Version 1 takes every value as given. In its factorization machines a repeated feature pairs with
// itself, and an unseen one has its table's random first row.
inline constexpr int kModelVersion = 2;

enum class Role {
  kLabel,
  kIgnored,
  kCategory,  // One-hot, however a number or true and false are spelled.
  kToken,     // One-hot, byte for byte: Criteo's hexadecimal ids.
  kCount,     // One-hot after binning: Criteo's integers.
  kNumeric,   // One feature: (value - center) / scale.
  // A whole number may be a quantity or an id, so it gives that feature and then a category. Any
  // other number gives the category of all fractions, and text gives only its category.
  kWhole,
  kOpen,  // The same for a column that the first rows say nothing of. Its numbers are as given.
};

struct Column {
  std::string name;  // UTF-8.
  Role role = Role::kIgnored;
  double center = 0;
  double scale = 1;

  bool operator==(const Column&) const = default;
};

inline bool IsFeature(Role role) { return role != Role::kLabel && role != Role::kIgnored; }
inline bool IsStandardized(Role role) { return role == Role::kNumeric || role == Role::kWhole; }
inline bool IsNumberAndCategory(Role role) { return role == Role::kWhole || role == Role::kOpen; }

// How rows become features. The first input of a model fixes it, and the table keeps it.
struct Schema {
  Format format = Format::kAuto;
  std::vector<Column> columns;  // For Criteo, CSV and JSON lines.
  std::string decimal;  // As training found it, for later input whose numbers leave it in doubt.
  Loss loss = Loss::kLogistic;
  std::vector<std::string> classes;  // The negative and the positive, unless they are the usual.
  std::vector<std::string> crosses;
  int version = kModelVersion;
  double label_scale = 1;   // Under the squared loss, a prediction is this times the score.
  double weight_scale = 1;  // Importance weights are divided by this.

  bool operator==(const Schema&) const = default;
};

inline bool HasColumns(Format format) {
  return format == Format::kCriteo || format == Format::kCsv || format == Format::kJsonl;
}
// Whether one model can take both, because they give a feature the same key.
bool SharesKeys(Format a, Format b);

using Attributes = std::map<std::string, std::string>;

// The schema of a new model.
Schema NewSchema(Format format, std::vector<Column> columns, const InputOptions& options);
// Returns the names in a value of --cross.
std::vector<std::string> CrossedNames(const std::string& cross);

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
// Throws InvalidArgument if the options name a column that the schema lacks or takes otherwise,
// or give another loss, classes or crosses. `owner` is the file or the table that the schema comes
// from.
void CheckOptionsFit(const InputOptions& options, const Schema& schema, const std::string& owner);

}  // namespace cr::learn
