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

// Tries LZ4 ever less often while it does not pay, on one kind of array.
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
  std::uint32_t packed_bytes = 0;  // Before padding. Zero if the array is as it was.
};

// These take a padded array, and give it back if they cannot make it smaller.
WireArray PackKeys(const Bytes& keys, Lz4Backoff* lz4);
// Values stay 32-bit floats if one is beyond the range of `precision`, or if they are too few to
// gain by it; nothing else decides that. `rounded`, unless null, gets what the reader will see. It
// may be where the values are.
WireArray PackValues(const Bytes& values, std::size_t count, Precision precision, PackSteps steps,
                     float* rounded = nullptr);
// Packs in any case.
WireArray PackBits(std::span<const std::byte> bits);

// These trust nothing in `packed`, and return false unless it holds just what fills `out`.
[[nodiscard]] bool UnpackKeys(std::span<const std::byte> packed, std::span<Key> out);
[[nodiscard]] bool UnpackValues(std::span<const std::byte> packed, std::span<float> out);
[[nodiscard]] bool UnpackBits(std::span<const std::byte> packed, std::span<std::byte> out);

}  // namespace cr
