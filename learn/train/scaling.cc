#include "learn/train/scaling.h"

#include <vector>

namespace cr::learn {
namespace {

// Two processes may find a scale for one feature at the same time, and the one stored last holds.
constexpr std::chrono::milliseconds kReloadInterval{250};

}  // namespace

void Scaling::Observe(const Rows& rows) {
  const std::lock_guard lock(mutex_);
  finder_.Observe(rows);
}

void Scaling::Settle(bool untrained) {
  const std::lock_guard lock(mutex_);
  Reload();
  Add(finder_.Judge(scales_), untrained);
}

void Scaling::Apply(Rows& rows) const {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Scaler> scaler = scaler_;
  lock.unlock();
  scaler->Apply(rows);
}

void Scaling::ObserveAndApply(Rows& rows) {
  if (!TakesScales(schema_)) return;
  {
    const std::lock_guard lock(mutex_);
    if (shared_ && Clock::now() >= next_reload_) Reload();
    finder_.Observe(rows);
    Add(finder_.Judge(scales_), /*untrained=*/false);
  }
  Apply(rows);
}

void Scaling::Add(Scales found, bool untrained) {
  if (!found.empty() && !untrained) {
    // A new scale would change the meaning of a weight that has been learned without it. Every
    // trained model has a bias, whose key is that of kAllOthers.
    std::vector<std::uint64_t> keys;
    keys.reserve(found.size());
    for (const auto& [key, scale] : found) keys.push_back(key);
    const std::size_t dim = 1 + model_.Factors();
    std::vector<float> rows(keys.size() * dim);
    model_.Pull(keys, rows);
    Reload();
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (rows[i * dim] != 0 || scales_.contains(keys[i])) found.erase(keys[i]);
    }
  }
  if (found.empty()) return;
  model_.AddScales(found);
  scales_.merge(found);
  scaler_ = std::make_shared<Scaler>(schema_, scales_);
}

void Scaling::Reload() {
  next_reload_ = Clock::now() + kReloadInterval;
  Scales stored = model_.StoredScales();
  stored.insert(scales_.begin(), scales_.end());
  if (scaler_ && stored == scales_) return;
  scales_ = std::move(stored);
  scaler_ = std::make_shared<Scaler>(schema_, scales_);
}

}  // namespace cr::learn
