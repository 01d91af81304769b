#pragma once

#include <cstdint>
#include <span>

#include "core/base/limits.h"
#include "core/filters/kept_arrays.h"
#include "server/rows/rows.h"

namespace cr::server {

// How a slice's arrays were sent. core/proto/data.proto explains the fields.
struct SentKeys {
  std::uint32_t rows = 0;
  bool run = false;
  Key first_key = 0;
  std::uint64_t kept = 0;
  std::uint64_t keep = 0;
  std::uint32_t packed_bytes = 0;
};

struct SentValues {
  std::size_t count = 0;
  std::uint32_t packed_bytes = 0;
};

// Restores the arrays of one frame's slices, filtered or not, trusting nothing in it. They may not
// come to more than the frame could have held unfiltered, however few bytes it has.
class Unfilter {
 public:
  enum class Outcome { kDone, kKeysUnknown, kMalformed };

  // `reader` is over `payload`, and at each call stands before the slice's arrays.
  Unfilter(KeptArrays& kept, ConnectionId connection, const Bytes& payload, ByteReader& reader)
      : kept_(kept), connection_(connection), payload_(payload), reader_(reader) {}

  static void Skip(const SentKeys& keys, const SentValues& values, ByteReader& reader);
  // `memory` comes to keep `keys` and `values` alive.
  Outcome Take(const SentKeys& sent_keys, const SentValues& sent_values, Keys& keys,
               std::span<const float>& values, Bytes& memory);

 private:
  Bytes Next(std::size_t size);

  KeptArrays& kept_;
  const ConnectionId connection_;
  const Bytes& payload_;
  ByteReader& reader_;
  std::size_t room_ = kPayloadBytesMax;
};

}  // namespace cr::server
