#include "core/filters/narrow.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/filters/narrow.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// The vector code converts the first values of an array, and returns how many. It stops before any
// value that is out of range. The scalar code below does the rest, and defines the results.
HWY_BEFORE_NAMESPACE();
namespace cr::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

std::size_t NarrowVectors(Precision, const float*, std::size_t, std::uint8_t*) { return 0; }
std::size_t WidenVectors(Precision, const std::uint8_t*, std::size_t, float*) { return 0; }

#else

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kInt8Block>;
using Words = hn::RebindToSigned<Floats>;
template <typename T>
using Narrowed = hn::Rebind<T, Floats>;
using HalfBytes = hn::Repartition<std::uint8_t, Narrowed<std::uint16_t>>;

// Where Highway emulates fp16, it does not round to the nearest.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
constexpr bool kHasFp16 = true;
#else
constexpr bool kHasFp16 = false;
#endif

// The bits of floats without their signs, which are ordered as the floats' sizes are.
HWY_INLINE hn::Vec<Words> Magnitudes(const float* values) {
  return hn::And(hn::BitCast(Words(), hn::LoadU(Floats(), values)), hn::Set(Words(), 0x7fffffff));
}

HWY_INLINE hn::Vec<Floats> PowerOfTwo(int exponent) {
  return hn::BitCast(Floats(), hn::Set(Words(), (exponent + 127) << 23));
}

template <Precision kPrecision>
std::size_t NarrowHalfVectors(const float* values, std::size_t count, std::uint8_t* out) {
  const Words di;
  const std::size_t lanes = hn::Lanes(di);
  // The bits of the least float that rounds to infinity.
  const auto limit = hn::Set(di, kPrecision == Precision::kFp16 ? 0x477ff000 : 0x7f7f8000);
  std::size_t at = 0;
  for (; at + lanes <= count && hn::AllTrue(di, hn::Lt(Magnitudes(values + at), limit));
       at += lanes) {
    const auto floats = hn::LoadU(Floats(), values + at);
    hn::Vec<HalfBytes> bytes;
    if constexpr (kPrecision == Precision::kFp16) {
      bytes = hn::BitCast(HalfBytes(), hn::DemoteTo(Narrowed<hwy::float16_t>(), floats));
    } else {
      const auto bits = hn::BitCast(di, floats);
      const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(di, 1));
      const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(di, 0x7fff)), odd));
      bytes = hn::BitCast(HalfBytes(), hn::DemoteTo(Narrowed<std::int16_t>(), rounded));
    }
    hn::StoreU(bytes, HalfBytes(), out + 2 * at);
  }
  return at;
}

template <Precision kPrecision>
std::size_t WidenHalfVectors(const std::uint8_t* in, std::size_t count, float* values) {
  const Floats d;
  std::size_t at = 0;
  for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) {
    const auto bytes = hn::LoadU(HalfBytes(), in + 2 * at);
    if constexpr (kPrecision == Precision::kFp16) {
      hn::StoreU(hn::PromoteTo(d, hn::BitCast(Narrowed<hwy::float16_t>(), bytes)), d, values + at);
    } else {
      const auto bits = hn::PromoteTo(Words(), hn::BitCast(Narrowed<std::uint16_t>(), bytes));
      hn::StoreU(hn::BitCast(d, hn::ShiftLeft<16>(bits)), d, values + at);
    }
  }
  return at;
}

// A block's unit is 2^(exponent - 133). Neither it nor its inverse need be a normal float, so both
// functions scale in two steps. Those are exact for any result that does not round to zero.
std::size_t NarrowInt8Vectors(const float* values, std::size_t count, std::uint8_t* out) {
  const Words di;
  const Narrowed<std::int8_t> d8;
  const std::size_t lanes = hn::Lanes(di);
  std::size_t at = 0;
  for (; at + kInt8Block <= count; at += kInt8Block) {
    auto largest = hn::Zero(di);
    for (std::size_t i = at; i < at + kInt8Block; i += lanes) {
      largest = hn::Max(largest, Magnitudes(values + i));
    }
    const int exponent = hn::GetLane(hn::MaxOfLanes(di, largest)) >> 23;
    if (exponent == 0xff) break;
    out[count + at / kInt8Block] = static_cast<std::uint8_t>(exponent);
    const int shift = 133 - exponent;
    for (std::size_t i = at; i < at + kInt8Block; i += lanes) {
      const auto units = hn::Mul(hn::Mul(hn::LoadU(Floats(), values + i), PowerOfTwo(shift / 2)),
                                 PowerOfTwo(shift - shift / 2));
      // The demotion stops at 127 by itself.
      const auto rounded = hn::Max(hn::NearestInt(units), hn::Set(di, -127));
      hn::StoreU(hn::DemoteTo(d8, rounded), d8, reinterpret_cast<std::int8_t*>(out + i));
    }
  }
  return at;
}

std::size_t WidenInt8Vectors(const std::uint8_t* in, std::size_t count, float* values) {
  const Floats d;
  std::size_t at = 0;
  for (; at + kInt8Block <= count; at += kInt8Block) {
    const int shift = in[count + at / kInt8Block] - 133;
    for (std::size_t i = at; i < at + kInt8Block; i += hn::Lanes(d)) {
      const auto bytes =
          hn::LoadU(Narrowed<std::int8_t>(), reinterpret_cast<const std::int8_t*>(in + i));
      const auto units = hn::ConvertTo(d, hn::PromoteTo(Words(), bytes));
      hn::StoreU(hn::Mul(hn::Mul(units, PowerOfTwo(shift / 2)), PowerOfTwo(shift - shift / 2)), d,
                 values + i);
    }
  }
  return at;
}

std::size_t NarrowVectors(Precision precision, const float* values, std::size_t count,
                          std::uint8_t* out) {
  if (precision == Precision::kInt8) return NarrowInt8Vectors(values, count, out);
  if (precision == Precision::kBf16) return NarrowHalfVectors<Precision::kBf16>(values, count, out);
  return kHasFp16 ? NarrowHalfVectors<Precision::kFp16>(values, count, out) : 0;
}

std::size_t WidenVectors(Precision precision, const std::uint8_t* in, std::size_t count,
                         float* values) {
  if (precision == Precision::kInt8) return WidenInt8Vectors(in, count, values);
  if (precision == Precision::kBf16) return WidenHalfVectors<Precision::kBf16>(in, count, values);
  return kHasFp16 ? WidenHalfVectors<Precision::kFp16>(in, count, values) : 0;
}

#endif

}  // namespace
}  // namespace cr::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cr {

HWY_EXPORT(NarrowVectors);
HWY_EXPORT(WidenVectors);

namespace {

struct Fp16 {
  static constexpr std::uint16_t kExponent = 0x7c00;
  // The difference between the two formats' biases, in the place of a float's exponent.
  static constexpr std::uint32_t kRebias = (127 - 15) << 23;

  static std::uint16_t From(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = bits & 0x7fffffff;
    std::uint32_t half = kExponent;
    if (size < std::bit_cast<std::uint32_t>(0x1p-14F)) {
      // Floats from 0.5 up are as far apart as subnormal halves are, so the sum does the rounding.
      half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) & 0x7ff;
    } else if (size < std::bit_cast<std::uint32_t>(0x1p16F)) {
      half = (size - kRebias + 0xfff + (size >> 13 & 1)) >> 13;
    }
    return static_cast<std::uint16_t>((bits >> 16 & 0x8000) | half);
  }

  static float To(std::uint16_t half) {
    const std::uint32_t size = half & 0x7fffU;
    std::uint32_t bits = (size << 13) + kRebias;
    if (size < 0x400) bits = std::bit_cast<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
    if (size >= kExponent) bits += kRebias;
    // Processors that convert make every NaN a quiet one.
    if (size > kExponent) bits |= 0x400000;
    return std::bit_cast<float>((half & 0x8000U) << 16 | bits);
  }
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

bool NarrowInt8(std::span<const float> values, std::byte* out, std::byte* exponents) {
  // Adding this leaves no bits for a fraction, and so rounds.
  constexpr double kRounder = 0x1.8p52;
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

void WidenInt8(const std::byte* in, const std::byte* exponents, std::span<float> values) {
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
  if (precision == Precision::kFp32) {
    std::ranges::copy(std::as_bytes(values), out);
    return true;
  }
  const std::size_t done = HWY_DYNAMIC_DISPATCH(NarrowVectors)(
      precision, values.data(), values.size(), reinterpret_cast<std::uint8_t*>(out));
  const std::span<const float> rest = values.subspan(done);
  if (precision == Precision::kFp16) return NarrowHalves<Fp16>(rest, out + 2 * done);
  if (precision == Precision::kBf16) return NarrowHalves<Bf16>(rest, out + 2 * done);
  return NarrowInt8(rest, out + done, out + values.size() + done / kInt8Block);
}

void Widen(Precision precision, const std::byte* in, std::span<float> values) {
  if (precision == Precision::kFp32) {
    std::copy_n(in, values.size_bytes(), std::as_writable_bytes(values).data());
    return;
  }
  const std::size_t done = HWY_DYNAMIC_DISPATCH(WidenVectors)(
      precision, reinterpret_cast<const std::uint8_t*>(in), values.size(), values.data());
  const std::span<float> rest = values.subspan(done);
  if (precision == Precision::kFp16) return WidenHalves<Fp16>(in + 2 * done, rest);
  if (precision == Precision::kBf16) return WidenHalves<Bf16>(in + 2 * done, rest);
  WidenInt8(in + done, in + values.size() + done / kInt8Block, rest);
}

}  // namespace cr
#endif
