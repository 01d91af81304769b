#include "cli/flags/flags.h"

#include "cli/args/command_info.h"
#include "cli/args/completion.h"
#include "cli/args/reference.h"
#include "cli/output/errors.h"
#include "cli/output/terminal.h"
#include "core/base/log_settings.h"
#include "learn/text/encoding.h"

namespace cr::cli {
namespace {

void AddLogFlags(const Parser& command) {
  const Parser flags = command.Under("Logging");
  flags.Option("--log-level", "debug|info|warning|error|off",
               "The least severe to log (info for a manager or a server, else warning)",
               [](Text value) {
                 const std::optional<LogLevel> level = LogLevelNamed(value);
                 if (!level)
                   throw BadUsage("expected debug, info, warning, error or off, not '{}'", value);
                 ChooseLogLevel(*level);
               });
  flags.Option("--log-format", "text|json", "json is one object a line (text)", [](Text value) {
    if (value != "text" && value != "json")
      throw BadUsage("expected text or json, not '{}'", value);
    ChooseLogFormat(value == "json" ? LogFormat::kJson : LogFormat::kText);
  });
}

void DefineCompletion(const Parser& root, CommandLine& line) {
  const Parser command = root.Command("completion", "Print a script that completes commands",
                                      "source <(chainring completion bash)");
  auto& script = line.Make<std::string>();
  command.Option(
      "SHELL", "", "bash or zsh",
      [&script, root](Text shell) { script = CompletionScript(root.info(), shell); },
      Count::kRequired);
  line.AsStandalone(command, [&script] { Print(script); });
}

void DefineReference(const Parser& root, CommandLine& line) {
  const Parser command = root.Command("reference", "Print all commands and settings, as Markdown",
                                      "chainring reference");
  auto& page = line.Make<std::string>();
  line.AsStandalone(command, [&page] { Print(page); });
  // The tree of commands is complete once a command is chosen, and is gone when the command runs.
  command.OnChosen([&page, root, choose = command.info().chosen] {
    page = ReferencePage(root.info());
    choose();
  });
}

void Define(const Parser& root, CommandLine& line) {
  root.SetFooter(
      "Example:\n"
      "  chainring train train.libsvm --test test.libsvm --dir store\n\n"
      "`chainring COMMAND --help` says more. Exit status: 0 done, 1 failed, 2 bad usage or "
      "input.");
  line.AddClientFlags(root);
  DefineClusterCommands(root, line);
  DefineOperations(root, line);
  DefineTableCommands(root, line);
  DefineModelCommands(root, line);
  DefineTransferCommands(root, line);
  DefineTrials(root, line);
  DefineCompletion(root, line);
  DefineReference(root, line);
}

}  // namespace

void AddEncoding(const Parser& command, std::string& encoding) {
  command.Option("--encoding", "NAME",
                 "For text with no byte-order mark: windows-1252, UTF-16LE, or any of `iconv -l` "
                 "(UTF-8)",
                 Store(encoding, [](Text value) { return learn::Encoding(value).name(); }));
}

void CommandLine::AddClientFlags(const Parser& command) {
  const Parser flags = command.Under("Client options");
  const auto add = [&](Text name, Text value_name, Text help, Parser::Setter set) {
    flags.Option(name, value_name, help, [this, name, set = std::move(set)](Text value) {
      client_flag_given_ = name;
      set(value);
    });
  };
  add("--manager", "HOST:PORT[,...]", "The cluster (CHAINRING_MANAGER, else 127.0.0.1:7400)",
      [this](Text value) {
        ParseAddresses(value);
        client_.manager = value;
      });
  add("--dir", "DIR", "Run a cluster inside this command, on this folder", Store(client_.dir));
  add("--timeout", "SECONDS", "Bounds each wait, never the whole command (30)",
      [this](Text value) { client_.connect.timeout = ParseSeconds(value); });
  add("--transport", "auto|verbs|tcp", "To the servers; auto also shares memory (auto)",
      Store(client_.connect.transport, ParseTransport));
  add("--secret-file", "FILE", "The cluster's secret, or its read-only one",
      Store(client_.connect.secret_file));
  add("--tls-ca", "FILE", "For a cluster with certificates: trust those that these sign",
      Store(client_.connect.tls_ca_file));
  const auto add_switch = [&](Text name, Text help, bool& value) {
    flags.Switch(name, help, [this, name, &value] {
      client_flag_given_ = name;
      value = true;
    });
  };
  add_switch("--plaintext", "For a cluster that was started with --plaintext",
             client_.connect.plaintext);
  add_switch("--insecure", "Trust another user's --insecure cluster on loopback",
             client_.connect.insecure);
  add_switch("--json", "Print one JSON object", client_.json);
  AddLogFlags(command);
}

void CommandLine::AsClient(const Parser& command, std::function<void(const ClientFlags&)> run) {
  AddClientFlags(command);
  command.info().client = true;
  command.OnChosen([this, run = std::move(run)] {
    if (!client_.manager.empty() && !client_.dir.empty()) {
      throw BadUsage("give --manager for a running cluster or --dir for a folder, not both");
    }
    // With no address the SDK would read CHAINRING_MANAGER, even under --flags-only.
    if (client_.manager.empty() && client_.dir.empty()) client_.manager = ManagerFlags().listen;
    run_ = [this, run] { run(client_); };
  });
}

void CommandLine::AsStandalone(const Parser& command, std::function<void()> run) {
  AddLogFlags(command);
  command.OnChosen([this, run = std::move(run)] {
    if (!client_flag_given_.empty()) {
      throw BadUsage("{} before the command is for client commands; give options after this one",
                     client_flag_given_);
    }
    run_ = run;
  });
}

void RunCommandLine(int argc, const char* const* argv) {
  CommandLine line;
  const std::string text = Parser::Parse(
      argc, argv, "Chainring: a parameter server that loses no acknowledged update",
      "chainring " CHAINRING_VERSION, [&](const Parser& root) { Define(root, line); });
  text.empty() ? line.Run() : Print(text);
}

}  // namespace cr::cli
