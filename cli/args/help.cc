#include "cli/args/help.h"

#include <algorithm>
#include <vector>

namespace cr::cli {
namespace {

// A term that reaches the second column has its help on the next line.
std::string HelpRow(const std::string& term, const std::string& help) {
  const std::string indent(34, ' ');
  std::string row = "  " + term;
  row += row.size() < indent.size() ? indent.substr(row.size()) : "\n" + indent;
  for (const char c : help) row += c == '\n' ? "\n" + indent : std::string(1, c);
  return row + "\n";
}

std::string HelpRow(std::string term, const FlagInfo& flag, bool repeats) {
  if (!flag.value_name.empty()) term += " " + flag.value_name;
  if (repeats) term += " ...";
  if (flag.required) term += " (required)";
  return HelpRow(term, flag.help);
}

std::string UsageLine(const CommandInfo& command, const std::string& path) {
  std::string line = "Usage: " + path + " [OPTIONS]";
  for (const FlagInfo& argument : command.arguments) {
    const std::string word = argument.name + (argument.repeats ? "..." : "");
    line += argument.required ? " " + word : " [" + word + "]";
  }
  return line + (command.commands.empty() ? "\n" : " [COMMAND]\n");
}

// The flags under their headings, which stand in the order of their first use.
std::string FlagSections(const CommandInfo& command, bool has_version) {
  std::vector<std::string> headings{kOptionsHeading};
  for (const FlagInfo& flag : command.flags) {
    if (std::ranges::count(headings, flag.heading) == 0) headings.push_back(flag.heading);
  }
  std::string text;
  for (const std::string& heading : headings) {
    text += (text.empty() ? "\n" : "\n\n") + heading + ":\n";
    if (heading == kOptionsHeading) {
      text += HelpRow("-h,--help", "Print this help");
      if (has_version) text += HelpRow("--version", "Print the version");
    }
    for (const FlagInfo& flag : command.flags) {
      if (flag.heading == heading) text += HelpRow("--" + flag.name, flag, /*repeats=*/false);
    }
  }
  return text;
}

}  // namespace

std::string HelpOf(const CommandInfo& command, const std::string& path,
                   const std::string& description, const std::string& footer) {
  std::string text = description + "\n" + UsageLine(command, path);
  if (!command.arguments.empty()) text += "\nArguments:\n";
  for (const FlagInfo& argument : command.arguments) {
    text += HelpRow(argument.name, argument, argument.repeats);
  }
  text += FlagSections(command, /*has_version=*/path == command.name);
  if (!command.commands.empty()) text += "\nCommands:\n";
  for (const CommandInfo& each : command.commands) {
    std::string line = "  " + each.name;
    line.resize(std::max<std::size_t>(line.size() + 1, 12), ' ');
    text += line + each.description.substr(0, each.description.find('\n')) + "\n";
  }
  return text + "\n" + footer + "\n";
}

}  // namespace cr::cli
