#include "core/base/floats.h"

#include <cmath>
#include <cstdint>

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/base/floats.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cr::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Adding one to the exponent carries into the sign bit just when the exponent is all ones.
template <class D>
HWY_INLINE auto NegativeIfNotFinite(D d, const float* values) {
  const hn::RebindToSigned<D> di;
  const auto exponent = hn::And(hn::BitCast(di, hn::LoadU(d, values)), hn::Set(di, 0x7f800000));
  return hn::Add(exponent, hn::Set(di, 0x00800000));
}

std::size_t FindOnTarget(const float* values, std::size_t count) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> di;
  const std::size_t lanes = hn::Lanes(d);
  const auto flags = [&](std::size_t at) HWY_ATTR { return NegativeIfNotFinite(d, values + at); };
  const auto none = [&](hn::Vec<decltype(di)> any)
                        HWY_ATTR { return hn::AllFalse(di, hn::Lt(any, hn::Zero(di))); };
  std::size_t at = 0;
  while (at + 4 * lanes <= count &&
         none(hn::Or(hn::Or(flags(at), flags(at + lanes)),
                     hn::Or(flags(at + 2 * lanes), flags(at + 3 * lanes))))) {
    at += 4 * lanes;
  }
  while (at + lanes <= count && none(flags(at))) at += lanes;
  // The last vector overlaps the one before it.
  if (at > 0 && at + lanes > count && none(flags(count - lanes))) return count;
  while (at < count && std::isfinite(values[at])) ++at;
  return at;
}

}  // namespace
}  // namespace cr::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cr {

HWY_EXPORT(FindOnTarget);

std::size_t FindNotFinite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(FindOnTarget)(values.data(), values.size());
}

}  // namespace cr
#endif
