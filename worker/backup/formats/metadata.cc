#include "worker/backup/formats/metadata.h"

#include <absl/strings/escaping.h>

#include <limits>

#include <nlohmann/json.hpp>

#include "core/map/filters.h"
#include "worker/backup/formats/messages.h"

namespace cr::backup {
namespace {

using JsonValue = nlohmann::json;

constexpr std::array<std::string_view, 4> kInitializers{"zeros", "constant", "uniform", "normal"};
constexpr std::array<std::string_view, 3> kModes{"eventual", "bounded", "sequential"};

// The library would round a fraction, and wrap what is negative or too large.
template <typename Number = std::uint64_t>
Number Unsigned(const JsonValue& value) {
  if (!value.is_number_unsigned() ||
      value.get<std::uint64_t>() > std::uint64_t{std::numeric_limits<Number>::max()}) {
    throw BadInput("a number is not whole, or is out of range");
  }
  return value.get<Number>();
}

template <typename Enum>
Enum Named(std::span<const std::string_view> names, const JsonValue& value) {
  const auto name = value.get<std::string>();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw BadInput("{} is unknown", Quoted(name));
  return static_cast<Enum>(found - names.begin());
}

bool IsUtf8(const std::string& text) {
  using enum JsonValue::error_handler_t;
  const JsonValue value = text;
  return value.dump(-1, ' ', false, replace) == value.dump(-1, ' ', false, ignore);
}

std::string FromBase64(const std::string& text) {
  std::string bytes;
  if (!absl::Base64Unescape(text, &bytes)) throw BadInput("an attribute is not in base 64");
  return bytes;
}

std::string ToJson(const TableSpec& spec) {
  JsonValue json = {{"name", spec.name},
                    {"dim", spec.dim},
                    {"dtype", DtypeName(spec.dtype)},
                    {"dense_size", spec.dense_size},
                    {"updater", spec.updater.name},
                    {"updater_settings", spec.updater.settings},
                    {"initializer", kInitializers[Raw(spec.initializer.kind)]},
                    {"initializer_a", spec.initializer.a},
                    {"initializer_b", spec.initializer.b},
                    {"seed", spec.seed},
                    {"mode", kModes[Raw(spec.mode)]},
                    {"delay", spec.delay},
                    {"filters", Describe(spec.filters)},
                    {"admit_after", spec.retention.admit_after},
                    {"ttl_us", spec.retention.ttl.count()},
                    {"max_rows", spec.retention.max_rows},
                    {"sketch_bytes", spec.retention.sketch_bytes}};
  Metadata text;
  Metadata binary;
  for (const auto& [name, value] : spec.attributes) {
    if (IsUtf8(name) && IsUtf8(value)) {
      text[name] = value;
    } else {
      binary[absl::Base64Escape(name)] = absl::Base64Escape(value);
    }
  }
  json["attributes"] = text;
  json["base64_attributes"] = binary;
  return json.dump(-1, ' ', /*ensure_ascii=*/true);
}

TableSpec FromJson(const std::string& text) {
  const JsonValue json = JsonValue::parse(text);
  TableSpec spec{json.at("name").get<std::string>(), Unsigned<std::uint32_t>(json.at("dim")),
                 Unsigned(json.at("dense_size"))};
  json.at("updater").get_to(spec.updater.name);
  json.at("updater_settings").get_to(spec.updater.settings);
  spec.initializer = {Named<InitializerKind>(kInitializers, json.at("initializer")),
                      json.at("initializer_a").get<double>(),
                      json.at("initializer_b").get<double>()};
  spec.seed = Unsigned(json.at("seed"));
  spec.mode = Named<Mode>(kModes, json.at("mode"));
  spec.delay = Unsigned<Iteration>(json.at("delay"));
  const Result<FilterSpec> filters = ParseFilters(json.at("filters").get<std::string>());
  RequireValid(filters.status());
  spec.filters = *filters;
  spec.retention = {Unsigned<std::uint32_t>(json.at("admit_after")),
                    Duration(Unsigned<Duration::rep>(json.at("ttl_us"))),
                    Unsigned(json.at("max_rows")), Unsigned(json.at("sketch_bytes"))};
  const Result<Precision> dtype = ParseDtype(json.value("dtype", "float32"));
  RequireValid(dtype.status());
  spec.dtype = *dtype;
  json.at("attributes").get_to(spec.attributes);
  for (const auto& [name, value] : json.at("base64_attributes").get<Metadata>()) {
    spec.attributes[FromBase64(name)] = FromBase64(value);
  }
  RequireValid(Normalize(spec));
  return spec;
}

// Runs `read`, and blames its failures on a part of a file.
template <typename Read>
auto Reading(const std::string& name, std::string_view part, Read read) {
  constexpr std::size_t kCauseBytesMax = 200;  // The library may quote a lot of the text.
  std::string cause;
  try {
    return read();
  } catch (const JsonValue::exception& error) {
    cause = error.what();
    cause.erase(0, cause.find("] ") + 2);
  } catch (const chainring::InvalidArgument& error) {
    cause = error.what();
  }
  throw BadInput("{} has a damaged {}: {}", name, part, Printable(cause.substr(0, kCauseBytesMax)));
}

}  // namespace

Metadata ToMetadata(const ExportInfo& info) {
  Metadata metadata{{"format", std::string(kExportFormat)},
                    {"format_version", std::string(kExportVersion)},
                    {"table", ToJson(info.spec)}};
  if (info.token) metadata["token"] = info.token->text();
  if (info.since) metadata["since"] = info.since->text();
  return metadata;
}

std::optional<ExportInfo> FromMetadata(const Metadata& metadata, const std::string& name) {
  const auto get = [&](const char* key) {
    const auto found = metadata.find(key);
    return found == metadata.end() ? std::string() : found->second;
  };
  if (get("format") != kExportFormat) return std::nullopt;
  if (get("format_version") != kExportVersion) {
    throw BadInput("{} is of export format version {}, and this program reads version {}", name,
                   Quoted(get("format_version")), kExportVersion);
  }
  return Reading(name, "description of its table", [&] {
    ExportInfo info{FromJson(get("table"))};
    if (metadata.contains("token")) info.token = Token::Parse(get("token"));
    if (metadata.contains("since")) info.since = Token::Parse(get("since"));
    return info;
  });
}

TensorsHeader TensorsHeader::Parse(std::string_view text, const std::string& name) {
  return Reading(name, "safetensors header", [&] {
    TensorsHeader header;
    const JsonValue json = JsonValue::parse(text);
    for (const auto& [key, value] : json.get_ref<const JsonValue::object_t&>()) {
      if (key == "__metadata__") {
        if (!value.is_null()) value.get_to(header.metadata);
        continue;
      }
      const JsonValue& offsets = value.at("data_offsets");
      Tensor tensor{value.at("dtype").get<std::string>(),
                    {},
                    Unsigned(offsets.at(0)),
                    Unsigned(offsets.at(1))};
      for (const JsonValue& size : value.at("shape").get_ref<const JsonValue::array_t&>()) {
        tensor.shape.push_back(Unsigned(size));
      }
      header.tensors[key] = std::move(tensor);
    }
    return header;
  });
}

std::string TensorsHeader::text() const {
  JsonValue json;
  json["__metadata__"] = metadata;
  for (const auto& [name, tensor] : tensors) {
    json[name] = {{"dtype", tensor.dtype},
                  {"shape", tensor.shape},
                  {"data_offsets", {tensor.begin, tensor.end}}};
  }
  return json.dump();
}

}  // namespace cr::backup
