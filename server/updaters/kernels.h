#pragma once

#include <cstddef>

namespace cr::server {

// The element-by-element arithmetic of the built-in updaters; docs/updaters.md has the formulas.
// kCount is kSum, but gives NaN where LosesCount holds.
enum class Kernel {
  kSum,
  kCount,
  kSgd,
  kMomentum,
  kAdaGrad,
  kRowwiseAdaGrad,
  kFtrl,
  kAdam,
  kProximal
};

struct KernelSettings {
  float lr = 0;
  float epsilon = 0;
  float decay1 = 0;  // The momentum, or beta1.
  float decay2 = 0;
  float gain1 = 0;  // 1 - beta1, rounded once.
  float gain2 = 0;
  float beta = 0;
  float l1 = 0;
  float l2 = 0;
  float step_max = 0;
};

// Each has `count` floats (for kProximal, pairs of floats), or is null if the kernel does not use
// it.
struct KernelArrays {
  std::size_t count = 0;
  const float* gradients = nullptr;
  float* weights = nullptr;
  float* state1 = nullptr;
  float* state2 = nullptr;
  // Values that belong to a whole row, repeated for each of its columns.
  const float* of_row1 = nullptr;
  const float* of_row2 = nullptr;
  // Unless the first is null, these get the weights and the state as they were, in the same pass.
  // They must be null for kProximal.
  float* saved_weights = nullptr;
  float* saved_state1 = nullptr;
  float* saved_state2 = nullptr;
};

// Works in place with the best instruction set at hand, and gives the same bits with each. Returns
// whether all that it wrote is finite.
bool RunKernel(Kernel kernel, const KernelSettings& settings, const KernelArrays& arrays);

}  // namespace cr::server
