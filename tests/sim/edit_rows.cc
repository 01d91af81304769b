#include <algorithm>
#include <numeric>
#include <set>

#include "tests/sim/workload.h"

namespace cr::sim {
namespace {

constexpr std::uint32_t kKeys = 40;
constexpr float kInitial = 7;

class EditRowsWorkload final : public Workload {
 public:
  EditRowsWorkload(Cluster& cluster, std::uint32_t steps, bool dense)
      : cluster_(cluster),
        random_(cluster.world.random().Bits()),
        dense_(dense),
        table_(cluster.CreateTable({.dense_size = dense ? kKeys : 0,
                                    .initializer = {InitializerKind::kConstant, kInitial}})),
        client_(cluster.AddClient()),
        steps_left_(steps),
        all_(kKeys) {
    std::iota(all_.begin(), all_.end(), 0);
    cluster.AwaitOk(client_, client_.node().connected());
    worker_ = client_.node().Join({fmt::format("editor of {}", Raw(table_)), 1});
    Then(worker_->joined(), [this] { Step(); });
  }

  bool Done() const override { return over_ || failed_; }
  std::string Explain() override {
    return Done() ? "" : fmt::format("the editor: {}\n", client_.node().Explain(*waiting_));
  }
  std::vector<Client*> clients() override { return {&client_}; }

  void CheckFinal() override {
    const std::vector<float> rows = cluster_.Pull(table_, all_);
    if (!failed_ && !RolledBack(cluster_.map())) Check(rows);
  }

 private:
  template <typename Next>
  void Then(const worker::OpPtr& op, Next next, Code expected = Code::kOk) {
    waiting_ = op;
    op->observed = true;
    client_.node().Then(*op, [this, op, next, expected](const Status& status) {
      // After either, nobody knows which of its last writes were applied.
      failed_ = failed_ || status.code() == Code::kAborted || RolledBack(client_.map());
      if (failed_) return;
      Require(status.code() == expected, "the editor expected {}, not {}",
              absl::StatusCodeToString(expected), status.ToString());
      next();
    });
  }

  void Step() {
    if (steps_left_-- == 0) {
      return Then(client_.node().plain().Flush(),
                  [this] { Then(worker_->Finish(), [this] { over_ = true; }); });
    }
    for (std::uint32_t i = random_.Between(1, 6); i > 0; --i) Edit();
    const auto step_later = [this] { client_.Later(random_.UpTo(2ms), [this] { Step(); }); };
    if (dense_ || !random_.OneIn(3)) {
      const worker::ReadPtr op = client_.Pull(table_, all_);
      return Then(op, [this, &rows = op->rows, step_later] {
        Check(rows);
        step_later();
      });
    }
    const Ring ring = client_.map().ring();
    const ArcId arc{random_.Below(ring.arcs())};
    const worker::ReadPtr op = client_.node().ScanPage(table_, arc, kAllKeys, kKeys);
    Then(op, [this, &scan = *op, ring, arc, step_later] {
      std::vector<Key> expected;
      for (const auto& [key, value] : model_) {
        if (ring.ArcOfSparse(key) == arc) expected.push_back(key);
      }
      const std::span<const Key> keys = ByteReader(scan.page.span()).GetArray<Key>(scan.page_rows);
      Require(std::equal(keys.begin(), keys.end(), expected.begin(), expected.end()),
              "a scan of arc {} has {} keys, not the {} expected", Raw(arc), keys.size(),
              expected.size());
      step_later();
    });
  }

  void Edit() {
    if (random_.OneIn(5)) return PullWithoutWaiting();
    if (random_.OneIn(6))
      return Then(
          client_.PushNotFinite(table_, random_.Below(kKeys)), [] {}, Code::kInvalidArgument);
    const auto kind = random_.Pick({WriteKind::kUpdate, WriteKind::kSet, WriteKind::kErase});
    std::vector<Key> keys;
    std::vector<float> values;
    for (std::uint32_t i = random_.Between(1, 8); i > 0; --i) {
      const Key key = keys.emplace_back(random_.Below(kKeys));
      if (kind == WriteKind::kErase) {
        model_.erase(key);
        continue;
      }
      const float value = values.emplace_back(random_.Between(1, 100));
      float& row = model_.try_emplace(key, kInitial).first->second;
      row = kind == WriteKind::kSet ? value : row + value;
    }
    const bool pushes = kind == WriteKind::kUpdate;
    for (const Key key : pushes ? keys : std::vector<Key>()) NotePush(key);
    Then(client_.Write(table_, keys, values, pushes ? AnyWay() : nullptr, kind), [] {});
  }

  worker::GroupWorker* AnyWay() { return random_.OneIn(2) ? worker_.get() : nullptr; }

  // A pull whose answer is lost is asked again, and may then show a pipeline's later pushes.
  void NotePush(Key key) {
    for (const auto& pushed : pushed_since_pulls_) pushed->insert(key);
  }

  void PullWithoutWaiting() {
    std::erase_if(pushed_since_pulls_, [](const auto& pushed) { return pushed.use_count() == 1; });
    const auto pushed = pushed_since_pulls_.emplace_back(std::make_shared<std::set<Key>>());
    const worker::ReadPtr op = client_.Pull(table_, all_, AnyWay());
    Then(op, [&rows = op->rows, model = model_, pushed] {
      for (Key key = 0; key < kKeys; ++key) {
        const float expected = model.contains(key) ? model.at(key) : kInitial;
        Require(rows[key] == expected || (pushed->contains(key) && rows[key] > expected),
                "a pull that was not waited for gives {} for key {}, not {}", rows[key], key,
                expected);
      }
    });
  }

  void Check(const std::vector<float>& rows) const {
    for (const Key key : all_) {
      const float expected = model_.contains(key) ? model_.at(key) : kInitial;
      Require(rows[key] == expected, "edited key {} is {}, not {}", key, rows[key], expected);
    }
  }

  Cluster& cluster_;
  Random random_;
  const bool dense_;
  const TableId table_;
  Client& client_;
  std::shared_ptr<worker::GroupWorker> worker_;
  std::vector<std::shared_ptr<std::set<Key>>> pushed_since_pulls_;  // Of the unanswered ones.
  std::uint32_t steps_left_;
  std::vector<Key> all_;
  std::map<Key, float> model_;
  worker::OpPtr waiting_;
  bool over_ = false;
  bool failed_ = false;
};

}  // namespace

std::unique_ptr<Workload> EditRows(Cluster& cluster, std::uint32_t steps, bool dense) {
  return std::make_unique<EditRowsWorkload>(cluster, steps, dense);
}

}  // namespace cr::sim
