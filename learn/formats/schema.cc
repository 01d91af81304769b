#include "learn/formats/schema.h"

#include <algorithm>
#include <array>

#include <chainring/error.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "learn/text/encoding.h"
#include "learn/text/numbers.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;

// In the order of the enumerations. Tables store these names.
constexpr std::array<std::string_view, 7> kFormatNames = {"auto",   "libsvm", "libffm", "vw",
                                                          "criteo", "csv",    "jsonl"};
constexpr std::array<std::string_view, 8> kRoleNames = {"label", "ignored", "category", "token",
                                                        "count", "numeric", "whole",    "open"};
constexpr std::array<std::string_view, 3> kLossNames = {"logistic", "squared", "poisson"};

constexpr const char* kModelAttribute = "model";
constexpr const char* kHashAttribute = "feature_hash";
constexpr const char* kFormatAttribute = "input_format";
constexpr const char* kColumnsAttribute = "input_columns";
constexpr const char* kDecimalAttribute = "input_decimal";
constexpr const char* kClassesAttribute = "input_classes";
constexpr const char* kCrossesAttribute = "input_crosses";
constexpr const char* kVersionAttribute = "model_version";
constexpr const char* kLossAttribute = "loss";
constexpr const char* kLabelScaleAttribute = "label_scale";
constexpr const char* kWeightScaleAttribute = "weight_scale";

constexpr std::size_t kCrossedNamesMax = 3;

template <typename Enum, std::size_t kSize>
std::optional<Enum> Find(const std::array<std::string_view, kSize>& names, std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

std::optional<std::vector<Column>> ParseColumns(const std::string& text) {
  const auto list = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!list.is_array()) return std::nullopt;
  std::vector<Column> columns;
  for (const nlohmann::json& item : list) {
    if (!item.is_array() || item.size() < 2 || !item[0].is_string() || !item[1].is_string()) {
      return std::nullopt;
    }
    const auto role = Find<Role>(kRoleNames, item[1].get<std::string>());
    if (!role) return std::nullopt;
    Column& column = columns.emplace_back(Column{item[0].get<std::string>(), *role});
    if (!IsStandardized(*role)) continue;
    if (item.size() != 4 || !item[2].is_number() || !item[3].is_number()) return std::nullopt;
    column.center = item[2].get<double>();
    column.scale = item[3].get<double>();
    if (column.scale <= 0) return std::nullopt;
  }
  return columns;
}

std::optional<std::vector<std::string>> ParseTexts(const std::string& text) {
  const auto list =
      nlohmann::json::parse(text.empty() ? "[]" : text, nullptr, /*allow_exceptions=*/false);
  if (!list.is_array()) return std::nullopt;
  std::vector<std::string> texts;
  for (const nlohmann::json& item : list) {
    if (!item.is_string()) return std::nullopt;
    texts.push_back(item.get<std::string>());
  }
  return texts;
}

// Returns 0 for what is no scale.
double ParseScale(const std::string& text) {
  return text.empty() ? 1 : std::max(ParseNumber(text).value_or(0), 0.0);
}

bool IsCross(const std::string& cross) {
  const std::size_t names = CrossedNames(cross).size();
  return names >= 2 && names <= kCrossedNamesMax;
}

// The roles that users know.
Role Broadly(Role role) {
  return role == Role::kToken || role == Role::kCount ? Role::kCategory : role;
}

std::string_view Adjective(Role role) {
  if (role == Role::kWhole) return "numeric and categorical";
  if (role == Role::kOpen) return "numeric or categorical, once it fills";
  return Broadly(role) == Role::kCategory ? "categorical"
                                          : kRoleNames.at(static_cast<std::size_t>(role));
}

struct Demand {
  std::string_view flag;
  std::string_view column;
  Role role;
};

std::vector<Demand> Demands(const InputOptions& options) {
  std::vector<Demand> demands;
  const auto add = [&](std::string_view flag, std::span<const std::string> names, Role role) {
    for (const std::string& name : names) {
      if (!Trim(name).empty()) demands.push_back({flag, Trim(name), role});
    }
  };
  add("--label", {&options.label, 1}, Role::kLabel);
  add("--ignore", options.ignore, Role::kIgnored);
  add("--categorical", options.categorical, Role::kCategory);
  add("--numeric", options.numeric, Role::kNumeric);
  return demands;
}

void CheckTaskFits(const InputOptions& options, const Schema& schema, const std::string& owner) {
  const auto refuse = [&](std::string_view flag, const std::string& value) {
    throw InvalidArgument(
        fmt::format("{} has {}, which {} cannot change; use another --table", owner, value, flag));
  };
  if (options.loss && options.loss != schema.loss) {
    refuse("--loss", fmt::format("the {} loss", LossName(schema.loss)));
  }
  if (!options.classes.empty() && options.classes != schema.classes) {
    refuse("--classes",
           "the classes " + (schema.classes.empty() ? "0, 1" : Listed(schema.classes)));
  }
  if (!options.crosses.empty() && options.crosses != schema.crosses) {
    refuse("--cross",
           schema.crosses.empty() ? "no crosses" : "the crosses " + Listed(schema.crosses));
  }
  for (const std::string& cross : options.crosses) {
    for (const std::string& name : CrossedNames(cross)) {
      const auto is_named = [&](const Column& column) {
        return IsFeature(column.role) && FoldCase(column.name) == FoldCase(name);
      };
      const bool known = HasColumns(schema.format)
                             ? std::ranges::any_of(schema.columns, is_named)
                             : schema.format == Format::kVw || std::ranges::all_of(name, IsDigit);
      if (known || name == "*") continue;
      throw InvalidArgument(
          fmt::format("--cross names {}, but {} has no such features", Quoted(name), owner));
    }
  }
}

}  // namespace

Loss ParseLoss(std::string_view name) {
  if (const auto loss = Find<Loss>(kLossNames, FoldCase(name))) return *loss;
  throw InvalidArgument(
      fmt::format("there is no loss {}; use logistic, squared or poisson", Quoted(name)));
}

std::string_view LossName(Loss loss) { return kLossNames.at(static_cast<std::size_t>(loss)); }

Schema NewSchema(Format format, std::vector<Column> columns, const InputOptions& options) {
  return {.format = format,
          .columns = std::move(columns),
          .loss = options.loss.value_or(Loss::kLogistic),
          .classes = options.classes,
          .crosses = options.crosses};
}

std::vector<std::string> CrossedNames(const std::string& cross) {
  std::vector<std::string> names;
  for (std::size_t at = 0; at <= cross.size();) {
    const std::size_t end = std::min(cross.find(':', at), cross.size());
    names.emplace_back(Trim(std::string_view(cross).substr(at, end - at)));
    at = end + 1;
  }
  return names;
}

Format ParseFormat(std::string_view name) {
  const std::string folded = FoldCase(name);
  if (const auto format = Find<Format>(kFormatNames, folded == "tsv" ? "csv" : folded)) {
    return *format;
  }
  throw InvalidArgument(fmt::format(
      "there is no format {}; use auto, libsvm, libffm, vw, criteo, csv or jsonl", Quoted(name)));
}

std::string_view FormatName(Format format) {
  return kFormatNames.at(static_cast<std::size_t>(format));
}

bool SharesKeys(Format a, Format b) {
  return HasColumns(a) == HasColumns(b) && (a == Format::kVw) == (b == Format::kVw);
}

Attributes ToAttributes(const Schema& schema, const std::string& model) {
  Attributes attributes = {{kModelAttribute, model},
                           {kHashAttribute, std::to_string(kFeatureHashVersion)},
                           {kFormatAttribute, std::string(FormatName(schema.format))}};
  if (schema.version != 1) attributes[kVersionAttribute] = std::to_string(schema.version);
  if (schema.loss != Loss::kLogistic) attributes[kLossAttribute] = LossName(schema.loss);
  if (!schema.classes.empty())
    attributes[kClassesAttribute] = nlohmann::json(schema.classes).dump();
  if (!schema.crosses.empty())
    attributes[kCrossesAttribute] = nlohmann::json(schema.crosses).dump();
  if (schema.label_scale != 1)
    attributes[kLabelScaleAttribute] = fmt::format("{}", schema.label_scale);
  if (schema.weight_scale != 1)
    attributes[kWeightScaleAttribute] = fmt::format("{}", schema.weight_scale);
  if (!HasColumns(schema.format)) return attributes;
  nlohmann::json list = nlohmann::json::array();
  for (const Column& column : schema.columns) {
    nlohmann::json& item = list.emplace_back(nlohmann::json::array());
    item.push_back(column.name);
    item.push_back(kRoleNames.at(static_cast<std::size_t>(column.role)));
    if (IsStandardized(column.role)) item.insert(item.end(), {column.center, column.scale});
  }
  attributes[kColumnsAttribute] = list.dump();
  if (!schema.decimal.empty()) attributes[kDecimalAttribute] = schema.decimal;
  return attributes;
}

std::optional<Schema> FromAttributes(const Attributes& attributes, const std::string& table) {
  const auto get = [&](const char* name) {
    const auto found = attributes.find(name);
    return found == attributes.end() ? std::string() : found->second;
  };
  if (get(kHashAttribute).empty()) return std::nullopt;
  const bool known_model = get(kModelAttribute) == "lr" || get(kModelAttribute) == "fm";
  if (get(kHashAttribute) != std::to_string(kFeatureHashVersion) || !known_model) {
    throw InvalidArgument(fmt::format(
        "table {} holds the model {} with feature hash {}, but this release has \"lr\" and \"fm\" "
        "with feature hash \"{}\"; use the release that trained it",
        Quoted(table), Quoted(get(kModelAttribute)), Quoted(get(kHashAttribute)),
        kFeatureHashVersion));
  }
  const std::string version = get(kVersionAttribute);
  if (!version.empty() && version != std::to_string(kModelVersion)) {
    throw InvalidArgument(fmt::format(
        "table {} holds a model of version {}, but this release reads up to version {}; use the "
        "release that trained it",
        Quoted(table), Quoted(version), kModelVersion));
  }
  const Format format = Find<Format>(kFormatNames, get(kFormatAttribute)).value_or(Format::kAuto);
  auto columns = ParseColumns(HasColumns(format) ? get(kColumnsAttribute) : "[]");
  const auto loss =
      get(kLossAttribute).empty() ? Loss::kLogistic : Find<Loss>(kLossNames, get(kLossAttribute));
  auto classes = ParseTexts(get(kClassesAttribute));
  auto crosses = ParseTexts(get(kCrossesAttribute));
  const double label_scale = ParseScale(get(kLabelScaleAttribute));
  const double weight_scale = ParseScale(get(kWeightScaleAttribute));
  if (format == Format::kAuto || !columns || !loss || !classes ||
      !(classes->empty() || classes->size() == 2) || !crosses ||
      !std::ranges::all_of(*crosses, IsCross) || label_scale == 0 || weight_scale == 0) {
    throw InvalidArgument(
        fmt::format("the input settings in the attributes of table {} are damaged", Quoted(table)));
  }
  return Schema{format,
                std::move(*columns),
                get(kDecimalAttribute),
                *loss,
                std::move(*classes),
                std::move(*crosses),
                version.empty() ? 1 : kModelVersion,
                label_scale,
                weight_scale};
}

void DescribeColumns(const Schema& schema, const NoticeCallback& notice) {
  if (!notice) return;
  for (const Role role : {Role::kLabel, Role::kCategory, Role::kCount, Role::kNumeric, Role::kWhole,
                          Role::kOpen, Role::kIgnored}) {
    std::vector<std::string> names;
    for (const Column& column : schema.columns) {
      if ((column.role == Role::kToken ? Role::kCategory : column.role) == role) {
        names.push_back(column.name);
      }
    }
    if (names.empty()) continue;
    const std::string_view heading = role == Role::kCount ? "numeric, in bins" : Adjective(role);
    notice(fmt::format("{}: {}", heading, Listed(names)));
  }
}

void CheckInputOptions(const InputOptions& options) {
  const Encoding known(options.encoding);  // The constructor refuses an unknown name.
  if (!options.decimal.empty() && options.decimal != "point" && options.decimal != "comma") {
    throw InvalidArgument("--decimal takes point or comma, not " + Quoted(options.decimal));
  }
  const std::vector<std::string>& classes = options.classes;
  if (!classes.empty() && (classes.size() != 2 || FoldCase(classes[0]) == FoldCase(classes[1]))) {
    throw InvalidArgument("--classes takes two different names: the negative, then the positive");
  }
  if (!classes.empty() && options.loss.value_or(Loss::kLogistic) != Loss::kLogistic) {
    throw InvalidArgument("--classes goes only with the logistic loss");
  }
  for (const std::string& cross : options.crosses) {
    if (IsCross(cross)) continue;
    throw InvalidArgument("--cross takes two or three names, as in user:site, not " +
                          Quoted(cross));
  }
  for (const std::vector<std::string>* texts : {&classes, &options.crosses}) {
    for (const std::string& text : *texts) {
      if (Printable(text) != text) throw InvalidArgument(Quoted(text) + " is not printable UTF-8");
    }
  }
  std::map<std::string, std::string_view> flags;
  for (const Demand& demand : Demands(options)) {
    const std::string_view flag = flags.emplace(FoldCase(demand.column), demand.flag).first->second;
    if (flag != demand.flag) {
      throw InvalidArgument(
          fmt::format("{} and {} both name {}", flag, demand.flag, Quoted(demand.column)));
    }
  }
}

std::optional<Role> DemandedRole(const InputOptions& options, const std::string& column) {
  for (const Demand& demand : Demands(options)) {
    if (FoldCase(demand.column) == FoldCase(column)) return demand.role;
  }
  return std::nullopt;
}

void CheckOptionsFit(const InputOptions& options, const Schema& schema, const std::string& owner) {
  CheckTaskFits(options, schema, owner);
  std::vector<std::string> names;
  std::map<std::string, Role> roles;
  for (const Column& column : schema.columns) {
    names.push_back(column.name);
    roles[FoldCase(column.name)] = Broadly(column.role);
  }
  for (const Demand& demand : Demands(options)) {
    const std::string start =
        fmt::format("{} names {}, but {}", demand.flag, Quoted(demand.column), owner);
    if (!HasColumns(schema.format)) {
      throw InvalidArgument(fmt::format("{} is in the {} format, which has no named columns", start,
                                        FormatName(schema.format)));
    }
    const auto found = roles.find(FoldCase(demand.column));
    if (found == roles.end()) {
      throw InvalidArgument(fmt::format("{} has no such column, only: {}", start, Listed(names)));
    }
    if (found->second != demand.role) {
      throw InvalidArgument(
          fmt::format("{} took that column as {}; leave the flag out, or use another --table",
                      start, Adjective(found->second)));
    }
  }
}

}  // namespace cr::learn
