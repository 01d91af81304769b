#include "server/updaters/kernels.h"

#include "core/base/counting.h"

// Highway includes this file once more for each instruction set. Only operations that IEEE 754
// rounds exactly may be used: no MulAdd, no approximate reciprocals, no sums across lanes.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/updaters/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cr::server::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Returns zero in the lanes that are finite and NaN in the others, which survives an Or.
template <class D>
HWY_INLINE hn::Vec<D> Put(D d, hn::Vec<D> value, float* to) {
  hn::StoreU(value, d, to);
  return hn::Sub(value, value);
}

// Returns w + g, with NaN in the lanes for which LosesCount holds.
template <class D>
HWY_INLINE hn::Vec<D> Count(D d, hn::Vec<D> w, hn::Vec<D> g) {
  const auto sum = hn::Add(w, g);
  const auto exact_max = hn::Set(d, kCountExactMax);
  if (HWY_LIKELY(hn::AllTrue(d, hn::Lt(hn::Abs(sum), exact_max)))) return sum;
  const auto exact = hn::And(hn::Eq(hn::Sub(sum, w), g), hn::Eq(hn::Sub(sum, g), w));
  const auto whole = hn::And(hn::Eq(hn::Floor(w), w), hn::Eq(hn::Floor(g), g));
  const auto small = hn::Le(hn::Min(hn::Abs(w), hn::Abs(g)), exact_max);
  const auto nan = hn::Set(d, std::numeric_limits<float>::quiet_NaN());
  return hn::IfThenElse(hn::AndNot(exact, hn::And(whole, small)), nan, sum);
}

// The weight that FTRL derives from `z`.
template <class V>
HWY_INLINE V FtrlWeight(V z, V l1, V scale) {
  return hn::IfThenElseZero(hn::Gt(hn::Abs(z), l1),
                            hn::Div(hn::Sub(hn::CopySign(l1, z), z), scale));
}

// The state is z and n.
template <class D>
HWY_INLINE hn::Vec<D> Ftrl(D d, const KernelSettings& s, const KernelArrays& a, std::size_t i) {
  const auto zero = hn::Zero(d);
  const auto alpha = hn::Set(d, s.lr);
  const auto l1 = hn::Set(d, s.l1);
  const auto g = hn::LoadU(d, a.gradients + i);
  const auto w = hn::LoadU(d, a.weights + i);
  const auto z = hn::LoadU(d, a.state1 + i);
  const auto n = hn::LoadU(d, a.state2 + i);

  const auto new_n = hn::Add(n, hn::Mul(g, g));
  // z grows as 1 / lr, and would overflow under a rate that has decayed to nearly 0. No step is
  // longer than about the rate, so nothing is lost when such a rate counts as 0.
  constexpr float kRateMin = 0x1p-80F;
  if (s.lr < kRateMin) return Put(d, new_n, a.state2 + i);

  const auto scale_at = [&](hn::Vec<D> root_of_n) HWY_ATTR {
    return hn::Add(hn::Div(hn::Add(hn::Set(d, s.beta), root_of_n), alpha), hn::Set(d, s.l2));
  };
  const auto old_root = hn::Sqrt(n);
  const auto old_scale = scale_at(old_root);

  // z stands for the weight only under the rate of the last step. Where it no longer does, because
  // the rate has changed or the weight was set or initialised, the weight is what counts, and z
  // becomes the value that would have produced it. So rows need not record their rate.
  const auto stale = hn::Or(hn::Eq(n, zero), hn::Not(hn::Eq(FtrlWeight(z, l1, old_scale), w)));
  const auto implied_z = hn::Neg(hn::Add(hn::Mul(w, old_scale), hn::CopySign(l1, w)));
  const auto start_z = hn::IfThenElse(hn::AndNot(hn::Eq(w, zero), stale), implied_z, z);

  const auto root = hn::Sqrt(new_n);
  const auto sigma = hn::Div(hn::Sub(root, old_root), alpha);
  const auto new_z = hn::Add(start_z, hn::Sub(g, hn::Mul(sigma, w)));
  const auto new_w = FtrlWeight(new_z, l1, scale_at(root));

  // As in the paper, only coordinates with a gradient are touched.
  const auto idle = hn::Eq(g, zero);
  return hn::Or(hn::Or(Put(d, hn::IfThenElse(idle, w, new_w), a.weights + i),
                       Put(d, hn::IfThenElse(idle, z, new_z), a.state1 + i)),
                Put(d, new_n, a.state2 + i));
}

// Each pushed pair is a gradient and a curvature. Only the first float of a stored pair is used.
template <class D>
HWY_INLINE hn::Vec<D> Proximal(D d, const KernelSettings& s, const KernelArrays& a, std::size_t i) {
  const auto zero = hn::Zero(d);
  // At a rate of 0 no weight moves, not even one with no curvature.
  if (s.lr == 0) return zero;
  const auto l1 = hn::Set(d, s.l1);
  const auto l2 = hn::Set(d, s.l2);
  hn::Vec<D> g, h, w, unused;
  hn::LoadInterleaved2(d, a.gradients + 2 * i, g, h);
  hn::LoadInterleaved2(d, a.weights + 2 * i, w, unused);

  // With no curvature a quotient is infinite, which the bound on the step takes care of, or NaN,
  // which fails every comparison. Min and Max would treat that differently on each instruction set.
  const auto scale = hn::Add(hn::Div(hn::IfThenElseZero(hn::Gt(h, zero), h), hn::Set(d, s.lr)), l2);
  const auto slope = hn::Add(g, hn::Mul(l2, w));
  const auto if_positive = hn::Sub(w, hn::Div(hn::Add(slope, l1), scale));
  const auto if_negative = hn::Sub(w, hn::Div(hn::Sub(slope, l1), scale));
  auto new_w = hn::IfThenElse(hn::Gt(if_positive, zero), if_positive,
                              hn::IfThenElseZero(hn::Lt(if_negative, zero), if_negative));
  const auto low = hn::Sub(w, hn::Set(d, s.step_max));
  const auto high = hn::Add(w, hn::Set(d, s.step_max));
  new_w = hn::IfThenElse(hn::Lt(new_w, low), low, hn::IfThenElse(hn::Gt(new_w, high), high, new_w));

  // So that a range may be pushed with zeros for the features that are left out.
  new_w = hn::IfThenElse(hn::And(hn::Eq(g, zero), hn::Eq(h, zero)), w, new_w);
  hn::StoreInterleaved2(new_w, unused, d, a.weights + 2 * i);
  return hn::Sub(new_w, new_w);
}

// Updates one vector, and returns as Put does.
template <Kernel kKernel, class D>
HWY_INLINE hn::Vec<D> Step(D d, const KernelSettings& s, const KernelArrays& a, std::size_t i) {
  if constexpr (kKernel == Kernel::kFtrl) return Ftrl(d, s, a, i);
  if constexpr (kKernel == Kernel::kProximal) return Proximal(d, s, a, i);
  const auto g = hn::LoadU(d, a.gradients + i);
  const auto w = hn::LoadU(d, a.weights + i);
  if constexpr (kKernel == Kernel::kSum) return Put(d, hn::Add(w, g), a.weights + i);
  if constexpr (kKernel == Kernel::kCount) return Put(d, Count(d, w, g), a.weights + i);

  const auto epsilon = hn::Set(d, s.epsilon);
  auto rate = hn::Set(d, s.lr);
  auto direction = g;
  auto faults = hn::Zero(d);
  if constexpr (kKernel == Kernel::kMomentum) {
    direction = hn::Add(hn::Mul(hn::Set(d, s.decay1), hn::LoadU(d, a.state1 + i)), g);
    faults = Put(d, direction, a.state1 + i);
  } else if constexpr (kKernel == Kernel::kAdaGrad) {
    const auto sum = hn::Add(hn::LoadU(d, a.state1 + i), hn::Mul(g, g));
    faults = Put(d, sum, a.state1 + i);
    direction = hn::Div(g, hn::Add(hn::Sqrt(sum), epsilon));
  } else if constexpr (kKernel == Kernel::kRowwiseAdaGrad) {
    // of_row1 is the accumulator, already updated.
    direction = hn::Div(g, hn::Add(hn::Sqrt(hn::LoadU(d, a.of_row1 + i)), epsilon));
  } else if constexpr (kKernel == Kernel::kAdam) {
    // of_row1 is lr / (1 - beta1^t), and of_row2 is 1 / sqrt(1 - beta2^t).
    const auto m = hn::Add(hn::Mul(hn::Set(d, s.decay1), hn::LoadU(d, a.state1 + i)),
                           hn::Mul(hn::Set(d, s.gain1), g));
    const auto v = hn::Add(hn::Mul(hn::Set(d, s.decay2), hn::LoadU(d, a.state2 + i)),
                           hn::Mul(hn::Mul(hn::Set(d, s.gain2), g), g));
    faults = hn::Or(Put(d, m, a.state1 + i), Put(d, v, a.state2 + i));
    rate = hn::LoadU(d, a.of_row1 + i);
    direction = hn::Div(m, hn::Add(hn::Mul(hn::Sqrt(v), hn::LoadU(d, a.of_row2 + i)), epsilon));
  }
  return hn::Or(faults, Put(d, hn::Sub(w, hn::Mul(rate, direction)), a.weights + i));
}

template <Kernel kKernel, class D>
HWY_INLINE void Save(D d, const KernelArrays& a, std::size_t i) {
  constexpr bool kTwoStates = kKernel == Kernel::kFtrl || kKernel == Kernel::kAdam;
  constexpr bool kState = kTwoStates || kKernel == Kernel::kMomentum || kKernel == Kernel::kAdaGrad;
  hn::StoreU(hn::LoadU(d, a.weights + i), d, a.saved_weights + i);
  if constexpr (kState) hn::StoreU(hn::LoadU(d, a.state1 + i), d, a.saved_state1 + i);
  if constexpr (kTwoStates) hn::StoreU(hn::LoadU(d, a.state2 + i), d, a.saved_state2 + i);
}

// Goes on from `i` while whole vectors are left.
template <Kernel kKernel, class D>
HWY_INLINE bool Sweep(D d, const KernelSettings& s, const KernelArrays& a, std::size_t& i) {
  auto faults = hn::Zero(d);
  for (; i + hn::Lanes(d) <= a.count; i += hn::Lanes(d)) {
    if (a.saved_weights != nullptr) Save<kKernel>(d, a, i);
    faults = hn::Or(faults, Step<kKernel>(d, s, a, i));
  }
  return hn::AllTrue(d, hn::Eq(faults, hn::Zero(d)));
}

template <Kernel kKernel>
HWY_NOINLINE bool Run(const KernelSettings& settings, const KernelArrays& arrays) {
  // These are copies, so that the compiler knows that no store changes them.
  const KernelSettings s = settings;
  const KernelArrays a = arrays;
  std::size_t i = 0;
  const bool body = Sweep<kKernel>(hn::ScalableTag<float>(), s, a, i);
  if (i == a.count) return body;
  const bool quads = Sweep<kKernel>(hn::CappedTag<float, 4>(), s, a, i);
  const bool tail = Sweep<kKernel>(hn::CappedTag<float, 1>(), s, a, i);
  return body && quads && tail;
}

bool RunOnTarget(Kernel kernel, const KernelSettings& settings, const KernelArrays& arrays) {
  switch (kernel) {
    case Kernel::kSum:
      return Run<Kernel::kSum>(settings, arrays);
    case Kernel::kCount:
      return Run<Kernel::kCount>(settings, arrays);
    case Kernel::kSgd:
      return Run<Kernel::kSgd>(settings, arrays);
    case Kernel::kMomentum:
      return Run<Kernel::kMomentum>(settings, arrays);
    case Kernel::kAdaGrad:
      return Run<Kernel::kAdaGrad>(settings, arrays);
    case Kernel::kRowwiseAdaGrad:
      return Run<Kernel::kRowwiseAdaGrad>(settings, arrays);
    case Kernel::kFtrl:
      return Run<Kernel::kFtrl>(settings, arrays);
    case Kernel::kAdam:
      return Run<Kernel::kAdam>(settings, arrays);
    case Kernel::kProximal:
      return Run<Kernel::kProximal>(settings, arrays);
  }
  return false;
}

}  // namespace
}  // namespace cr::server::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cr::server {

HWY_EXPORT(RunOnTarget);

bool RunKernel(Kernel kernel, const KernelSettings& settings, const KernelArrays& arrays) {
  return HWY_DYNAMIC_DISPATCH(RunOnTarget)(kernel, settings, arrays);
}

}  // namespace cr::server
#endif
