#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "core/base/types.h"

namespace cr::transport {

// What the verbs connections of this process have done.
enum class VerbsCount : std::uint8_t {
  kSends,        // Work requests: SEND, each of which also uses up a receive at the other end,
  kReads,        // and RDMA READ.
  kSignalled,    // Those of them that asked for a completion.
  kPosts,        // The calls that posted them.
  kReadBytes,    // Fetched by READ.
  kCopiedBytes,  // By the processor, between a Node's Send and its peer's OnFrame.
};

inline std::array<std::atomic<std::uint64_t>, Raw(VerbsCount::kCopiedBytes) + 1> verbs_counts;

inline void Count(VerbsCount what, std::uint64_t amount) {
  if (amount > 0) verbs_counts[Raw(what)].fetch_add(amount, std::memory_order_relaxed);
}

}  // namespace cr::transport
