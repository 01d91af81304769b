#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace cr::learn {

struct Moments {
  double mean = 0;
  double deviation = 0;
};

// A fair sample of a feature's values, which is the same for the same values in the same order.
class Sample {
 public:
  void Add(double value);

  // A few values such as 999999 for "unknown" can make a deviation so large that, divided by it,
  // all other values look alike. Given the moments of all the values, this returns those of the
  // others if that is so, and otherwise the same.
  Moments WithoutOutliers(Moments of_all) const;

 private:
  std::vector<double> kept_;
  std::uint64_t count_ = 0;
  std::minstd_rand random_;
};

}  // namespace cr::learn
