#include "core/map/ring.h"

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/map/ring.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cr::HWY_NAMESPACE {
namespace {

// Hashes the keys that fill whole vectors, and returns how many. Only AVX-512 multiplies 64-bit
// lanes in one instruction; without that, the library's scalar code is quicker.
std::size_t HashVectors([[maybe_unused]] const Key* keys, [[maybe_unused]] std::size_t count,
                        [[maybe_unused]] std::uint64_t* positions) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // These are the steps of XXH3 for an input of 8 bytes, with the default secret and no seed.
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<std::uint64_t> d;
  const auto secret = hn::Set(d, 0xc73ab174c5ecd5a2U);
  const auto prime = hn::Set(d, 0x9fb21c651e98df25U);
  const auto length = hn::Set(d, sizeof(Key));
  std::size_t at = 0;
  for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) {
    auto h = hn::Xor(hn::RotateRight<32>(hn::LoadU(d, keys + at)), secret);
    h = hn::Mul(hn::Xor(h, hn::Xor(hn::RotateRight<15>(h), hn::RotateRight<40>(h))), prime);
    h = hn::Mul(hn::Xor(h, hn::Add(hn::ShiftRight<35>(h), length)), prime);
    hn::StoreU(hn::Xor(h, hn::ShiftRight<28>(h)), d, positions + at);
  }
  return at;
#else
  return 0;
#endif
}

}  // namespace
}  // namespace cr::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace cr {

HWY_EXPORT(HashVectors);

// Flattened, so that the constant length folds XXH3 down to its short path for eight bytes.
[[gnu::flatten]] void RingPositions(std::span<const Key> keys, std::uint64_t* positions) {
  std::size_t at = HWY_DYNAMIC_DISPATCH(HashVectors)(keys.data(), keys.size(), positions);
  for (; at < keys.size(); ++at) positions[at] = XXH3_64bits(&keys[at], sizeof(Key));
}

[[gnu::flatten]] std::uint64_t RingPosition(Key key) { return XXH3_64bits(&key, sizeof(key)); }

}  // namespace cr
#endif
