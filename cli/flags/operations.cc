#include "cli/flags/flags.h"
#include "core/base/limits.h"

namespace cr::cli {
namespace {

class Operations {
 public:
  Operations(const Parser& root, CommandLine& line) : line_(line) { Define(root); }

 private:
  void Define(const Parser& root) {
    const Parser status = root.Command("status", "Show the servers, the tables and any problems",
                                       "chainring status --wait-healthy 60");
    status.Option("--wait-healthy", "SECONDS", "Wait for full replication; exit 1 if time runs out",
                  [this](Text value) { wait_healthy_ = ParseSeconds(value, Zero::kAllowed); });
    line_.AsClient(status, [this](const ClientFlags& client) { RunStatus(client, wait_healthy_); });

    const Parser top = root.Command(
        "top",
        "Watch the servers, copies, tables and workers\n"
        "Redraws a terminal until q or Ctrl-C. Anywhere else it prints once, or --count times.",
        "chainring top --interval 2");
    top.Option("--interval", "SECONDS", "Between one view and the next (1)",
               [this](Text value) { top_.interval = ParseSeconds(value); });
    top.Option("--count", "N", "Print this many views, one below the other",
               Store(top_.count, Between(1, kUint32Max)));
    line_.AsClient(top, [this](const ClientFlags& client) { RunTop(client, top_); });

    const Parser drain = root.Command("drain",
                                      "Move everything off a server\n"
                                      "Returns once it holds nothing.",
                                      "chainring drain 4");
    drain.Option("SERVER_ID", "", "As `status` shows it", Store(server_id_, Between(1, kUint32Max)),
                 Count::kRequired);
    line_.AsClient(drain,
                   [this](const ClientFlags& client) { RunDrain(client, ServerId{server_id_}); });

    line_.AsClient(
        root.Command("verify", "Compare the replicas; exit 1 if any differ", "chainring verify"),
        [](const ClientFlags& client) { RunVerify(client); });

    const Parser revive = root.Command(
        "revive",
        "Restart arcs whose servers are gone for good; may lose updates\n"
        "Each starts from the best replica that is left. THIS MAY LOSE ACKNOWLEDGED UPDATES, and\n"
        "ends every open session. If the servers can be started again, do that instead.",
        "chainring revive --arc 3,17");
    revive.Option("--arc", "N,...", "Which arcs (all that are down)",
                  Append(revive_.arcs, Between(0, kArcsMax - 1)), Count::kAny);
    revive.Switch("--empty", "Where no replica is left, start with no rows",
                  [this] { revive_.empty = true; });
    revive.Option("--from", "SERVER_ID", "Go back to the updates that this server holds back",
                  Store(revive_.from, Between(1, kUint32Max)));
    revive.Switch("--discard", "Give up the updates that servers hold back",
                  [this] { revive_.discard = true; });
    line_.AsClient(revive, [this](const ClientFlags& client) { RunRevive(client, revive_); });

    line_.AsClient(
        root.Command("acknowledge", "Clear a rollback from the status, the metrics and the alerts",
                     "chainring acknowledge"),
        [](const ClientFlags& client) { RunAcknowledge(client); });
  }

  CommandLine& line_;
  std::optional<chainring::Seconds> wait_healthy_;
  TopFlags top_;
  std::uint32_t server_id_ = 0;
  ReviveFlags revive_;
};

}  // namespace

void DefineOperations(const Parser& root, CommandLine& line) { line.Make<Operations>(root, line); }

}  // namespace cr::cli
