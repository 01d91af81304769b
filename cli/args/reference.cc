#include "cli/args/reference.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include <fmt/format.h>

#include "cli/args/settings.h"

namespace cr::cli {
namespace {

constexpr std::string_view kPage = R"(# Commands and settings

<!-- Do not edit this page. `chainring reference > docs/reference.md` writes it from cli/flags/. -->

`chainring COMMAND --help` prints the same for one command. Defaults are in parentheses. A `SIZE` may end in `K`, `M` or
`G`, which are powers of 1024. Results go to standard output, and all else to standard error.

{contents}

## Commands
{commands}
## Shared flags
{shared}
## Settings

A flag that is not typed comes from a variable, or failing that from the TOML file that `--config` or `CHAINRING_CONFIG`
names. `--memory-limit 64G`, `CHAINRING_MEMORY_LIMIT=64G` and `memory-limit = "64G"` are the same setting.

```toml
secret-file = "secret"  # For every command that has the flag.

[server]
manager = ["10.0.0.1:7400", "10.0.0.2:7400"]

[client]                # For every command with the client options.
manager = "10.0.0.1:7400"

[table.create]
updater = "adagrad"
```

- A command looks in its own section, then in its parent's (`[table]`), then in `[client]`, then at the top. `up` and
  `launch` take nothing from `[manager]` or `[server]`.
- Keys may have dashes or underscores. A relative path starts from the file's folder.
- A switch is `true`, `yes`, `on` or `1`, or the opposite. A list has commas or is an array, and comes from one place.
  An empty variable is unset.
- If a client gets both `manager` and `dir`, the earlier place wins; within one place, `manager` does.
- A key that no command has is an error. An unknown variable is not, but a likely misspelling earns a warning.
- These flags must be typed, since as settings they could do harm at a later start: {typed_only}.

## Exit status

| Status | Meaning |
|---|---|
| 0 | Done, even if the reader closed the pipe early |
| 1 | Failed: a timeout, a missing table, a busy port, replicas that differ |
| 2 | Bad usage or bad input, including a table that exists with other settings |
)";

// A command that can be run, which one with subcommands cannot.
struct Command {
  std::string path;  // For example "table create".
  const CommandInfo* info;
};

// The flags under one heading that exactly the same commands share.
struct SharedGroup {
  std::string heading;
  std::vector<std::string> paths;
  std::vector<const FlagInfo*> flags;
  std::string title;
};

void CollectCommands(const CommandInfo& parent, const std::string& prefix,
                     std::vector<Command>& commands) {
  for (const CommandInfo& command : parent.commands) {
    if (command.commands.empty()) commands.push_back({prefix + command.name, &command});
    CollectCommands(command, prefix + command.name + " ", commands);
  }
}

// Links to a heading of the page, by the anchor that GitHub gives the heading.
std::string Link(const std::string& title) {
  std::string anchor;
  for (const unsigned char c : title) {
    if (c == ' ' || c == '-') anchor += '-';
    if (std::isalnum(c) != 0) anchor += static_cast<char>(std::tolower(c));
  }
  return fmt::format("[{}](#{})", title, anchor);
}

template <typename Items, typename Describe>
std::string CommaList(const Items& items, const Describe& describe) {
  std::string list;
  for (const auto& item : items) list += (list.empty() ? "" : ", ") + describe(item);
  return list;
}

std::string Item(const std::string& term, const std::string& help) {
  return fmt::format("- `{}`: {}\n", term, help);
}

std::string FlagUsage(const FlagInfo& flag) {
  return "--" + flag.name + (flag.is_switch ? "" : " " + flag.value_name);
}

class Reference {
 public:
  explicit Reference(const CommandInfo& root) {
    CollectCommands(root, "", commands_);
    for (const Command& command : commands_) {
      for (const FlagInfo& flag : command.info->flags) AddIfShared(command, flag);
    }
    for (SharedGroup& group : groups_) group.title = TitleOf(group);
  }

  std::string Page() const {
    std::string commands, shared;
    for (const Command& command : commands_) commands += Section(command);
    for (const SharedGroup& group : groups_) shared += Section(group);
    const auto link = [](const Command& command) { return Link(command.path); };
    const auto as_flag = [](std::string_view name) { return fmt::format("`--{}`", name); };
    return fmt::format(fmt::runtime(kPage), fmt::arg("contents", CommaList(commands_, link)),
                       fmt::arg("commands", commands), fmt::arg("shared", shared),
                       fmt::arg("typed_only", CommaList(TypedOnlyFlags(), as_flag)));
  }

 private:
  // Returns the commands that define the flag alike. A required flag is its command's own.
  std::vector<std::string> PathsWith(const FlagInfo& flag) const {
    const auto same = [&](const FlagInfo& other) {
      return !flag.required && FlagUsage(other) == FlagUsage(flag) && other.help == flag.help;
    };
    std::vector<std::string> paths;
    for (const Command& command : commands_) {
      if (std::ranges::any_of(command.info->flags, same)) paths.push_back(command.path);
    }
    return paths;
  }

  void AddIfShared(const Command& command, const FlagInfo& flag) {
    const std::vector<std::string> paths = PathsWith(flag);
    if (paths.size() < 2 || paths.front() != command.path) return;
    const auto group = std::ranges::find_if(groups_, [&](const SharedGroup& candidate) {
      return candidate.heading == flag.heading && candidate.paths == paths;
    });
    if (group != groups_.end()) return group->flags.push_back(&flag);
    groups_.push_back({flag.heading, paths, {&flag}});
  }

  // A group goes by its heading, less any remark in parentheses, if no other group has that
  // heading. Otherwise it goes by its flags, so that every anchor is distinct.
  std::string TitleOf(const SharedGroup& group) const {
    if (std::ranges::count(groups_, group.heading, &SharedGroup::heading) == 1) {
      return group.heading.substr(0, group.heading.find(" ("));
    }
    return CommaList(group.flags, [](const FlagInfo* flag) { return "`--" + flag->name + "`"; });
  }

  bool IsUniversal(const SharedGroup& group) const {
    return group.paths.size() == commands_.size();
  }

  std::string Section(const Command& command) const {
    const CommandInfo& info = *command.info;
    std::string usage = "chainring " + command.path;
    std::string items;
    for (const FlagInfo& argument : info.arguments) {
      const std::string term = argument.name + (argument.repeats ? "..." : "");
      usage += argument.required ? " " + term : " [" + term + "]";
      items += Item(argument.name, argument.help);
    }
    for (const FlagInfo& flag : info.flags) {
      if (flag.required) usage += " " + FlagUsage(flag);
      if (PathsWith(flag).size() < 2) items += Item(FlagUsage(flag), flag.help);
    }
    if (info.rest) usage += " -- COMMAND...";
    std::vector<std::string> shared;
    for (const SharedGroup& group : groups_) {
      if (!IsUniversal(group) && std::ranges::count(group.paths, command.path) > 0) {
        shared.push_back(group.title);
      }
    }
    if (!shared.empty()) items += "- Shared: " + CommaList(shared, Link) + "\n";

    // The first line of a description has no full stop, because --help lists it as a title.
    std::string description = info.description;
    description.insert(std::min(description.find('\n'), description.size()), ".");
    std::string text = fmt::format("\n### {}\n\n`{}`\n\n{}\n", command.path, usage, description);
    if (!items.empty()) text += "\n" + items;
    if (info.example != usage) text += fmt::format("\nExample: `{}`\n", info.example);
    return text;
  }

  std::string Section(const SharedGroup& group) const {
    const auto as_code = [](const std::string& path) { return "`" + path + "`"; };
    const std::size_t remark = std::min(group.heading.find(" ("), group.heading.size());
    std::string text =
        fmt::format("\n### {}\n\nFor {}{}.\n\n", group.title,
                    IsUniversal(group) ? "every command" : CommaList(group.paths, as_code),
                    group.heading.substr(remark));
    for (const FlagInfo* flag : group.flags) text += Item(FlagUsage(*flag), flag->help);
    return text;
  }

  std::vector<Command> commands_;
  std::vector<SharedGroup> groups_;
};

}  // namespace

std::string ReferencePage(const CommandInfo& root) { return Reference(root).Page(); }

}  // namespace cr::cli
