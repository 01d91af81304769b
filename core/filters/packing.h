#pragma once

#include <cstdint>
#include <span>

#include "core/base/bytes.h"
#include "core/map/table_spec.h"

// Arrays of keys or values in fewer bytes.
//
// A packed array is one byte of flags and a body; the reader knows how many items it has.
//
//   bits 0-1  The Precision of the values, which core/filters/narrow.h has turned into the items.
//   bits 2-4  Levels of bitmaps. With one, the body is a bit for each item and then the items whose
//             bit is set; the others are zero. Each further level does the same to the bytes of the
//             bitmap, so that a long run of zeros takes next to nothing.
//   bit 5     The body is an LZ4 block. Within it, the items are laid out byte by byte: all their
//             first bytes, then all their second, and so on, which is where numbers repeat.
namespace cr {

// Exponential backoff for one kind of array: LZ4 is tried less often while it saves nothing.
class Lz4Backoff {
 public:
  static constexpr std::uint32_t kSkipsMax = 63;

  bool Due();
  void Note(bool paid);

 private:
  std::uint32_t skips_ = 0;
  std::uint32_t left_ = 0;
};

// The lossless steps to try. Each is taken only where it makes the array smaller.
struct PackSteps {
  bool zeros = false;
  Lz4Backoff* lz4 = nullptr;
};

// An array as it goes into a payload.
struct WireArray {
  Bytes bytes;                     // Padded.
  std::uint32_t packed_bytes = 0;  // The size before padding, or zero if the array is not packed.
};

// PackKeys and PackValues take a padded array, and return it unchanged if they cannot shrink it.
WireArray PackKeys(const Bytes& keys, Lz4Backoff* lz4);
// Values stay 32-bit floats if one is beyond the range of `precision`, or if they are too few to
// gain by narrowing, and in no other case. `rounded`, unless null, receives the values as the
// reader will decode them. It may alias `values`.
WireArray PackValues(const Bytes& values, std::size_t count, Precision precision, PackSteps steps,
                     float* rounded = nullptr);
// Packs the bits even if that saves nothing.
WireArray PackBits(std::span<const std::byte> bits);

// These functions validate `packed`, and return false unless it decodes to exactly fill `out`.
[[nodiscard]] bool UnpackKeys(std::span<const std::byte> packed, std::span<Key> out);
[[nodiscard]] bool UnpackValues(std::span<const std::byte> packed, std::span<float> out);
[[nodiscard]] bool UnpackBits(std::span<const std::byte> packed, std::span<std::byte> out);

}  // namespace cr
