#pragma once

#include <string>
#include <vector>

namespace cr::cli {

// A value, or the header of a section, with the sections that it lies in.
struct FileEntry {
  std::vector<std::string> sections;
  std::string key;
  bool is_section = false;
  std::vector<std::string> values;  // As they would be typed. Several from an array.
  std::string where;                // "FILE:LINE".
};

// Reads TOML, and keeps its library in one file. A section comes before what is in it. Throws
// chainring::InvalidArgument.
std::vector<FileEntry> ReadSettingsFile(const std::string& path);

}  // namespace cr::cli
