#include <algorithm>
#include <numeric>

#include "tests/sim/workload.h"

namespace cr::sim {
namespace {

constexpr std::uint32_t kKeys = 12;
constexpr float kInitial = -1;

// One write to one key. A set gives a value above all earlier ones, and an erase kInitial.
struct Version {
  float value = kInitial;
  Duration acknowledged = Duration::max();
};

class ServeRowsWorkload final : public Workload {
 public:
  ServeRowsWorkload(Cluster& cluster, std::uint32_t steps, bool dense)
      : cluster_(cluster),
        random_(cluster.world.random().Bits()),
        table_(cluster.CreateTable({.dense_size = dense ? kKeys : 0,
                                    .initializer = {InitializerKind::kConstant, kInitial}})),
        writer_(cluster.AddClient()),
        reader_(cluster.AddClient(kManagerAddress, random_.OneIn(2) ? "zone0" : "")),
        steps_left_(steps),
        all_(kKeys),
        versions_(kKeys, {Version{kInitial, Duration::min()}}) {
    std::iota(all_.begin(), all_.end(), 0);
    cluster.AwaitOk(writer_, writer_.node().connected());
    cluster.AwaitOk(reader_, reader_.node().connected());
    Write();
    Read();
  }

  // The last read has a max_age of 0 and follows the last write, so it shows that reads recover.
  bool Done() const override { return reader_over_; }
  std::string Explain() override {
    if (Done()) return "";
    return fmt::format("the served table's writer: {}\nits reader: {}\n",
                       writer_.node().Explain(*write_), reader_.node().Explain(*read_));
  }
  std::vector<Client*> clients() override { return {&writer_, &reader_}; }

  void CheckFinal() override {
    const std::vector<float> rows = cluster_.Pull(table_, all_);
    if (RolledBack(cluster_.map())) return;
    for (const Key key : all_) CheckAge(key, rows[key], cluster_.world.now());
  }

 private:
  std::vector<Key> SomeKeys() {
    std::vector<Key> keys;
    std::ranges::copy_if(all_, std::back_inserter(keys), [&](Key) { return random_.OneIn(3); });
    return keys.empty() ? all_ : keys;
  }

  void Write() {
    const bool erases = random_.OneIn(4);
    const float value = erases ? kInitial : ++last_value_;
    const std::vector<Key> keys = SomeKeys();
    for (const Key key : keys) versions_[key].push_back({value});
    write_ = writer_.Write(table_, keys, std::vector<float>(erases ? 0 : keys.size(), value),
                           nullptr, erases ? WriteKind::kErase : WriteKind::kSet);
    writer_.node().Then(*write_, [this, keys](const Status& status) {
      writer_over_ = !Survived(status) || steps_left_-- == 0;
      if (!status.ok()) return;
      for (const Key key : keys) versions_[key].back().acknowledged = cluster_.world.now();
      if (writer_over_) return;
      writer_.Later(random_.UpTo(random_.Pick<Duration>({100us, 20ms})), [this] {
        // A table that is lost with the manager's disk fails the other client's call.
        writer_over_ = writer_.map().Find(table_) == nullptr;
        if (!writer_over_) Write();
      });
    });
  }

  void Read() {
    Require(reader_.map().Find(table_) != nullptr, "{}", MessageOf(worker::TableGone()));
    const bool last = writer_over_;
    const Duration max_age = last ? 0s : random_.Pick<Duration>({0s, 5ms, 50ms, 400ms, 400ms, 5s});
    const Duration as_of = cluster_.world.now() - max_age;
    const std::vector<Key> keys = SomeKeys();
    read_ = reader_.Read({{table_, keys}}, max_age);
    reader_.node().Then(*read_, [this, keys, as_of, last](const Status& status) {
      reader_over_ = !Survived(status) || last;
      for (std::size_t i = 0; status.ok() && i < keys.size(); ++i) {
        if (!ReadFromReplacedFolder(keys[i])) CheckAge(keys[i], read_->rows[i], as_of);
        CheckCommitted(keys[i], read_->rows[i]);
      }
      if (!reader_over_) reader_.Later(random_.UpTo(5ms), [this] { Read(); });
    });
  }

  static bool Survived(const Status& status) {
    Require(status.ok() || absl::IsAborted(status) || absl::IsDataLoss(status), "a call failed: {}",
            MessageOf(status));
    return status.ok();
  }

  ArcId ArcOf(Key key) const {
    const Ring ring = reader_.map().ring();
    return reader_.map().Find(table_)->dense() ? ring.ArcOfDense(key, kKeys)
                                               : ring.ArcOfSparse(key);
  }

  // A chain whose every member is cut off, and replaced by a copy of its folder, cannot know that.
  bool ReadFromReplacedFolder(Key key) const {
    const std::vector<PastRevival>& revivals = writer_.map().chain(ArcOf(key)).revivals;
    return !cluster_.clones.empty() && !revivals.empty() &&
           revivals.back().epoch > reader_.map().chain(ArcOf(key)).epoch;
  }

  // The value must be that of the last write acknowledged before `as_of`, or of a later one.
  void CheckAge(Key key, float value, Duration as_of) const {
    const std::vector<Version>& versions = versions_[key];
    const auto oldest = std::find_if(versions.rbegin(), versions.rend(), [&](const Version& write) {
      return write.acknowledged < as_of;
    });
    Require(std::ranges::find(versions.rbegin(), oldest + 1, value, &Version::value) != oldest + 1,
            "too old: served key {} is {}, but {} was acknowledged before the bound", key, value,
            oldest->value);
  }

  // What has committed is held by every in-sync member of that chain, and of each later one. The
  // reader's map is at least as new as that of the server which answered.
  void CheckCommitted(Key key, float value) const {
    if (value == kInitial) return;
    const std::vector<Version>& versions = versions_[key];
    const auto shown = std::ranges::find(versions, value, &Version::value);
    const ClusterMap& map = reader_.map();
    const Epoch epoch = map.chain(ArcOf(key)).epoch;
    for (Server& server : cluster_.servers) {
      const auto held = server.Peek(ArcOf(key), epoch, table_, *map.Find(table_), {key});
      Require(!held || std::ranges::find(shown, versions.end(), (*held)[0], &Version::value) !=
                           versions.end(),
              "uncommitted: served key {} is {}, which the server at {} lacks", key, value,
              server.address());
    }
  }

  Cluster& cluster_;
  Random random_;
  const TableId table_;
  Client& writer_;
  Client& reader_;
  std::uint32_t steps_left_;
  std::vector<Key> all_;
  std::vector<std::vector<Version>> versions_;  // By key, in the order written.
  float last_value_ = 0;
  worker::OpPtr write_;
  worker::ReadPtr read_;
  bool writer_over_ = false;
  bool reader_over_ = false;
};

}  // namespace

std::unique_ptr<Workload> ServeRows(Cluster& cluster, std::uint32_t steps, bool dense) {
  return std::make_unique<ServeRowsWorkload>(cluster, steps, dense);
}

}  // namespace cr::sim
