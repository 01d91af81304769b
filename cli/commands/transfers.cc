#include "cli/commands/transfers.h"

#include <csignal>

#include "learn/text/text.h"

namespace cr::cli {
namespace {

bool Stopping() { return StopRequested().load(); }

void Show(const chainring::TransferProgress& progress, ProgressLine& line) {
  using enum chainring::TransferProgress::Step;
  const auto& [step, done, total] = progress;
  const double fraction = total == 0 ? -1 : static_cast<double>(done) / static_cast<double>(total);
  switch (step) {
    case kSaving:
      return line.Show("saving", fraction, fmt::format("{} of {}", done, Counted(total, "arc")));
    case kChecking:
      return line.Show("checking", fraction, Grouped(done >> 20) + " MiB");
    case kLoading:
      return line.Show("loading", fraction, Grouped(done >> 20) + " MiB");
    case kExporting:
      return line.Show("exporting", fraction, Counted(done, "row"));
    case kImporting:
      return line.Show("importing", fraction, Counted(done, "row"));
  }
}

}  // namespace

backup::Task CommandTask(ProgressLine& line) {
  const auto show = [&line](const chainring::TransferProgress& progress) { Show(progress, line); };
  const auto note = [&line](const std::string& remark) {
    line.Clear();
    Note(learn::Printable(remark));
  };
  return {{show, note},
          Stopping,
          {.tables = "--table",
           .new_name = "--as",
           .since = "--since",
           .merge = "--merge",
           .replace = "--replace"}};
}

ClientFlags Interruptible(ClientFlags flags) {
  flags.connect.interrupted = Stopping;
  return flags;
}

void PrepareToTransfer() {
  CatchStopSignals(SecondSignal::kKills);
  std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace cr::cli
