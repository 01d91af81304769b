#include "core/filters/narrow.h"

#include <fp16/fp16.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

namespace cr {
namespace {

struct Fp16 {
  static constexpr std::uint16_t kExponent = 0x7c00;
  static std::uint16_t From(float value) { return fp16_ieee_from_fp32_value(value); }
  static float To(std::uint16_t bits) { return fp16_ieee_to_fp32_value(bits); }
};

struct Bf16 {
  static constexpr std::uint16_t kExponent = 0x7f80;
  static std::uint16_t From(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    // The carry could turn a NaN into a zero.
    if ((bits >> 16 & kExponent) == kExponent) return kExponent;
    return static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
  static float To(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

template <typename Format>
bool NarrowHalves(std::span<const float> values, std::byte* out) {
  bool overflow = false;
  for (const float value : values) {
    const std::uint16_t bits = Format::From(value);
    overflow |= (bits & Format::kExponent) == Format::kExponent;
    std::memcpy(out, &bits, sizeof(bits));
    out += sizeof(bits);
  }
  return !overflow;
}

template <typename Format>
void WidenHalves(const std::byte* in, std::span<float> values) {
  for (float& value : values) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, in, sizeof(bits));
    in += sizeof(bits);
    value = Format::To(bits);
  }
}

// What one unit stands for in a block whose largest float has this exponent field: that float is
// then 64 to 128 units. A double, since the least and its inverse are out of a float's range.
double UnitOf(std::uint64_t exponent) {
  return std::bit_cast<double>((exponent + 1023 - 133) << 52);
}

bool NarrowInt8(std::span<const float> values, std::byte* out) {
  // Adding this leaves no bits for a fraction, and so rounds.
  constexpr double kRounder = 0x1.8p52;
  std::byte* exponents = out + values.size();
  for (std::size_t at = 0; at < values.size(); at += kInt8Block) {
    const std::span<const float> block =
        values.subspan(at, std::min(kInt8Block, values.size() - at));
    std::uint32_t exponent = 0;
    for (const float value : block) {
      exponent = std::max(exponent, std::bit_cast<std::uint32_t>(value) >> 23 & 0xff);
    }
    if (exponent == 0xff) return false;
    *exponents++ = static_cast<std::byte>(exponent);
    const double units = 1 / UnitOf(exponent);
    for (const float value : block) {
      const auto rounded = static_cast<int>(value * units + kRounder - kRounder);
      *out++ = static_cast<std::byte>(std::clamp(rounded, -127, 127));
    }
  }
  return true;
}

void WidenInt8(const std::byte* in, std::span<float> values) {
  const std::byte* exponents = in + values.size();
  for (std::size_t at = 0; at < values.size(); at += kInt8Block) {
    const auto unit = static_cast<float>(UnitOf(Raw(*exponents++)));
    for (float& value : values.subspan(at, std::min(kInt8Block, values.size() - at))) {
      value = static_cast<float>(static_cast<std::int8_t>(*in++)) * unit;
    }
  }
}

}  // namespace

std::size_t WidthOf(Precision precision) {
  if (precision == Precision::kFp32) return sizeof(float);
  return precision == Precision::kInt8 ? 1 : 2;
}

std::size_t NarrowBytes(Precision precision, std::size_t count) {
  const std::size_t blocks = (count + kInt8Block - 1) / kInt8Block;
  return count * WidthOf(precision) + (precision == Precision::kInt8 ? blocks : 0);
}

bool Narrow(Precision precision, std::span<const float> values, std::byte* out) {
  if (precision == Precision::kFp16) return NarrowHalves<Fp16>(values, out);
  if (precision == Precision::kBf16) return NarrowHalves<Bf16>(values, out);
  if (precision == Precision::kInt8) return NarrowInt8(values, out);
  std::ranges::copy(std::as_bytes(values), out);
  return true;
}

void Widen(Precision precision, const std::byte* in, std::span<float> values) {
  if (precision == Precision::kFp16) return WidenHalves<Fp16>(in, values);
  if (precision == Precision::kBf16) return WidenHalves<Bf16>(in, values);
  if (precision == Precision::kInt8) return WidenInt8(in, values);
  std::copy_n(in, values.size_bytes(), std::as_writable_bytes(values).data());
}

}  // namespace cr
