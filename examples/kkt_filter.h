#pragma once

#include <chainring/chainring.h>

#include <cmath>
#include <cstdint>
#include <unordered_map>

namespace examples {

// The KKT filter of Li et al. (OSDI 2014), for any model with an L1 penalty. This file needs only
// the SDK: copy it into your project. docs/filters.md shows its use.
//
// A weight of zero stays zero while the whole group's gradient is within the penalty, so such a
// gradient need not be pushed. A worker knows only its own part, and estimates the whole from it.
// The estimate can be wrong, so push everything now and then, and before trusting the result.
//
// One for each worker. Not thread-safe.
class KktFilter {
 public:
  struct Options {
    double threshold = 0;  // At most the table's l1. A lower one holds back less.
    double share = 1;      // This worker's fraction of the group's examples.
  };

  explicit KktFilter(const Options& options) : limit_(options.threshold * options.share) {
    if (!(options.threshold >= 0 && options.share >= 0 && options.share <= 1)) {
      throw chainring::InvalidArgument(
          "a KKT filter needs a threshold of 0 or more, and a share from 0 to 1");
    }
  }

  // Whether to push `gradient`, this worker's own at `weight`.
  bool Passes(chainring::Key key, float weight, double gradient) const {
    if (weight != 0 || std::abs(gradient) > limit_) return true;
    const auto found = returns_.find(key);
    return found != returns_.end() && found->second == kReturnsMax;
  }

  // Call it for each weight that a pull shows to have changed.
  void Observe(chainring::Key key, float before, float after) {
    if (before == 0 || after != 0) return;
    std::uint8_t& returns = returns_[key];
    if (returns < kReturnsMax) ++returns;
  }

 private:
  // A few workers' gradients can move a weight off zero that all of them together move back, for
  // ever. So a key that has come back this often is filtered no more.
  static constexpr std::uint8_t kReturnsMax = 2;

  double limit_;
  std::unordered_map<chainring::Key, std::uint8_t> returns_;
};

}  // namespace examples
