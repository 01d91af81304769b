#include "cli/args/settings_file.h"

#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>

#include <chainring/error.h>

namespace cr::cli {
namespace {

using chainring::InvalidArgument;

std::string Contents(const std::string& path) {
  constexpr std::size_t kBytesMax = 1 << 20;
  std::string text(kBytesMax + 1, '\0');
  std::FILE* file = std::fopen(path.c_str(), "re");
  int error = file == nullptr ? errno : 0;
  if (file != nullptr) {
    text.resize(std::fread(text.data(), 1, text.size(), file));
    if (std::ferror(file) != 0) error = errno;
    std::fclose(file);
  }
  if (error == 0 && text.size() > kBytesMax) error = EFBIG;
  if (error == 0) return text;
  throw InvalidArgument("cannot read the settings file " + path + ": " +
                        std::generic_category().message(error));
}

std::string AsTyped(const toml::node& node, const FileEntry& entry) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  if (const auto* real = node.as_floating_point()) {
    std::array<char, 32> digits{};
    std::to_chars(digits.data(), digits.data() + digits.size() - 1, real->get());
    return digits.data();
  }
  throw InvalidArgument(entry.where + ": " + entry.key +
                        ": expected a string, a number, true, false, or an array of those");
}

void Collect(const toml::table& table, const std::string& path, std::vector<std::string>& sections,
             std::vector<FileEntry>& entries) {
  for (const auto& [key, node] : table) {
    FileEntry entry{.sections = sections,
                    .key = std::string(key.str()),
                    .is_section = node.is_table(),
                    .where = path + ":" + std::to_string(key.source().begin.line)};
    if (const toml::array* array = node.as_array()) {
      for (const toml::node& item : *array) entry.values.push_back(AsTyped(item, entry));
    } else if (!entry.is_section) {
      entry.values.push_back(AsTyped(node, entry));
    }
    entries.push_back(entry);
    if (!entry.is_section) continue;
    sections.push_back(entry.key);
    Collect(*node.as_table(), path, sections, entries);
    sections.pop_back();
  }
}

}  // namespace

std::vector<FileEntry> ReadSettingsFile(const std::string& path) {
  std::vector<FileEntry> entries;
  std::vector<std::string> sections;
  try {
    Collect(toml::parse(Contents(path)), path, sections, entries);
  } catch (const toml::parse_error& error) {
    const std::string cause(error.description());
    const bool clash = cause.find("'manager' as table") != std::string::npos;
    throw InvalidArgument(
        path + ":" + std::to_string(error.source().begin.line) + ": " + cause +
        (clash ? "; beside [manager], put `manager =` under [server] and [client]" : ""));
  }
  return entries;
}

}  // namespace cr::cli
