#include "core/filters/packing.h"

#include <lz4.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/filters/narrow.h"

namespace cr {
namespace {

using In = std::span<const std::byte>;
using Out = std::span<std::byte>;

constexpr unsigned kPrecisionMask = 3;
constexpr unsigned kLevelsShift = 2;
constexpr unsigned kLevelsMax = 7;
constexpr unsigned kLz4Flag = 1 << 5;
// On a smaller array, a call of LZ4 costs more than it could save.
constexpr std::size_t kLz4BytesMin = 64;

constexpr std::size_t BitmapBytes(std::size_t items) { return (items + 7) / 8; }

template <typename Item>
Item Load(const std::byte* items, std::size_t i) {
  Item item;
  std::memcpy(&item, items + i * sizeof(Item), sizeof(Item));
  return item;
}

template <typename Item>
std::size_t CountZeros(In items) {
  // The loop runs over blocks of a fixed length, so that the compiler vectorises it.
  constexpr std::size_t kBlock = 64;
  const std::size_t count = items.size() / sizeof(Item);
  std::size_t zeros = 0;
  std::size_t at = 0;
  for (; at + kBlock <= count; at += kBlock) {
    const std::byte* block = items.data() + at * sizeof(Item);
    Item here = 0;
    for (std::size_t i = 0; i < kBlock; ++i) here += Load<Item>(block, i) == 0 ? 1 : 0;
    zeros += here;
  }
  for (; at < count; ++at) zeros += Load<Item>(items.data(), at) == 0 ? 1 : 0;
  return zeros;
}

struct Skipped {
  Bytes bitmap;
  Bytes items;  // The items that are not zero.
};

// Returns false if the bitmap would take most of the bytes that dropping the zeros saves.
template <typename Item>
bool SkipZeros(In items, Skipped& out) {
  const std::size_t count = items.size() / sizeof(Item);
  const std::size_t zero_bytes = CountZeros<Item>(items) * sizeof(Item);
  if (zero_bytes <= 2 * BitmapBytes(count)) return false;
  // The buffer holds one extra item, because each item is written before it is tested for zero.
  const Buffer buffer(BitmapBytes(count) + items.size() - zero_bytes + sizeof(Item));
  std::byte* const bitmap = buffer.data();
  std::byte* next = bitmap + BitmapBytes(count);
  static constexpr std::array<Item, 8> kZeros{};
  for (std::size_t at = 0; at < count; at += 8) {
    const std::byte* eight = items.data() + at * sizeof(Item);
    const std::size_t size = std::min<std::size_t>(8, count - at);
    unsigned bits = 0;
    if (size < 8 || std::memcmp(eight, kZeros.data(), sizeof(kZeros)) != 0) {
      for (std::size_t i = 0; i < size; ++i) {
        const Item item = Load<Item>(eight, i);
        const unsigned set = item != 0 ? 1 : 0;
        std::memcpy(next, &item, sizeof(Item));
        next += set * sizeof(Item);
        bits |= set << i;
      }
    }
    bitmap[at / 8] = static_cast<std::byte>(bits);
  }
  out = {buffer.Share(0, BitmapBytes(count)),
         buffer.Share(BitmapBytes(count), items.size() - zero_bytes)};
  return true;
}

// Takes the items that `bitmap` calls for from the front of `in`.
template <typename Item>
bool RestoreZeros(In bitmap, In& in, Out out) {
  const std::size_t count = out.size() / sizeof(Item);
  std::ranges::fill(out, std::byte{});
  for (std::size_t at = 0; at < bitmap.size(); ++at) {
    for (unsigned bits = Raw(bitmap[at]); bits != 0; bits &= bits - 1) {
      const std::size_t i = at * 8 + static_cast<std::size_t>(std::countr_zero(bits));
      if (i >= count || in.size() < sizeof(Item)) return false;
      std::memcpy(out.data() + i * sizeof(Item), in.data(), sizeof(Item));
      in = in.subspan(sizeof(Item));
    }
  }
  return true;
}

void Transpose(const std::byte* in, std::size_t rows, std::size_t columns, std::byte* out) {
  for (std::size_t column = 0; column < columns; ++column) {
    for (std::size_t row = 0; row < rows; ++row) *out++ = in[row * columns + column];
  }
}

// Copies the parts of a body to one place.
void Join(std::span<const Bytes> bitmaps, In items, std::size_t width, std::byte* out) {
  for (std::size_t level = bitmaps.size(); level-- > 0;) {
    out = std::ranges::copy(bitmaps[level].span(), out).out;
  }
  if (width == 1) {
    std::ranges::copy(items, out);
  } else {
    Transpose(items.data(), items.size() / width, width, out);
  }
}

// `buffer` has the body, from its second byte on.
WireArray Finish(const Buffer& buffer, unsigned flags, std::size_t body_bytes) {
  const std::size_t size = 1 + body_bytes;
  buffer.data()[0] = static_cast<std::byte>(flags);
  std::fill(buffer.data() + size, buffer.data() + Padded(size), std::byte{});
  return {buffer.Share(0, Padded(size)), static_cast<std::uint32_t>(size)};
}

// Returns an empty array unless the result, padded, is shorter than `to_beat`.
template <typename Item>
WireArray Pack(In items, Precision precision, PackSteps steps, std::size_t to_beat) {
  // The first bitmap is that of the items. Every bitmap but the last has had its zeros removed.
  std::array<Bytes, kLevelsMax> bitmaps;
  unsigned levels = 0;
  Skipped skipped;
  if (steps.zeros && SkipZeros<Item>(items, skipped)) {
    items = skipped.items.span();
    bitmaps[levels++] = skipped.bitmap;
    Skipped above;
    while (levels < kLevelsMax && SkipZeros<std::uint8_t>(bitmaps[levels - 1].span(), above)) {
      bitmaps[levels - 1] = above.items;
      bitmaps[levels++] = above.bitmap;
    }
  }
  const std::span<const Bytes> used(bitmaps.data(), levels);
  std::size_t size = items.size();
  for (const Bytes& bitmap : used) size += bitmap.size();
  const unsigned flags = Raw(precision) | levels << kLevelsShift;

  if (steps.lz4 != nullptr && size >= kLz4BytesMin && steps.lz4->Due()) {
    const Buffer body(size);
    Join(used, items, sizeof(Item), body.data());
    // LZ4 gives up once its output exceeds this capacity.
    const std::size_t capacity = size - std::max(size / 16, 2 * kAlignment);
    const Buffer out(Padded(1 + capacity));
    const int compressed = LZ4_compress_default(reinterpret_cast<const char*>(body.data()),
                                                reinterpret_cast<char*>(out.data() + 1),
                                                static_cast<int>(size), static_cast<int>(capacity));
    steps.lz4->Note(compressed > 0);
    if (compressed > 0) return Finish(out, flags | kLz4Flag, static_cast<std::size_t>(compressed));
  }
  if (Padded(1 + size) >= to_beat) return {};
  const Buffer out(Padded(1 + size));
  Join(used, items, 1, out.data() + 1);
  return Finish(out, flags, size);
}

template <typename Item>
bool Unpack(In packed, Out out) {
  const unsigned flags = Raw(packed[0]);
  const unsigned levels = flags >> kLevelsShift & kLevelsMax;
  const bool compressed = (flags & kLz4Flag) != 0;
  if (flags >= 2 * kLz4Flag || packed.size() > LZ4_MAX_INPUT_SIZE ||
      out.size() > LZ4_MAX_INPUT_SIZE) {
    return false;
  }
  In body = packed.subspan(1);
  // No step makes a body longer than the array.
  const Buffer inflated(compressed ? out.size() : 0);
  if (compressed) {
    if (out.empty()) return false;
    const int size = LZ4_decompress_safe(
        reinterpret_cast<const char*>(body.data()), reinterpret_cast<char*>(inflated.data()),
        static_cast<int>(body.size()), static_cast<int>(inflated.size()));
    if (size < 0) return false;
    body = {inflated.data(), static_cast<std::size_t>(size)};
  }

  std::array<std::size_t, kLevelsMax + 1> counts{out.size() / sizeof(Item)};
  for (unsigned level = 1; level <= levels; ++level) counts[level] = BitmapBytes(counts[level - 1]);
  In bitmap;
  Buffer restored;
  if (levels > 0) {
    if (body.size() < counts[levels]) return false;
    bitmap = body.first(counts[levels]);
    body = body.subspan(counts[levels]);
    for (unsigned level = levels - 1; level > 0; --level) {
      Buffer below(counts[level]);
      if (!RestoreZeros<std::uint8_t>(bitmap, body, {below.data(), below.size()})) return false;
      restored = std::move(below);
      bitmap = {restored.data(), restored.size()};
    }
  }

  if (body.size() % sizeof(Item) != 0 || (levels == 0 && body.size() != out.size())) return false;
  const Buffer items(compressed && levels > 0 ? body.size() : 0);
  if (compressed) {
    std::byte* const to = levels > 0 ? items.data() : out.data();
    Transpose(body.data(), sizeof(Item), body.size() / sizeof(Item), to);
    body = {to, body.size()};
  } else if (levels == 0) {
    std::ranges::copy(body, out.data());
  }
  return levels == 0 || (RestoreZeros<Item>(bitmap, body, out) && body.empty());
}

// `packed` must not be empty.
Precision PrecisionOf(In packed) { return static_cast<Precision>(Raw(packed[0]) & kPrecisionMask); }

bool IsPlain(In packed) { return !packed.empty() && PrecisionOf(packed) == Precision::kFp32; }

}  // namespace

bool Lz4Backoff::Due() {
  if (left_ == 0) return true;
  --left_;
  return false;
}

void Lz4Backoff::Note(bool paid) {
  left_ = skips_ = paid ? 0 : std::min(2 * skips_ + 1, kSkipsMax);
}

WireArray PackKeys(const Bytes& keys, Lz4Backoff* lz4) {
  const WireArray packed = Pack<Key>(keys.span(), Precision::kFp32, {false, lz4}, keys.size());
  return packed.packed_bytes != 0 ? packed : WireArray{keys};
}

WireArray PackValues(const Bytes& values, std::size_t count, Precision precision, PackSteps steps,
                     float* rounded) {
  CR_CHECK(values.size() == Padded(count * sizeof(float)));
  const std::span floats(reinterpret_cast<const float*>(values.data()), count);
  if (Padded(1 + NarrowBytes(precision, count)) < values.size()) {
    const Buffer narrow(NarrowBytes(precision, count));
    if (Narrow(precision, floats, narrow.data())) {
      if (rounded != nullptr) Widen(precision, narrow.data(), {rounded, count});
      const In items(narrow.data(), narrow.size());
      return precision == Precision::kInt8
                 ? Pack<std::uint8_t>(items, precision, steps, values.size())
                 : Pack<std::uint16_t>(items, precision, steps, values.size());
    }
  }
  if (rounded != nullptr && rounded != floats.data()) std::ranges::copy(floats, rounded);
  const WireArray packed =
      Pack<std::uint32_t>(std::as_bytes(floats), Precision::kFp32, steps, values.size());
  return packed.packed_bytes != 0 ? packed : WireArray{values};
}

WireArray PackBits(In bits) {
  return Pack<std::uint8_t>(bits, Precision::kFp32, {.zeros = true}, SIZE_MAX);
}

bool UnpackKeys(In packed, std::span<Key> out) {
  return IsPlain(packed) && Unpack<Key>(packed, std::as_writable_bytes(out));
}

bool UnpackValues(In packed, std::span<float> out) {
  if (packed.empty()) return false;
  if (IsPlain(packed)) return Unpack<std::uint32_t>(packed, std::as_writable_bytes(out));
  const Precision precision = PrecisionOf(packed);
  const Buffer narrow(NarrowBytes(precision, out.size()));
  const Out items(narrow.data(), narrow.size());
  const bool valid = precision == Precision::kInt8 ? Unpack<std::uint8_t>(packed, items)
                                                   : Unpack<std::uint16_t>(packed, items);
  if (valid) Widen(precision, narrow.data(), out);
  return valid;
}

bool UnpackBits(In packed, Out out) { return IsPlain(packed) && Unpack<std::uint8_t>(packed, out); }

}  // namespace cr
