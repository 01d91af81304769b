#include "cli/args/parser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <vector>

#include <chainring/error.h>

#include "cli/args/command_info.h"
#include "cli/args/help.h"
#include "cli/args/settings.h"

namespace cr::cli {
namespace {

using chainring::InvalidArgument;

const CLI::App* Chosen(const CLI::App* app) {
  while (!app->get_subcommands().empty()) app = app->get_subcommands().front();
  return app;
}

std::string PathOf(const CLI::App* app) {
  std::string path = app->get_name();
  while ((app = app->get_parent()) != nullptr) path.insert(0, app->get_name() + " ");
  return path;
}

const CommandInfo& InfoOf(const CLI::App* app, const CommandInfo& root) {
  if (app->get_parent() == nullptr) return root;
  return *InfoOf(app->get_parent(), root).Subcommand(app->get_name());
}

// Returns an empty string for a command with no subcommands.
std::string SubcommandNames(const CLI::App* app) {
  std::string names;
  for (const CLI::App* command : app->get_subcommands(nullptr)) {
    names += (names.empty() ? "" : ", ") + command->get_name();
  }
  return names;
}

InvalidArgument Misuse(const CLI::App* app, const std::string& cause) {
  return InvalidArgument(cause + "; see `" + PathOf(Chosen(app)) + " --help`");
}

// Unknown words are reported before any other fault, because a misspelt flag also makes a required
// flag look absent.
void RefuseExtras(const CLI::App& app) {
  for (const std::string& extra : app.remaining(true)) {
    if (extra == "--") continue;
    const bool flag = extra.starts_with('-');
    const bool command = !SubcommandNames(Chosen(&app)).empty();
    const std::string what = flag      ? "there is no option '"
                             : command ? "there is no command '"
                                       : "unexpected argument '";
    throw Misuse(&app, what + extra + "'");
  }
}

// Hands the words after "--" to a command that takes them, because CLI11 would alter those words.
// Returns how many arguments are left for CLI11.
int TakeRest(const CommandInfo& root, int argc, const char* const* argv) {
  const CommandInfo* command = nullptr;
  for (int i = 1; i < argc; ++i) {
    if (command == nullptr) command = root.Subcommand(argv[i]);
    if (std::string_view(argv[i]) != "--") continue;
    if (command == nullptr || !command->rest) break;
    command->rest({argv + i + 1, argv + argc});
    return i;
  }
  return argc;
}

// Fills in what was not typed, and hands over to the chosen command.
void ApplySettingsAndChoose(const CLI::App& app, const CommandInfo& root) {
  Invocation invocation;
  const CLI::App* level = &app;
  for (const CommandInfo* command = &root;; command = command->Subcommand(level->get_name())) {
    invocation.path.push_back(command);
    for (const CLI::Option* option : level->get_options()) {
      if (option->count() == 0 || option->get_lnames().empty()) continue;
      invocation.typed[option->get_lnames().front()] = option->results().back();
    }
    if (level->get_subcommands().empty()) break;
    level = level->get_subcommands().front();
  }
  const std::set<std::string> given = ApplySettings(invocation);
  const CommandInfo& command = *invocation.path.back();
  for (const FlagInfo& flag : command.flags) {
    if (flag.required && !given.contains(flag.name)) {
      throw Misuse(&app, "--" + flag.name + " is required");
    }
  }
  command.chosen();
}

// ApplySettings reads these two flags itself, so their setters do nothing.
void AddSettingsFlags(const Parser& command) {
  const Parser flags =
      command.Under("Sources of settings (any flag may also be a variable, such as CHAINRING_DIR)");
  flags.Option("--config", "FILE", "A TOML file of options", [](const std::string&) {});
  flags.Switch("--flags-only", "Take no option from variables or a file", [] {});
}

}  // namespace

std::string Parser::Parse(int argc, const char* const* argv, const std::string& description,
                          const std::string& version, const std::function<void(Parser)>& define) {
  CLI::App app(description, "chainring");
  app.set_help_flag("-h,--help");
  app.set_version_flag("--version", version);
  app.require_subcommand(0, 1);
  CommandInfo root{.name = "chainring"};
  define(Parser(&app, &root, kOptionsHeading));
  const std::function<void(CLI::App*, CommandInfo*)> finish = [&](CLI::App* at, CommandInfo* info) {
    AddSettingsFlags(Parser(at, info, kOptionsHeading));
    for (CommandInfo& command : info->commands) finish(at->get_subcommand(command.name), &command);
  };
  finish(&app, &root);
  try {
    app.parse(TakeRest(root, argc, argv), argv);
  } catch (const CLI::CallForHelp&) {
    const CLI::App* chosen = Chosen(&app);
    return HelpOf(InfoOf(chosen, root), PathOf(chosen), chosen->get_description(),
                  chosen->get_footer());
  } catch (const CLI::CallForVersion&) {
    return version + "\n";
  } catch (const CLI::ParseError& error) {
    RefuseExtras(app);
    throw Misuse(&app, error.what());
  } catch (const InvalidArgument&) {
    RefuseExtras(app);
    throw;
  }
  if (const std::string names = SubcommandNames(Chosen(&app)); !names.empty()) {
    throw Misuse(&app, "give a command (" + names + ")");
  }
  ApplySettingsAndChoose(app, root);
  return "";
}

Parser Parser::Command(const std::string& name, const std::string& description,
                       const std::string& example) const {
  CLI::App* command = app_->add_subcommand(name, description)->group("Commands");
  command->footer("Example:\n  " + example);
  info_->commands.push_back({.name = name, .description = description, .example = example});
  return {command, &info_->commands.back(), kOptionsHeading};
}

void Parser::OnChosen(std::function<void()> chosen) const { info_->chosen = std::move(chosen); }

void Parser::SetFooter(const std::string& text) const { app_->footer(text); }

void Parser::Option(const std::string& name, const std::string& value_name, const std::string& help,
                    Setter set, Count count) const {
  const bool named = name.starts_with("--");
  const bool required = count == Count::kRequired || count == Count::kOneOrMore;
  const bool repeats = count == Count::kAny || count == Count::kOneOrMore;
  (named ? info_->flags : info_->arguments)
      .push_back({name.substr(named ? 2 : 0), value_name, help, heading_, set, required, repeats});
  const CLI::callback_t take = [name, set = std::move(set)](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) {
        if (value.empty()) throw InvalidArgument("the value is empty");
        set(value);
      }
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(name + ": " + error.what());
    }
    return true;
  };
  CLI::Option* option = app_->add_option(name, take, help)->type_name(value_name)->group(heading_);
  // A required option may still come from a setting, so ApplySettingsAndChoose checks for it.
  option->required(required && !named);
  if (!repeats) {
    // The last value wins, so that a script can override the flags that it was given.
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  } else if (option->get_positional()) {
    option->expected(1, -1)->allow_extra_args();
  } else {
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
}

void Parser::Switch(const std::string& name, const std::string& help,
                    std::function<void()> set) const {
  info_->flags.push_back({.name = name.substr(2),
                          .help = help,
                          .heading = heading_,
                          .set = [set](const std::string&) { set(); },
                          .is_switch = true});
  app_->add_flag_callback(name, std::move(set), help)->group(heading_);
}

void Parser::Rest(std::function<void(std::vector<std::string>)> set) const {
  info_->rest = std::move(set);
}

}  // namespace cr::cli
