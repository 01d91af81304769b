#pragma once

// This folder defines the commands, their flags and their help, with a file for each family of
// commands. After a change, run `chainring reference > docs/reference.md`.

#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "cli/args/parser.h"
#include "cli/args/values.h"
#include "cli/commands/commands.h"

namespace cr::cli {

using Count = Parser::Count;
using Text = const std::string&;

inline constexpr std::uint32_t kUint32Max = std::numeric_limits<std::uint32_t>::max();

inline Parser::Setter Store(std::string& field) {
  return [&field](Text value) { field = value; };
}

template <typename Field, typename Parse>
Parser::Setter Store(Field& field, Parse parse) {
  return [&field, parse](Text value) { field = parse(value); };
}

// For lists that may be given with commas, by repeating the flag, or both.
template <typename Item, typename Parse>
Parser::Setter Append(std::vector<Item>& list, Parse parse) {
  return [&list, parse](Text value) {
    for (Text item : SplitAtCommas(value)) list.push_back(Item{parse(item)});
  };
}

inline auto Between(std::uint32_t least, std::uint32_t most) {
  return [=](Text value) { return static_cast<std::uint32_t>(ParseWhole(value, least, most)); };
}

inline std::string AsTyped(Text value) { return value; }
inline std::uint64_t AnyWhole(Text value) { return ParseWhole(value); }
inline Duration PositiveDuration(Text value) { return ParseDuration(value); }

// Owns what the flags fill in, and remembers the command that is to use it.
class CommandLine {
 public:
  // The returned object lives as long as the CommandLine.
  template <typename Flags, typename... Args>
  Flags& Make(Args&&... args) {
    const auto flags = std::make_shared<Flags>(std::forward<Args>(args)...);
    owned_.push_back(flags);
    return *flags;
  }

  void AddClientFlags(const Parser& command);
  void AsClient(const Parser& command, std::function<void(const ClientFlags&)> run);
  void AsStandalone(const Parser& command, std::function<void()> run);
  void Run() const { run_(); }

 private:
  std::vector<std::shared_ptr<void>> owned_;
  std::function<void()> run_;
  std::string client_flag_given_;
  ClientFlags client_;
};

void DefineClusterCommands(const Parser& root, CommandLine& line);
void DefineOperations(const Parser& root, CommandLine& line);
void DefineTableCommands(const Parser& root, CommandLine& line);
void DefineModelCommands(const Parser& root, CommandLine& line);
void DefineTransferCommands(const Parser& root, CommandLine& line);
void DefineTrials(const Parser& root, CommandLine& line);

void AddEtcdFlags(const Parser& command, membership::EtcdOptions& etcd);
// Adds --encoding, for a command that reads text.
void AddEncoding(const Parser& command, std::string& encoding);
void AddDtype(const Parser& command, std::optional<chainring::Precision>& dtype);
void AddMaxAge(const Parser& command, std::optional<chainring::Seconds>& max_age);
// Adds the bounds on rows, which `table create` and `train` share.
void AddRetentionFlags(const Parser& command, std::optional<chainring::Retention>& retention);

template <typename Field>
void AddFilters(const Parser& command, Field& field) {
  command.Option("--filters", "FILTER,...",
                 "To send fewer bytes: keys, zeros, lz4, push=fp16|bf16|int8, pull=..., "
                 "push-threshold=X, pull-threshold=X (none)",
                 Store(field, chainring::ParseFilters));
}

}  // namespace cr::cli
