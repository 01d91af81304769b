#include <deque>
#include <stdexcept>

#include <chainring/chainring.h>

#include "bench/cold/store.h"
#include "core/map/table_spec.h"

namespace cr::bench::cold {
namespace {

constexpr std::size_t kInFlight = 4;

class ClusterStore final : public Store {
 public:
  ClusterStore(const std::string& manager, std::uint32_t dim, chainring::Precision dtype)
      : client_(chainring::Connect(manager, {.timeout = chainring::Seconds(600)})),
        table_(client_.Table("cold",
                             {.dim = dim, .updater = chainring::Sgd({.lr = 1}), .dtype = dtype})) {}

  void Set(std::span<const Key> keys, std::span<const float> rows) override {
    Track(table_.Set(keys, rows));
  }

  void Step(std::span<const Key> keys, std::span<const float> gradients) override {
    steps_.push_back({{keys.begin(), keys.end()}, gradients, table_.PullAsync(keys)});
    if (steps_.size() == kInFlight) PushOldest();
  }

  void Flush() override {
    while (!steps_.empty()) PushOldest();
    client_.Flush();
  }

  std::vector<float> Read(std::span<const Key> keys) override { return table_.Pull(keys); }

 private:
  struct StepUnderWay {
    std::vector<Key> keys;
    std::span<const float> gradients;
    chainring::PendingRows pull;
  };

  void PushOldest() {
    const StepUnderWay& step = steps_.front();
    step.pull.Wait();
    Track(table_.Push(step.keys, step.gradients));
    steps_.pop_front();
  }

  void Track(chainring::Pending write) {
    writes_.push_back(std::move(write));
    if (writes_.size() < kInFlight) return;
    writes_.front().Wait();
    writes_.pop_front();
  }

  chainring::Client client_;
  const chainring::Table table_;
  std::deque<StepUnderWay> steps_;
  std::deque<chainring::Pending> writes_;
};

}  // namespace

std::unique_ptr<Store> OpenCluster(const std::string& manager, std::uint32_t dim,
                                   const std::string& dtype) {
  const Result<Precision> parsed = ParseDtype(dtype);
  if (!parsed.ok()) throw std::invalid_argument(MessageOf(parsed.status()));
  return std::make_unique<ClusterStore>(manager, dim, static_cast<chainring::Precision>(*parsed));
}

}  // namespace cr::bench::cold
