#include "cli/args/settings.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <numeric>

#include "cli/args/settings_file.h"
#include "cli/args/values.h"
#include "cli/output/errors.h"
#include "core/base/check.h"
#include "core/base/log.h"
#include "learn/text/text.h"

namespace cr::cli {
namespace {

using Names = std::set<std::string>;

constexpr std::string_view kPrefix = "CHAINRING_";
constexpr std::string_view kClientSection = "client";
constexpr std::size_t kShortNameMax = 4;
// These flags must be typed. Left in a file or a variable, they would do harm at a later start.
constexpr auto kTypedOnly = std::to_array<std::string_view>(
    {"recover", "from-backup", "lost", "empty", "from", "discard", "stop-tracking", "flags-only"});
// Variables that are read elsewhere: by the log, by verbs, by launched commands, by builds and
// tests, and by people's own scripts, to find the program. None of them is taken for a misspelt
// option.
constexpr auto kOtherVariables = std::to_array<std::string_view>(
    {"log", "group-size", "rank", "rdma-tos", "require-verbs", "ps-lite", "sanitize", "tests",
     "werror", "bin", "binary", "build-dir", "home", "path", "prefix", "repo", "root", "src",
     "version"});

struct Setting {
  std::string name;
  std::vector<std::string> values;
  std::string origin;            // For messages.
  std::filesystem::path folder;  // The setting's relative paths start from here.
};
// Settings of equal rank.
using Layer = std::vector<Setting>;

bool Among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

std::string AsFlagName(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string AsVariable(std::string name) {
  for (char& c : name) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return std::string(kPrefix) + name;
}

void AddFlagNames(const CommandInfo& command, bool clients_only, Names& names) {
  if (command.client || !clients_only) {
    for (const FlagInfo& flag : command.flags) names.insert(flag.name);
  }
  for (const CommandInfo& below : command.commands) AddFlagNames(below, clients_only, names);
}

Names FlagNames(const CommandInfo& command, bool clients_only = false) {
  Names names;
  AddFlagNames(command, clients_only, names);
  return names;
}

std::size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == b[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// Returns the known name that `name` most likely misspells, or an empty string.
std::string NearMiss(const std::string& name, const Names& known) {
  std::string nearest;
  std::size_t least = std::max<std::size_t>(name.size() / 3, 2) + 1;
  for (const std::string& candidate : known) {
    const std::size_t distance =
        candidate.starts_with(name + "-") ? 2 : EditDistance(name, candidate);
    if (distance >= least) continue;
    least = distance;
    nearest = candidate;
  }
  return nearest;
}

std::string Suggestion(const std::string& near_miss) {
  return near_miss.empty() ? "" : fmt::format("; did you mean {}?", near_miss);
}

// Kubernetes makes such variables for every service, and one may well be called chainring. No
// option may have such a name, or it would take a service's address for its value.
bool DescribesAService(const std::string& name) {
  const std::string words = "-" + name + "-";
  return words.find("-service-host-") != std::string::npos ||
         words.find("-port-") != std::string::npos;
}

// Anybody may set a variable with our prefix, so an unknown one stops nothing. One that looks
// misspelt is added to `warnings`.
Layer FromEnvironment(const CommandInfo& root, std::vector<std::string>& warnings) {
  const Names known = FlagNames(root);
  CR_CHECK(std::ranges::none_of(known, DescribesAService));
  Names suggested = known;
  suggested.insert("log");
  Layer layer;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (!text.starts_with(kPrefix) || equals >= text.size() - 1) continue;
    const std::string variable(text.substr(0, equals));
    const std::string name = AsFlagName(learn::FoldCase(variable.substr(kPrefix.size())));
    if (known.contains(name)) {
      layer.push_back({name, {std::string(text.substr(equals + 1))}, variable});
    } else if (!Among(kOtherVariables, name) && !name.starts_with("test-") &&
               !DescribesAService(name)) {
      const std::string near_miss = NearMiss(name, suggested);
      // Any short word is near to some option.
      if (near_miss.empty() || name.size() <= kShortNameMax) continue;
      warnings.push_back(fmt::format("the variable {} is no setting, and is passed over{}",
                                     learn::Printable(variable),
                                     Suggestion(AsVariable(near_miss))));
    }
  }
  return layer;
}

// Returns null for [client]. CheckEntry must have accepted the sections.
const CommandInfo* CommandOf(const CommandInfo& root, const std::vector<std::string>& sections) {
  const CommandInfo* command = &root;
  for (const std::string& section : sections) command = command->Subcommand(section);
  return command;
}

void CheckEntry(const CommandInfo& root, const FileEntry& entry) {
  const CommandInfo* const command = CommandOf(root, entry.sections);
  Names known;
  if (!entry.is_section) {
    known = command == nullptr ? FlagNames(root, /*clients_only=*/true) : FlagNames(*command);
    known.erase("config");
  } else if (command != nullptr) {
    for (const CommandInfo& below : command->commands) known.insert(below.name);
    if (command == &root) known.emplace(kClientSection);
  }
  const std::string name = entry.is_section ? entry.key : AsFlagName(entry.key);
  if (known.contains(name)) return;
  std::string place;
  for (const std::string& section : entry.sections) place += (place.empty() ? "" : ".") + section;
  throw BadUsage("{}: there is no {} {}{}{}", entry.where, entry.is_section ? "section" : "setting",
                 learn::Quoted(entry.key), place.empty() ? "" : " in [" + place + "]",
                 Suggestion(NearMiss(name, known)));
}

// The command's own section first, and the top of the file last.
std::vector<Layer> FromFile(const std::string& path, const Invocation& invocation) {
  const std::vector<FileEntry> entries = ReadSettingsFile(path);
  for (const FileEntry& entry : entries) CheckEntry(*invocation.path.front(), entry);

  std::vector<Layer> layers;
  const auto add = [&](const std::vector<std::string>& sections) {
    Layer& layer = layers.emplace_back();
    for (const FileEntry& entry : entries) {
      if (entry.is_section || entry.sections != sections) continue;
      layer.push_back({AsFlagName(entry.key), entry.values, entry.where + ": " + entry.key,
                       std::filesystem::path(path).parent_path()});
    }
  };
  std::vector<std::string> sections;
  for (const CommandInfo* command : std::span(invocation.path).subspan(1)) {
    sections.push_back(command->name);
  }
  for (; !sections.empty(); sections.pop_back()) add(sections);
  if (invocation.path.back()->client) add({std::string(kClientSection)});
  add({});
  return layers;
}

bool ParseSwitch(const std::string& value) {
  const std::string word = learn::FoldCase(value);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  throw BadUsage("expected true or false, not {}", learn::Quoted(value));
}

const FlagInfo* FindFlag(const CommandInfo& command, const std::string& name) {
  const auto found = std::ranges::find(command.flags, name, &FlagInfo::name);
  return found == command.flags.end() ? nullptr : &*found;
}

// Returns the flag that conflicts with `name`, whether or not the command has that flag.
std::string ConflictingFlag(const CommandInfo& command, const std::string& name) {
  if (command.client && name == "manager") return "dir";
  if (command.client && name == "dir") return "manager";
  return name.starts_with("no-") ? name.substr(3) : "no-" + name;
}

void Apply(const CommandInfo& command, const FlagInfo& flag, const Setting& setting) {
  if (Among(kTypedOnly, flag.name)) {
    throw BadUsage("this cannot be a setting; type --{} when it is needed", flag.name);
  }
  std::vector<std::string> values = setting.values;
  if (flag.repeats && flag.takes_path() && values.size() == 1) values = SplitAtCommas(values[0]);
  if (!flag.repeats && values.size() != 1) {
    if (flag.value_name.find(',') == std::string::npos) throw BadUsage("expected one value");
    std::string list;
    for (const std::string& value : values) list += (list.empty() ? "" : ",") + value;
    values = {list};
  }
  for (const std::string& value : values) {
    if (value.empty()) throw BadUsage("the value is empty");
    if (!flag.is_switch) {
      flag.set(flag.takes_path() && value != "-" ? (setting.folder / value).string() : value);
    } else if (ParseSwitch(value)) {
      flag.set(value);
    } else if (const FlagInfo* opposite = FindFlag(command, ConflictingFlag(command, flag.name))) {
      opposite->set(value);
    }
  }
}

}  // namespace

std::span<const std::string_view> TypedOnlyFlags() { return kTypedOnly; }

std::set<std::string> ApplySettings(const Invocation& invocation) {
  Names given;
  for (const auto& [name, value] : invocation.typed) given.insert(name);
  if (given.contains("flags-only")) {
    if (given.contains("config")) throw BadUsage("give --config or --flags-only, not both");
    return given;
  }
  std::vector<std::string> warnings;
  std::vector<Layer> layers{FromEnvironment(*invocation.path.front(), warnings)};
  const char* const file = given.contains("config") ? invocation.typed.at("config").c_str()
                                                    : std::getenv("CHAINRING_CONFIG");
  if (file != nullptr && *file != '\0') {
    std::ranges::move(FromFile(file, invocation), std::back_inserter(layers));
  }

  const CommandInfo& command = *invocation.path.back();
  for (Layer& layer : layers) {
    // `manager` goes before `dir`: a server's settings hold both, and a client that shares those
    // settings means the running cluster.
    std::ranges::partition(layer, [](const Setting& item) { return item.name != "dir"; });
    for (const Setting& setting : layer) {
      const FlagInfo* const flag = FindFlag(command, setting.name);
      if (flag == nullptr || given.contains(ConflictingFlag(command, flag->name))) continue;
      if (!given.insert(flag->name).second) continue;
      try {
        Apply(command, *flag, setting);
      } catch (const chainring::InvalidArgument& error) {
        throw BadUsage("{}: {}", setting.origin, error.what());
      }
    }
  }
  // The warnings come last, so that the log's settings apply to them too.
  for (const std::string& warning : warnings) Log(LogLevel::kWarning, "{}", warning);
  return given;
}

}  // namespace cr::cli
