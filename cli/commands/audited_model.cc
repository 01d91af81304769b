#include "cli/commands/audited_model.h"

#include <algorithm>
#include <vector>

namespace cr::cli {
namespace {

using Clock = std::chrono::steady_clock;

void RecordStall(std::atomic<std::int64_t>& longest_us, Clock::time_point start) {
  const std::int64_t took = (Clock::now() - start) / std::chrono::microseconds(1);
  std::int64_t longest = longest_us;
  while (took > longest && !longest_us.compare_exchange_weak(longest, took)) {
  }
}

}  // namespace

class AuditedModel::AuditedMember final : public Member {
 public:
  AuditedMember(AuditedModel& model, chainring::Worker worker)
      : model_(model), worker_(std::move(worker)) {}

  void Pull(std::span<const std::uint64_t> keys, std::span<float> weights) override {
    const Clock::time_point start = Clock::now();
    worker_.Pull(model_.weights_, keys, weights);
    RecordStall(*model_.longest_stall_us_, start);
  }

  void Push(const learn::Update& update) override {
    const std::span<const std::uint64_t> keys = update.keys;
    const auto record = [longest = model_.longest_stall_us_, start = Clock::now()](const auto&) {
      RecordStall(*longest, start);
    };
    ones_.resize(keys.size(), 1);
    pushes_.push_back(worker_.Push(model_.weights_, keys, update.gradient));
    pushes_.back().Then(record);
    pushes_.push_back(worker_.Push(model_.counts_, keys, ones_));
    pushes_.back().Then(record);
    worker_.NextIteration();
    for (const std::uint64_t key : keys) ++sent_[key];
  }

  void Finish() override {
    worker_.Finish();
    for (const chainring::Pending& push : pushes_) push.Wait();
    const std::lock_guard lock(model_.mutex_);
    for (const auto& [key, count] : sent_) model_.acknowledged_[key] += count;
  }

 private:
  AuditedModel& model_;
  chainring::Worker worker_;
  std::vector<float> ones_;
  std::vector<chainring::Pending> pushes_;
  Counts sent_;
};

AuditedModel::AuditedModel(chainring::Client& client)
    : client_(client),
      weights_(client.Table("model", {.updater = chainring::Ftrl(), .delay = 4})),
      counts_(client.Table("counts", {.updater = chainring::Sum()})) {}

std::unique_ptr<learn::Model::Member> AuditedModel::Join(std::uint32_t rank, std::uint32_t size) {
  return std::make_unique<AuditedMember>(*this, client_.Join("demo", {.size = size, .rank = rank}));
}

void AuditedModel::Pull(std::span<const std::uint64_t> keys, std::span<float> weights) {
  weights_.Pull(keys, weights);
}

AuditedModel::Audit AuditedModel::Compare() {
  const std::lock_guard lock(mutex_);
  Audit audit{.keys = acknowledged_.size()};
  for (const auto& [key, count] : acknowledged_) audit.acknowledged += count;
  std::uint64_t matched = 0;
  counts_.Scan([&](std::span<const std::uint64_t> keys, std::span<const float> rows) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      // A count is at most the number of batches, far below the 2^24 that a float holds exactly.
      const auto found = static_cast<std::uint64_t>(rows[i]);
      const auto expected = acknowledged_.find(keys[i]);
      audit.found += found;
      if (expected != acknowledged_.end()) matched += std::min(found, expected->second);
    }
    return true;
  });
  audit.lost = audit.acknowledged - matched;
  audit.doubled = audit.found - matched;
  return audit;
}

}  // namespace cr::cli
