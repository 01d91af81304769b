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

// Decodes the key and value arrays of one untrusted frame, undoing any filters. The decoded arrays
// may total no more than an unfiltered frame could hold, or a few packed bytes could exhaust the
// server's memory.
class PayloadDecoder {
 public:
  enum class Outcome { kDone, kKeysUnknown, kMalformed };

  // `reader` reads `payload`. At each call it must stand at the start of a slice's arrays.
  PayloadDecoder(KeptArrays& kept, ConnectionId connection, const Bytes& payload,
                 ByteReader& reader)
      : kept_(kept), connection_(connection), payload_(payload), reader_(reader) {}

  // Moves `reader` past one slice's arrays.
  static void Skip(const SentKeys& keys, const SentValues& values, ByteReader& reader);
  // Sets `keys` and `values`, and sets `memory` to an owner that keeps both alive.
  Outcome Decode(const SentKeys& sent_keys, const SentValues& sent_values, Keys& keys,
                 std::span<const float>& values, Bytes& memory);

 private:
  Bytes NextArray(std::size_t size);

  KeptArrays& kept_;
  const ConnectionId connection_;
  const Bytes& payload_;
  ByteReader& reader_;
  std::size_t bytes_left_ = kPayloadBytesMax;
};

}  // namespace cr::server
