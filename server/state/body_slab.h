#pragma once

#include "core/base/bytes.h"
#include "core/base/limits.h"

namespace cr::server {

// Lays the small deltas of a lane's arcs side by side. They then need no allocation each, and those
// of one turn go to the network and the log as a few pieces.
class BodySlab {
 public:
  // `expected_bytes` is a guess. The writer must be given to Finish before the next call.
  ByteWriter Begin(std::size_t expected_bytes) {
    if (expected_bytes > kSlabBytes / 4) return ByteWriter(expected_bytes);
    if (expected_bytes >= slab_.size() - used_) {
      slab_ = Buffer(kSlabBytes);
      used_ = 0;
    }
    return ByteWriter(slab_.From(used_));
  }

  Bytes Finish(ByteWriter& writer) {
    Bytes body = writer.Finish();
    if (used_ == slab_.size() || body.data() != slab_.data() + used_) return body;
    return slab_.Share(std::exchange(used_, used_ + body.size()), body.size());
  }

 private:
  // A delta that waits for a stuck chain pins this much.
  static constexpr std::size_t kSlabBytes = 64 * kKiB;

  Buffer slab_;
  std::size_t used_ = 0;
};

}  // namespace cr::server
