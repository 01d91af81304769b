#include <algorithm>

#include "cli/flags/flags.h"
#include "cli/output/errors.h"
#include "core/base/limits.h"
#include "core/map/table_spec.h"

namespace cr::cli {
namespace {

class TableCommands {
 public:
  TableCommands(const Parser& root, CommandLine& line) : line_(line) {
    DefineTable(root);
    DefineRows(root);
  }

 private:
  void AddTableName(const Parser& command) {
    command.Option("NAME", "", "The table", Store(table_), Count::kRequired);
  }

  void AddUpdaterFlags(const Parser& command) {
    const Parser flags = command.Under("Updater");
    const auto updater = [this]() -> chainring::Updater& {
      if (!table_options_.updater) table_options_.updater = chainring::Sum();
      return *table_options_.updater;
    };
    flags.Option("--updater", "NAME",
                 "sum (default), assign, sgd, adagrad, rowwise_adagrad, ftrl, adam, proximal, "
                 "or one from a server's --plugin",
                 [updater](Text value) { updater().name = value; });
    constexpr std::pair<const char*, const char*> kSettings[] = {
        {"lr", "Learning rate (sgd and the adagrads 0.01, ftrl 0.1, adam 0.001, proximal 1)"},
        {"momentum", "For sgd (0)"},
        {"epsilon", "For the adagrads (1e-10) and adam (1e-8)"},
        {"initial_accumulator", "For the adagrads (0)"},
        {"beta", "For ftrl (1)"},
        {"l1", "For ftrl and proximal (0)"},
        {"l2", "For ftrl (1) and proximal (0)"},
        {"beta1", "For adam (0.9)"},
        {"beta2", "For adam (0.999)"},
        {"step_max", "For proximal (1)"},
    };
    for (const auto& [setting, help] : kSettings) {
      std::string flag = fmt::format("--{}", setting);
      std::replace(flag.begin(), flag.end(), '_', '-');
      flags.Option(flag, "X", help, [updater, name = setting](Text value) {
        updater().settings[name] = ParseReal(value);
      });
    }
    flags.Option(
        "--setting", "NAME=X", "Any setting, such as a plugin's",
        [updater](Text value) {
          const std::size_t equals = value.find('=');
          if (equals == std::string::npos) throw BadUsage("expected NAME=X, not '{}'", value);
          updater().settings[value.substr(0, equals)] = ParseReal(value.substr(equals + 1));
        },
        Count::kAny);
  }

  void DefineTable(const Parser& root) {
    const Parser table = root.Command("table", "Create, list, change, rename and drop tables",
                                      "chainring table create counts");
    line_.AddClientFlags(table);

    const Parser create = table.Command("create",
                                        "Create a table\n"
                                        "If it exists, the settings that are given must match.",
                                        "chainring table create embeddings --dim 16 --updater "
                                        "adagrad --lr 0.05 --init normal:0:0.01");
    chainring::TableOptions& options = table_options_;
    AddTableName(create);
    create.Option("--dim", "N", "Floats a key (1)", Store(options.dim, Between(1, kDimMax)));
    AddDtype(create, options.dtype);
    create.Option(
        "--dense", "N", "Hold the keys 0 to N-1, in order (sparse: any 64-bit key)",
        [&options](Text value) { options.dense_size = ParseWhole(value, 1, kDenseFloatsMax); });
    create.Option("--delay", "N|inf|sequential", "Iterations that a worker may run ahead (inf)",
                  Store(options.delay, ParseDelay));
    create.Option("--init", "KIND",
                  "zeros (default), constant:VALUE, uniform:LOW:HIGH, normal:MEAN:DEVIATION",
                  Store(options.initializer, ParseInitializer));
    create.Option("--seed", "N", "Seeds random initial values (from the name)",
                  Store(options.seed, AnyWhole));
    AddFilters(create, options.filters);
    AddUpdaterFlags(create);
    AddRetentionFlags(create, options.retention);
    line_.AsClient(create, [this](const ClientFlags& client) {
      RunTableCreate(client, table_, table_options_);
    });

    line_.AsClient(
        table.Command("list", "List the tables and their settings", "chainring table list"),
        [](const ClientFlags& client) { RunTableList(client); });

    const Parser set = table.Command("set", "Change a table's rate, delay or bounds, also in use",
                                     "chainring table set model --lr 0.02 --delay 8");
    AddTableName(set);
    set.Option("--lr", "X", "Learning rate", Store(set_.changes.lr, ParseReal));
    set.Option("--delay", "N|inf", "Iterations that a worker may run ahead",
               Store(set_.changes.delay, ParseDelay));
    const Parser bounds = set.Under("Bounds on rows (one left out stays as it was)");
    bounds.Option("--admit-after", "N", "A key gets a row at its Nth push; 1 admits all",
                  Store(set_.admit_after, Between(0, 255)));
    bounds.Option("--sketch-size", "SIZE", "Memory that counts those pushes",
                  Store(set_.sketch_bytes, ParseBytes));
    bounds.Option("--ttl", "SECONDS", "Erase rows that are not pushed for this long; 0 for never",
                  [this](Text value) { set_.ttl = ParseDuration(value, Zero::kAllowed); });
    bounds.Option("--max-rows", "N", "Beyond this, erase the least recently pushed; 0 for no bound",
                  Store(set_.max_rows, AnyWhole));
    line_.AsClient(set, [this](const ClientFlags& client) { RunTableSet(client, table_, set_); });

    const Parser rename = table.Command("rename", "Give a table another name, also in use",
                                        "chainring table rename candidate model --replace");
    AddTableName(rename);
    rename.Option("NEW_NAME", "", "Its name from now on", Store(new_name_), Count::kRequired);
    rename.Switch("--replace", "Drop the table that has that name; its readers go on with this one",
                  [this] { replace_ = true; });
    line_.AsClient(rename, [this](const ClientFlags& client) {
      RunTableRename(client, table_, new_name_, replace_);
    });

    const Parser drop =
        table.Command("drop", "Delete a table and its rows", "chainring table drop counts");
    AddTableName(drop);
    line_.AsClient(drop, [this](const ClientFlags& client) { RunTableDrop(client, table_); });
  }

  void DefineRows(const Parser& root) {
    const Parser push =
        root.Command("push",
                     "Send updates, from lines of \"KEY V1 .. Vdim\"\n"
                     "Lines are sent as they arrive. Exits 0 once all are acknowledged.",
                     "echo '42 1.5' | chainring push counts");
    AddTableName(push);
    push.Option("FILE", "", "Standard input if it is - or left out", Store(file_));
    AddEncoding(push, encoding_);
    line_.AsClient(
        push, [this](const ClientFlags& client) { RunPush(client, table_, file_, encoding_); });

    const Parser pull = root.Command("pull", "Print rows, as lines of \"KEY V1 .. Vdim\"",
                                     "chainring pull counts 42 7");
    AddTableName(pull);
    pull.Option("KEY", "", "Answered in the order asked", Append(pull_.keys, ParseKey),
                Count::kAny);
    pull.Option("--range", "LO:HI", "The stored rows from LO to before HI, in key order",
                Store(pull_.range, ParseRange));
    pull.Switch("--all", "All stored rows, in key order", [this] { pull_.all = true; });
    AddMaxAge(pull, pull_.max_age);
    line_.AsClient(pull, [this](const ClientFlags& client) { RunPull(client, table_, pull_); });
  }

  CommandLine& line_;
  std::string table_;
  std::string new_name_;
  bool replace_ = false;
  chainring::TableOptions table_options_;
  std::string file_ = "-";
  std::string encoding_;
  TableSetFlags set_;
  PullFlags pull_;
};

}  // namespace

void AddRetentionFlags(const Parser& command, std::optional<chainring::Retention>& retention) {
  const Parser flags = command.Under("Bounds on rows");
  const auto rules = [&retention]() -> chainring::Retention& {
    return retention ? *retention : retention.emplace();
  };
  flags.Option("--admit-after", "N", "A key gets a row at its Nth push (1)",
               [rules](Text value) { rules().admit_after = Between(1, 255)(value); });
  flags.Option("--sketch-size", "SIZE", "Memory that counts those pushes (16M)",
               [rules](Text value) { rules().sketch_bytes = ParseBytes(value); });
  flags.Option("--ttl", "SECONDS", "Erase rows that are not pushed for this long (never)",
               [rules](Text value) { rules().ttl = ParseSeconds(value); });
  flags.Option("--max-rows", "N", "Beyond this, erase the least used rows (no bound)",
               [rules](Text value) { rules().max_rows = ParseWhole(value, 1); });
}

void AddDtype(const Parser& command, std::optional<chainring::Precision>& dtype) {
  command.Option("--dtype", "TYPE", "Stores weights as float32 (default), float16 or bfloat16",
                 [&dtype](Text value) {
                   const Result<Precision> parsed = ParseDtype(value);
                   if (!parsed.ok()) throw BadUsage("{}", MessageOf(parsed.status()));
                   dtype = static_cast<chainring::Precision>(*parsed);
                 });
}

void AddMaxAge(const Parser& command, std::optional<chainring::Seconds>& max_age) {
  command.Option("--max-age", "SECONDS", "Let any replica answer, with rows at most this old",
                 [&max_age](Text value) { max_age = ParseSeconds(value, Zero::kAllowed); });
}

void DefineTableCommands(const Parser& root, CommandLine& line) {
  line.Make<TableCommands>(root, line);
}

}  // namespace cr::cli
