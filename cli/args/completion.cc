#include "cli/args/completion.h"

#include <algorithm>

#include "cli/output/errors.h"

namespace cr::cli {
namespace {

// Both shells can run this. It takes the words before the cursor, and leaves what may come next in
// `offers`, and in `files` whether a file may.
constexpr std::string_view kOffers = R"sh(_chainring_offers() {{
  local at=chainring word flag= commands= switches= options=
  _chainring_command "$at"
  for word in "$@"; do
    if [[ $word == -- ]]; then
      offers= files=yes
      return
    elif [[ -n $flag ]]; then
      [[ $word == "=" ]] || flag=
    elif [[ " $options " == *" $word "* ]]; then
      flag=$word
    elif [[ " $commands " == *" $word "* ]]; then
      at="$at $word"
      _chainring_command "$at"
    fi
  done
  offers= files=
  if [[ -n $flag ]]; then
    case "$at $flag" in
{values}    esac
  elif [[ $current == -* ]]; then
    offers="--help $switches $options"
  elif [[ -n $commands ]]; then
    offers=$commands
  else
    files=yes
  fi
}}

_chainring_command() {{
  case $1 in
{commands}  esac
}}
)sh";

constexpr std::string_view kBash = R"sh(
_chainring() {
  local current=${COMP_WORDS[COMP_CWORD]} offers files
  _chainring_offers "${COMP_WORDS[@]:1:COMP_CWORD-1}"
  [[ $current != "=" ]] || current=
  mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$current")
  [[ -z $files ]] || compopt -o default 2>/dev/null
}

complete -F _chainring chainring
)sh";

constexpr std::string_view kZsh = R"sh(
_chainring() {
  local current=${words[CURRENT]} offers files
  _chainring_offers "${(@)words[2,CURRENT-1]}"
  if [[ -n $files ]]; then _files; else compadd -- ${=offers}; fi
}

if [[ ${funcstack[1]} == _chainring ]]; then _chainring "$@"; else compdef _chainring chainring; fi
)sh";

// Of "auto|verbs|tcp" all, and of "N|inf" the one that is no placeholder.
std::string ChoicesOf(const FlagInfo& flag) {
  std::string choices;
  const std::string_view text = flag.value_name;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find('|', start), text.size());
    const std::string_view word = text.substr(start, end - start);
    if (word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos) {
      choices += fmt::format("{}{}", choices.empty() ? "" : " ", word);
    }
    start = end + 1;
  }
  return choices;
}

struct Cases {
  std::string commands;
  std::string values;

  void Add(const CommandInfo& command, const std::string& path) {
    std::string names, switches, options;
    const auto append = [](std::string& list, const std::string& word) {
      list += (list.empty() ? "" : " ") + word;
    };
    for (const CommandInfo& below : command.commands) append(names, below.name);
    for (const FlagInfo& flag : command.flags) {
      append(flag.is_switch ? switches : options, "--" + flag.name);
      if (flag.takes_path()) {
        values += fmt::format("      '{} --{}') files=yes ;;\n", path, flag.name);
      } else if (const std::string choices = ChoicesOf(flag); !choices.empty()) {
        values += fmt::format("      '{} --{}') offers='{}' ;;\n", path, flag.name, choices);
      }
    }
    commands += fmt::format("    '{}') commands='{}' switches='{}' options='{}' ;;\n", path, names,
                            switches, options);
    for (const CommandInfo& below : command.commands) Add(below, path + " " + below.name);
  }
};

}  // namespace

std::string CompletionScript(const CommandInfo& root, const std::string& shell) {
  if (shell != "bash" && shell != "zsh") throw BadUsage("expected bash or zsh, not '{}'", shell);
  Cases cases;
  cases.Add(root, root.name);
  const std::string offers = fmt::format(fmt::runtime(kOffers), fmt::arg("values", cases.values),
                                         fmt::arg("commands", cases.commands));
  if (shell == "bash") return offers + std::string(kBash);
  return "#compdef chainring\n\n" + offers + std::string(kZsh);
}

}  // namespace cr::cli
