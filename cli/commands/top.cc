// `chainring top`.
#include <algorithm>
#include <limits>
#include <thread>

#include "cli/cluster/connection.h"
#include "cli/commands/commands.h"
#include "cli/commands/status.h"
#include "cli/output/errors.h"
#include "cli/output/screen.h"
#include "cli/output/terminal.h"
#include "core/map/job_positions.h"
#include "learn/text/text.h"
#include "worker/admin/overview.h"
#include "worker/admin/status_json.h"

namespace cr::cli {
namespace {

using chainring::Seconds;
using worker::FindOrDefault;
using worker::WorkerRow;
using Clock = std::chrono::steady_clock;
// A heading, and then rows, the most telling first.
using Section = std::vector<std::vector<std::string>>;

// Above the time for which the manager may hold a report back.
constexpr Seconds kLiveTimeout{3};

struct Sample {
  worker::ClusterReport cluster;
  Clock::time_point at = Clock::now();
};

// The latest sample, and rates from the one before.
class View {
 public:
  void Add(worker::ClusterReport cluster) {
    before_ = std::exchange(now_, Sample{std::move(cluster)});
  }

  // In at most `height` lines, if that leaves a few for each section.
  std::string Text(std::size_t height = std::numeric_limits<std::size_t>::max()) const {
    if (!now_) return "";
    std::string text = Verdict(now_->cluster);
    std::vector<Section> sections{Servers(*now_), Copies(*now_), Tables(*now_), Workers(*now_)};
    std::erase_if(sections, [](const Section& section) { return section.size() == 1; });
    const auto taken = static_cast<std::size_t>(std::ranges::count(text, '\n')) + sections.size();
    const std::size_t most = FairShare(sections, height - std::min(height, taken));
    for (Section& section : sections) {
      const std::size_t hidden = section.size() > most ? section.size() - most + 1 : 0;
      section.resize(section.size() - hidden);
      text += "\n" + Columns(section);
      if (hidden > 0) text += fmt::format("... and {} more\n", Grouped(hidden));
    }
    return text;
  }

 private:
  // The most lines that any one section may have, so that all fit.
  static std::size_t FairShare(const std::vector<Section>& sections, std::size_t lines) {
    constexpr std::size_t kLinesMin = 3;
    std::vector<std::size_t> sizes;
    sizes.reserve(sections.size());
    for (const Section& section : sections) sizes.push_back(section.size());
    std::ranges::sort(sizes);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const std::size_t share = lines / (sizes.size() - i);
      if (sizes[i] > share) return std::max(share, kLinesMin);
      lines -= sizes[i];
    }
    return std::numeric_limits<std::size_t>::max();
  }

  template <typename Number>
  static double PerSecond(Number before, Number now, Clock::duration time) {
    return (static_cast<double>(now) - static_cast<double>(before)) / Seconds(time).count();
  }

  static Section Servers(const Sample& now) {
    Section rows{{"SERVER", "ADDRESS", "STATE", "ARCS LED", "ARCS HELD", "ROWS LED", "MEMORY"}};
    Section up;
    for (const auto& [id, server] : ServerRows(now.cluster)) {
      Section& part = std::string_view(server.state()) == "up" ? up : rows;
      part.push_back({std::to_string(Raw(id)), learn::Printable(server.info.address),
                      server.state(), Grouped(server.arcs_led), Grouped(server.arcs_held),
                      Grouped(server.report.rows_led), InMiB(server.report.memory_bytes)});
    }
    rows.insert(rows.end(), up.begin(), up.end());
    return rows;
  }

  static Section Copies(const Sample& now) {
    Section rows{{"COPY TO", "ARCS COPYING", "ARCS WAITING", "FROM"}};
    for (const auto& [id, copy] : worker::CopyRows(now.cluster.map)) {
      std::vector<std::string> sources;
      sources.reserve(copy.sources.size());
      for (const ServerId source : copy.sources) sources.push_back(std::to_string(Raw(source)));
      rows.push_back({std::to_string(Raw(id)), Grouped(copy.copying), Grouped(copy.waiting),
                      sources.empty() ? "-" : learn::Listed(sources)});
    }
    return rows;
  }

  Section Tables(const Sample& now) const {
    Section rows{{"TABLE", "ROWS", "GROWTH/S", "DIM", "DELAY", "UPDATER"}};
    for (const auto& [id, table] : now.cluster.map.tables) {
      if (table.spec.staged() || IsPositionsTable(table.spec.name)) continue;
      const std::uint64_t count = FindOrDefault(now.cluster.report.tables, id).rows;
      std::string growth = "-";
      if (before_ && before_->cluster.report.tables.contains(id)) {
        growth = fmt::format("{:.0f}", PerSecond(before_->cluster.report.tables.at(id).rows, count,
                                                 now.at - before_->at));
      }
      rows.push_back({learn::Printable(table.spec.name), Grouped(count), growth,
                      std::to_string(table.spec.dim), DescribeDelay(table.spec),
                      learn::Printable(table.spec.updater.name)});
    }
    return rows;
  }

  Section Workers(const Sample& now) const {
    Section rows{{"GROUP", "RANK", "PROCESS", "ITERATION", "PER SECOND", "BEHIND", "STATE"}};
    Section others;  // Stragglers come first, so that a short screen shows them.
    for (const auto& [id, group] : now.cluster.map.groups) {
      for (const WorkerRow& row : WorkerRows(now.cluster, group)) {
        const SessionId session = row.info.session;
        std::string rate = "-";
        if (row.active() && before_ && before_->cluster.report.workers.contains(session)) {
          rate = fmt::format("{:.1f}", PerSecond(before_->cluster.report.workers.at(session),
                                                 row.iteration, now.at - before_->at));
        }
        const std::string state = StateOf(row, group);
        Section& part = state == kStraggler ? rows : others;
        part.push_back({learn::Printable(group.name), std::to_string(row.info.rank),
                        learn::Printable(now.cluster.map.Find(session)->label),
                        row.finished() ? "-" : Grouped(row.iteration), rate,
                        row.active() ? Grouped(row.behind) : "-", state});
      }
    }
    rows.insert(rows.end(), others.begin(), others.end());
    return rows;
  }

  static const char* StateOf(const WorkerRow& row, const GroupInfo& group) {
    if (!group.started) return "waiting";
    if (!row.active()) return row.finished() ? "finished" : "suspended";
    return row.straggler ? kStraggler : "running";
  }

  static constexpr const char* kStraggler = "STRAGGLER";

  std::optional<Sample> before_;
  std::optional<Sample> now_;
};

Clock::time_point After(Seconds interval) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(interval);
}

// A manager that is away is waited for, since that is just when somebody is watching.
void ShowLive(const chainring::Client& client, Seconds timeout, Seconds interval) {
  CatchStopSignals(SecondSignal::kRecorded);
  const Screen screen;
  View view;
  Clock::time_point next;
  do {
    next = After(interval);
    std::string notice;
    try {
      view.Add(worker::GetReport(client, std::min(timeout, kLiveTimeout)));
    } catch (const chainring::Timeout& error) {
      notice = fmt::format("OUT OF DATE, still trying: {}\n", learn::Printable(error.what()));
    }
    Screen::Draw(notice + view.Text(Screen::Height() - (notice.empty() ? 0 : 1)));
  } while (screen.WaitUntil(next));
}

}  // namespace

void RunTop(const ClientFlags& client, const TopFlags& flags) {
  Connection connection(client);
  if (!flags.count && !client.json && Screen::Available()) {
    return ShowLive(connection.client(), client.connect.timeout, flags.interval);
  }
  View view;
  Clock::time_point next = Clock::now();
  for (std::uint32_t shown = 0; shown < flags.count.value_or(1); ++shown) {
    std::this_thread::sleep_until(next);
    next = After(flags.interval);
    worker::ClusterReport cluster = worker::GetReport(connection.client());
    if (client.json) {
      PrintLine(worker::StatusJson(cluster));
    } else {
      view.Add(std::move(cluster));
      Print((shown > 0 ? "\n" : "") + view.Text());
    }
  }
}

}  // namespace cr::cli
