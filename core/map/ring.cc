#include "core/map/ring.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace cr {

// Flattened, so that the constant length folds XXH3 down to its short path for eight bytes.
[[gnu::flatten]] void RingPositions(std::span<const Key> keys, std::uint64_t* positions) {
  for (const Key key : keys) *positions++ = XXH3_64bits(&key, sizeof(key));
}

[[gnu::flatten]] std::uint64_t RingPosition(Key key) { return XXH3_64bits(&key, sizeof(key)); }

}  // namespace cr
