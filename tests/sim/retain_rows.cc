#include <algorithm>
#include <numeric>

#include "core/base/limits.h"
#include "tests/sim/workload.h"

namespace cr::sim {
namespace {

using Table = std::map<Key, float>;

constexpr std::uint32_t kKeys = 48;
constexpr std::uint32_t kPageRows = 5;
constexpr Duration kTtl = 200ms;
// What the servers promise, counted from when the cluster is healthy.
constexpr Duration kExpirySlack = 5s;

// Writes one key at a time, so that each arc goes through known states. Beside that it exports, and
// captures arcs.
class RetainRowsWorkload final : public Workload {
 public:
  RetainRowsWorkload(Cluster& cluster, std::uint32_t steps, Keeps keeps)
      : cluster_(cluster),
        random_(cluster.world.random().Bits()),
        ring_(cluster.map().ring()),
        retention_{.ttl = keeps == Keeps::kRecent ? kTtl : Duration{},
                   .max_rows = keeps == Keeps::kFew ? 3 * ring_.arcs() : 0},
        evicts_late_(keeps == Keeps::kFew && cluster.servers.front().memory_wavers),
        table_(cluster.CreateTable({.retention = retention_})),
        client_(cluster.AddClient()),
        steps_left_(steps),
        history_(1) {
    const std::int64_t free = cluster.servers.front().free_bytes;
    const auto dim = static_cast<std::uint32_t>(free / sizeof(float) + 1);
    const TableId too_wide = free == replication::kNoLimit
                                 ? TableId{}
                                 : cluster.CreateTable({.dim = dim, .dense_size = 1});
    cluster.AwaitOk(client_, client_.node().connected());
    cluster.AwaitOk(client_, client_.node().manager().Sync());
    if (too_wide != TableId{}) {
      Then(
          client_.Write(too_wide, {0}, std::vector<float>(dim, 1)),
          [](bool applied) { Require(!applied, "a row over the memory limit was taken"); },
          Code::kResourceExhausted);
    }
    Write();
    Read();
  }

  bool Done() const override { return failed_ || (written_ && !reading_); }
  std::string Explain() override {
    std::string text;
    for (const worker::OpPtr& op : {writing_, last_read_}) {
      if (!Done() && op && !op->done) text += "the retainer: " + client_.node().Explain(*op) + "\n";
    }
    return text;
  }
  std::vector<Client*> clients() override { return {&client_}; }

  void CheckFinal() override {
    if (failed_ || RolledBack(cluster_.map())) return;
    const bool expires = retention_.ttl != Duration{};
    if (expires || evicts_late_) cluster_.world.RunFor(kTtl + kExpirySlack);
    reading_ = true;
    Export();
    cluster_.Await([&] { return Done(); }, "the last export");
    Require(failed_ || !evicts_late_ || exported_.size() <= retention_.max_rows,
            "{} rows are over the table's cap", exported_.size());
    Require(failed_ || Fits(exported_, expires ? Table() : history_.back()),
            "an export and its increments come to {} rows that are not the table's",
            exported_.size());
  }

 private:
  // Cold rows are evicted a little after the write that displaces them, so the model cannot tell
  // which rows are gone. It then evicts none, and checks the values of those that are there.
  bool Fits(const Table& seen, const Table& model) const {
    return evicts_late_ ? std::ranges::includes(model, seen) : seen == model;
  }

  // `next` gets whether it succeeded, which only `may_be` excuses it from.
  template <typename Next>
  void Then(const worker::OpPtr& op, Next next, Code may_be = Code::kOk) {
    op->observed = true;
    client_.node().Then(*op, [this, op, next, may_be](const Status& status) {
      failed_ = failed_ || status.code() == Code::kAborted || RolledBack(client_.map());
      if (failed_) return;
      Require(status.ok() || status.code() == may_be, "the retainer got {}", status.ToString());
      next(status.ok());
    });
  }

  void Write() {
    if (steps_left_-- == 0) {
      written_ = true;
      return;
    }
    const Duration began = cluster_.world.now();
    Key key = 0;
    for (std::uint32_t i = random_.Between(1, 6); i > 0; --i) {
      key = random_.Below(kKeys);
      Then(Edit(key), [](bool) {});
    }
    writing_ = client_.node().plain().Flush();
    Then(writing_, [this, key, began](bool) {
      acknowledged_ = history_.size() - 1;
      const worker::ReadPtr pull = client_.Pull(table_, {key});
      writing_ = pull;
      Then(pull, [this, key, began, &rows = pull->rows](bool) {
        const auto found = history_.back().find(key);
        const float expected = found == history_.back().end() ? 0 : found->second;
        const bool may_be_gone =
            evicts_late_ || (retention_.ttl != Duration{} && cluster_.world.now() - began >= kTtl);
        Require(rows[0] == expected || (may_be_gone && rows[0] == 0),
                "retained key {} is {}, not {}", key, rows[0], expected);
        client_.Later(random_.UpTo(5ms), [this] { Write(); });
      });
    });
  }

  worker::OpPtr Edit(Key key) {
    Table rows = history_.back();
    std::vector<Key>& order = by_age_[ring_.ArcOfSparse(key)];
    std::erase(order, key);
    const bool erase = random_.OneIn(3);
    const auto value = static_cast<float>(history_.size());
    if (erase) {
      rows.erase(key);
    } else {
      rows[key] = value;
      order.push_back(key);
    }
    if (retention_.max_rows != 0 && !evicts_late_ &&
        order.size() > retention_.max_rows / ring_.arcs()) {
      rows.erase(order.front());
      order.erase(order.begin());
    }
    history_.push_back(std::move(rows));
    if (erase) return client_.Write(table_, {key}, {}, nullptr, WriteKind::kErase);
    return client_.Write(table_, {key}, {value}, nullptr, WriteKind::kSet);
  }

  void Read() {
    reading_ = !written_;
    if (!reading_) return;
    if (retention_.ttl != Duration{} || random_.OneIn(2)) return Export();
    // As a snapshot does, so that no deposed head answers.
    last_read_ = client_.node().manager().Sync();
    Then(last_read_, [this, from = acknowledged_](bool) {
      captured_.clear();
      Capture(ArcId{random_.Below(ring_.arcs())}, client_.node().NewCaptureId(), 0, from);
    });
  }

  void ReadLater() {
    client_.Later(random_.UpTo(20ms), [this] { Read(); });
  }

  // The arc must be as it was after some one write, no earlier than `from`.
  void Capture(ArcId arc, std::uint64_t id, std::uint64_t number, std::size_t from) {
    const worker::ReadPtr op = client_.node().CapturePage(arc, id, number);
    last_read_ = op;
    Then(op, [this, &answer = *op, arc, id, number, from](bool) {
      if (answer.restart) return ReadLater();
      const worker::Page page = answer.AsPage();
      for (std::size_t i = 0; answer.page_table == table_ && i < page.rows; ++i) {
        const float value = captured_.try_emplace(page.keys()[i], page.values()[i]).first->second;
        Require(value == page.values()[i], "a capture has two values for key {}", page.keys()[i]);
      }
      if (page.rows > 0) return Capture(arc, id, number + 1, from);
      const auto matches = [&](Table rows) {
        std::erase_if(rows, [&](const auto& row) { return ring_.ArcOfSparse(row.first) != arc; });
        return Fits(captured_, rows);
      };
      Require(std::any_of(history_.begin() + static_cast<std::ptrdiff_t>(from), history_.end(),
                          matches),
              "a capture of arc {} is no state that it has had since write {}", Raw(arc), from);
      ReadLater();
    });
  }

  void Export() {
    const TableSpec* spec = client_.map().Find(table_);
    last_read_ = client_.node().manager().BeginExport(table_, spec ? spec->exports.last + 1 : 1);
    Then(last_read_, [this](bool) {
      const std::uint32_t since = std::exchange(token_, client_.map().Find(table_)->exports.last);
      if (since == 0) exported_.clear();
      ExportPage(ArcId{}, 0, since);
    });
  }

  void ExportPage(ArcId arc, Key first, std::uint32_t since) {
    if (Raw(arc) == ring_.arcs()) return ReadLater();
    const worker::ReadPtr op = client_.node().ScanPage(table_, arc, {first}, kPageRows, since);
    last_read_ = op;
    const auto next = [this, &answer = *op, arc, since](bool known) {
      if (!known) {
        token_ = 0;
        return Export();
      }
      const worker::Page page = answer.AsPage();
      for (std::size_t i = 0; i < page.rows; ++i) {
        exported_[page.keys()[i]] = page.values()[i];
        if (since != 0 && page.erased()[i] != 0) exported_.erase(page.keys()[i]);
      }
      if (page.rows < kPageRows) return ExportPage(Next(arc), 0, since);
      ExportPage(arc, page.keys().back() + 1, since);
    };
    Then(op, next, since == 0 ? Code::kOk : Code::kOutOfRange);
  }

  Cluster& cluster_;
  Random random_;
  const Ring ring_;
  const RetentionSpec retention_;
  const bool evicts_late_;
  const TableId table_;
  Client& client_;
  std::uint32_t steps_left_;

  std::vector<Table> history_;  // After each write, were nothing to expire.
  std::size_t acknowledged_ = 0;
  std::map<ArcId, std::vector<Key>> by_age_;
  Table captured_;
  Table exported_;
  std::uint32_t token_ = 0;

  worker::OpPtr writing_;
  worker::OpPtr last_read_;
  bool written_ = false;
  bool reading_ = false;
  bool failed_ = false;
};

}  // namespace

std::unique_ptr<Workload> RetainRows(Cluster& cluster, std::uint32_t steps, Keeps keeps) {
  return std::make_unique<RetainRowsWorkload>(cluster, steps, keeps);
}

}  // namespace cr::sim
