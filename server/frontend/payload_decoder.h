#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/base/limits.h"
#include "core/filters/kept_arrays.h"
#include "core/wire/slices.h"
#include "server/frontend/kept_pulls.h"

namespace cr::server {

// How a slice's arrays were sent. core/proto/data.proto explains the fields.
struct SentArrays {
  SentKeys keys;
  std::uint64_t rows = 0;
  std::uint64_t floats = 0;
  std::uint32_t packed_value_bytes = 0;
};

// A slice's arrays, with filters undone. Consecutive keys have no array.
struct SliceArrays {
  std::span<const Key> keys;
  const RowNumber* numbers = nullptr;  // Those of the pull that the slice names, if it names one.
  std::span<const float> values;
};

// Decodes the key and value arrays of one untrusted frame. The decoded arrays may total no more
// than an unfiltered frame could hold, or a few packed bytes could exhaust the server's memory.
class PayloadDecoder {
 public:
  enum class Outcome { kDone, kKeysUnknown, kMalformed };

  // The decoder adds to `memory` whatever keeps the arrays that it gives alive.
  PayloadDecoder(KeptArrays& lists, KeptPulls& pulls, ConnectionId connection,
                 std::vector<Bytes>& memory)
      : lists_(lists), pulls_(pulls), connection_(connection), memory_(memory) {}

  // Returns false unless the payload has just the arrays of `slices`. The keys are copied if
  // `copy_keys` is set, and always if the sender could change them after they have been checked.
  [[nodiscard]] bool Begin(const Frame& frame, std::span<const SentArrays> slices, bool copy_keys);
  // Call this for each of those slices in turn.
  Outcome Decode(const SentArrays& sent, SliceArrays& arrays);

 private:
  Outcome DecodeKeys(const SentArrays& sent, const std::byte* start, SliceArrays& arrays);

  KeptArrays& lists_;
  KeptPulls& pulls_;
  const ConnectionId connection_;
  std::vector<Bytes>& memory_;
  const std::byte* next_keys_ = nullptr;
  const std::byte* next_values_ = nullptr;
  const void* last_pull_ = nullptr;  // The memory of the last pull that a slice named.
  bool shared_ = false;
  std::size_t bytes_left_ = kPayloadBytesMax;
};

}  // namespace cr::server
