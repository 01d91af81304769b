#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>

#include <chainring/chainring.h>

#include "learn/train/model.h"

namespace cr::cli {

// A model whose workers leave evidence. With each gradient they add 1 to the same keys in a `sum`
// table, and they keep the same count themselves, so the two can be compared afterwards.
class AuditedModel final : public learn::Model {
 public:
  // Creates its two tables. The client must outlive it.
  explicit AuditedModel(chainring::Client& client);

  std::optional<learn::Schema> StoredSchema() override { return std::nullopt; }
  bool Prepare(const learn::Schema&, const learn::Start&) override { return false; }
  std::unique_ptr<Member> Join(std::uint32_t rank, std::uint32_t size) override;
  void Pull(std::span<const std::uint64_t> keys, std::span<float> weights) override;

  // In updates of one key.
  struct Audit {
    std::uint64_t keys = 0;
    std::uint64_t acknowledged = 0;
    std::uint64_t found = 0;
    std::uint64_t lost = 0;
    std::uint64_t doubled = 0;
  };
  // Key by key, once every member has finished.
  Audit Compare();

  // The longest that any pull, or any push until its acknowledgement, has taken.
  std::chrono::microseconds longest_stall() const {
    return std::chrono::microseconds(longest_stall_us_->load());
  }

 private:
  class AuditedMember;
  using Counts = absl::flat_hash_map<std::uint64_t, std::uint64_t>;

  chainring::Client& client_;
  const chainring::Table weights_;
  const chainring::Table counts_;
  // Shared with callbacks, which may outlive this.
  const std::shared_ptr<std::atomic<std::int64_t>> longest_stall_us_ =
      std::make_shared<std::atomic<std::int64_t>>(0);
  std::mutex mutex_;
  Counts acknowledged_;
};

}  // namespace cr::cli
