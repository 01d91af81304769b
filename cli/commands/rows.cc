// The commands that move rows as lines of text.
#include <absl/container/flat_hash_set.h>

#include <deque>
#include <random>
#include <span>

#include "cli/cluster/connection.h"
#include "cli/commands/commands.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/transfer/row_parser.h"
#include "learn/text/lines.h"
#include "learn/text/source.h"

namespace cr::cli {
namespace {

constexpr std::size_t kLinesPerPushMax = 16384;
constexpr std::size_t kPushesInFlightMax = 256;
constexpr std::size_t kFloatsInFlightMax = std::size_t{1} << 20;
constexpr std::size_t kPrintBytes = std::size_t{64} << 10;

// Gathers lines into pushes, and counts those that are acknowledged.
class Pusher {
 public:
  Pusher(chainring::Client& client, const std::string& name)
      : table_(client.OpenTable(name)), settings_(table_.Settings()) {
    if (settings_.delay == chainring::Delay::Sequential()) {
      worker_.emplace(client.Join(fmt::format("push-{:08x}", std::random_device()())));
    }
  }

  const chainring::TableSettings& settings() const { return settings_; }

  void Add(Key key, std::span<const float> row) {
    // The result must not depend on which lines happen to arrive together.
    if (!summed_ && !seen_.insert(key).second) {
      Send();
      seen_.insert(key);
    }
    keys_.push_back(key);
    values_.insert(values_.end(), row.begin(), row.end());
  }

  void Send() {
    if (keys_.empty()) return;
    if (worker_) {
      in_flight_.push_back({worker_->Push(table_, keys_, values_), keys_.size()});
      worker_->NextIteration();
    } else {
      in_flight_.push_back({table_.Push(keys_, values_), keys_.size()});
    }
    sent_ += keys_.size();
    keys_.clear();
    values_.clear();
    seen_.clear();
    while (!in_flight_.empty() &&
           (in_flight_.front().pending.Done() || in_flight_.size() > kPushesInFlightMax ||
            (sent_ - acknowledged_) * settings_.dim > kFloatsInFlightMax)) {
      AwaitOldest();
    }
  }

  void Finish() {
    Send();
    while (!in_flight_.empty()) AwaitOldest();
  }

  std::uint64_t acknowledged() const { return acknowledged_; }
  // The lines of the oldest push that is not acknowledged, which is the one whose failure is
  // thrown.
  std::size_t oldest_lines() const { return in_flight_.empty() ? 0 : in_flight_.front().lines; }

 private:
  struct Push {
    chainring::Pending pending;
    std::size_t lines;
  };

  void AwaitOldest() {
    in_flight_.front().pending.Wait();
    acknowledged_ += in_flight_.front().lines;
    in_flight_.pop_front();
  }

  const chainring::Table table_;
  const chainring::TableSettings settings_;
  const bool summed_ = settings_.updater.name == "sum";
  std::optional<chainring::Worker> worker_;
  std::vector<Key> keys_;
  std::vector<float> values_;
  absl::flat_hash_set<Key> seen_;
  std::deque<Push> in_flight_;
  std::uint64_t sent_ = 0;
  std::uint64_t acknowledged_ = 0;
};

void PushLines(const learn::Input& input, const std::string& encoding, Pusher& pusher) {
  learn::LineReader reader(input.open([] { return StopRequested().load(); }), input.name, encoding);
  RowParser parser(
      input.name,
      {.dim = pusher.settings().dim, .dense_size = pusher.settings().dense_size, .note = Note});
  learn::Records lines;
  // A file is cut into the same pushes every time; a pipe's lines do not wait for more.
  const auto wait =
      input.pipe ? learn::LineReader::Wait::kForOne : learn::LineReader::Wait::kForAll;
  while (reader.Next(kLinesPerPushMax, wait, lines)) {
    for (std::size_t i = 0; i < lines.size(); ++i) {
      if (parser.Parse(lines[i], lines.places[i].line) == RowParser::Line::kRow) {
        pusher.Add(parser.key(), parser.values());
      }
    }
    pusher.Send();
  }
  parser.Finish();
}

std::string LinesApplied(std::uint64_t lines) {
  return fmt::format("{} {} before it {} applied", lines, lines == 1 ? "line" : "lines",
                     lines == 1 ? "was" : "were");
}

// Prints rows as they arrive, as lines or as one JSON object. The object bypasses Json, because a
// table may not fit in memory and nlohmann-json cannot write a value in pieces.
class RowPrinter {
 public:
  RowPrinter(std::uint32_t dim, bool json)
      : dim_(dim), json_(json), text_(json ? R"({"rows":[)" : "") {}

  void Add(std::span<const Key> keys, std::span<const float> values) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (json_) text_ += std::exchange(first_, false) ? R"({"key":)" : R"(,{"key":)";
      text_ += std::to_string(keys[i]);
      for (std::uint32_t j = 0; j < dim_; ++j) {
        text_ += !json_ ? " " : j == 0 ? R"(,"values":[)" : ",";
        AppendFloat(values[i * dim_ + j], text_);
      }
      text_ += json_ ? "]}" : "\n";
      if (text_.size() < kPrintBytes) continue;
      Print(text_);
      text_.clear();
    }
  }

  void Finish() { Print(text_ += json_ ? "]}\n" : ""); }

 private:
  std::uint32_t dim_;
  bool json_;
  bool first_ = true;
  std::string text_;
};

}  // namespace

void RunPush(const ClientFlags& client, const std::string& table, const std::string& file,
             const std::string& encoding) {
  const std::vector<learn::Input> inputs = learn::ListInputs({&file, 1});
  Connection connection(client);
  Pusher pusher(connection.client(), table);
  CatchStopSignals(SecondSignal::kKills);
  std::optional<std::string> bad_input;
  bool interrupted = false;
  try {
    try {
      for (const learn::Input& input : inputs) PushLines(input, encoding, pusher);
    } catch (const chainring::InvalidArgument& error) {
      bad_input = error.what();
    } catch (const learn::Stopped&) {
      interrupted = true;
    }
    pusher.Finish();
  } catch (const chainring::Overflow& error) {
    throw Failure("{}; that push held {}; {}, and any after it may or may not be", error.what(),
                  Counted(pusher.oldest_lines(), "line"), LinesApplied(pusher.acknowledged()));
  } catch (const chainring::Error& error) {
    throw Failure("{}; {}, and later ones may or may not be", error.what(),
                  LinesApplied(pusher.acknowledged()));
  }
  if (bad_input) throw BadUsage("{}; {}", *bad_input, LinesApplied(pusher.acknowledged()));
  if (interrupted) throw Failure("got a signal to stop; {}", LinesApplied(pusher.acknowledged()));
  if (client.json) PrintLine(Json::Object({{"lines", pusher.acknowledged()}}).text());
}

void RunPull(const ClientFlags& client, const std::string& name, const PullFlags& flags) {
  if (int{!flags.keys.empty()} + int{flags.range.has_value()} + int{flags.all} != 1) {
    throw BadUsage("give exactly one of KEY..., --range LO:HI and --all");
  }
  if (flags.max_age && flags.keys.empty()) throw BadUsage("--max-age needs a list of keys");
  Connection connection(client);
  const chainring::Table table = connection.client().OpenTable(name);
  RowPrinter printer(table.Dim(), client.json);
  const auto visit = [&](std::span<const Key> keys, std::span<const float> values) {
    printer.Add(keys, values);
    return true;
  };
  if (flags.all) {
    table.Scan(visit);
  } else if (flags.range) {
    table.Scan(flags.range->begin, flags.range->end, visit);
  } else if (flags.max_age) {
    printer.Add(flags.keys, table.Pull(flags.keys, chainring::MaxAge(*flags.max_age)));
  } else {
    printer.Add(flags.keys, table.Pull(flags.keys));
  }
  printer.Finish();
}

}  // namespace cr::cli
