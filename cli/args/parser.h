#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace CLI {
class App;
}

namespace cr::cli {

struct CommandInfo;

// One command, or the program itself, in a tree of CLI11 parsers. It keeps that library, which is
// very slow to compile, in one file. Copies refer to the same command. An option or a
// switch that is not typed may come from the environment or a file: see cli/args/settings.h.
class Parser {
 public:
  // Takes a value as typed. If it throws InvalidArgument, the error gains the flag's name.
  using Setter = std::function<void(const std::string& value)>;
  enum class Count { kOptional, kRequired, kAny, kOneOrMore };

  // `define` adds to the root and its subcommands. Returns after calling the setters and the
  // chosen command's `OnChosen`; or returns the text for --help or --version.
  static std::string Parse(int argc, const char* const* argv, const std::string& description,
                           const std::string& version, const std::function<void(Parser)>& define);

  // The first line of the description is what the list of commands shows.
  Parser Command(const std::string& name, const std::string& description,
                 const std::string& example) const;
  void OnChosen(std::function<void()> chosen) const;
  void SetFooter(const std::string& text) const;
  // A copy whose options are listed under another heading.
  Parser Under(std::string heading) const { return {app_, info_, std::move(heading)}; }

  // A name without dashes is positional. An empty value is refused.
  void Option(const std::string& name, const std::string& value_name, const std::string& help,
              Setter set, Count count = Count::kOptional) const;
  void Switch(const std::string& name, const std::string& help, std::function<void()> set) const;
  // Takes all the words after "--", just as they are. For a command of the root.
  void Rest(std::function<void(std::vector<std::string>)> set) const;

  // Valid until Parse returns.
  CommandInfo& info() const { return *info_; }

 private:
  Parser(CLI::App* app, CommandInfo* info, std::string heading)
      : app_(app), info_(info), heading_(std::move(heading)) {}

  CLI::App* app_;
  CommandInfo* info_;
  std::string heading_;
};

}  // namespace cr::cli
