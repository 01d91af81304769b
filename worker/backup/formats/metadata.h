#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/map/table_spec.h"
#include "worker/backup/formats/token.h"

// What an export says about itself, in either format.
namespace cr::backup {

inline constexpr std::string_view kExportFormat = "chainring";
inline constexpr std::string_view kExportVersion = "1";

using Metadata = std::map<std::string, std::string>;

struct ExportInfo {
  TableSpec spec;
  std::optional<Token> token;
  std::optional<Token> since;  // Of an increment.
};

// The values are ASCII, and one line each.
Metadata ToMetadata(const ExportInfo& info);
// Nothing for a file that another program made. Throws InvalidArgument, starting with `name`, for
// damage and for another version.
std::optional<ExportInfo> FromMetadata(const Metadata& metadata, const std::string& name);

// The JSON at the start of a safetensors file.
struct TensorsHeader {
  struct Tensor {
    std::string dtype;
    std::vector<std::uint64_t> shape;
    std::uint64_t begin = 0;  // From the end of the header.
    std::uint64_t end = 0;
  };

  // Checks its form, but not that the numbers agree. Throws as FromMetadata does.
  static TensorsHeader Parse(std::string_view text, const std::string& name);
  std::string text() const;

  std::map<std::string, Tensor> tensors;
  Metadata metadata;
};

}  // namespace cr::backup
