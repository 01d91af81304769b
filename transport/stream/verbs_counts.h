#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "core/base/types.h"

namespace cr::transport {

// The counters of all verbs connections in this process.
enum class VerbsCount : std::uint8_t {
  kSends,        // SEND work requests. Each also uses up a receive at the other end.
  kReads,        // RDMA READ work requests.
  kSignalled,    // Work requests that asked for a completion.
  kPosts,        // Calls that posted work requests.
  kReadBytes,    // Bytes fetched by READ.
  kCopiedBytes,  // Bytes copied by the processor, between a Node's Send and its peer's OnFrame.
};

inline std::array<std::atomic<std::uint64_t>, Raw(VerbsCount::kCopiedBytes) + 1> verbs_counts;

inline void Count(VerbsCount what, std::uint64_t amount) {
  if (amount > 0) verbs_counts[Raw(what)].fetch_add(amount, std::memory_order_relaxed);
}

}  // namespace cr::transport
