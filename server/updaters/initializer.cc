#include "server/updaters/initializer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace cr::server {
namespace {

// One row's random bits: SplitMix64 (Steele, Lea and Flood, 2014), started from the seed and key.
class RowBits {
 public:
  RowBits(std::uint64_t seed, Key key) : state_(Mix(Mix(seed + kGamma) ^ key)) {}
  std::uint64_t Next() { return Mix(state_ += kGamma); }

 private:
  static constexpr std::uint64_t kGamma = 0x9e3779b97f4a7c15;

  static std::uint64_t Mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  std::uint64_t state_;
};

// Of a positive, normal number, to about 1e-11. The last bits of std::log differ between C
// libraries, whereas IEEE 754 fixes those of arithmetic and of square roots.
double NaturalLog(double x) {
  constexpr std::uint64_t kOne = std::uint64_t{1} << 52;
  const auto bits = std::bit_cast<std::uint64_t>(x);
  int exponent = static_cast<int>(bits / kOne) - 1023;
  auto mantissa = std::bit_cast<double>(bits % kOne + 1023 * kOne);
  if (mantissa > std::numbers::sqrt2) {
    mantissa /= 2;
    ++exponent;
  }
  // ln(m) = 2 atanh(t), as a series in t.
  const double t = (mantissa - 1) / (mantissa + 1);
  double series = 0;
  for (const double term : {1.0 / 11, 1.0 / 9, 1.0 / 7, 1.0 / 5, 1.0 / 3, 1.0}) {
    series = series * (t * t) + term;
  }
  return 2 * t * series + exponent * std::numbers::ln2;
}

void FillUniform(RowBits bits, double low, double high, std::size_t dim, float* out) {
  for (std::size_t i = 0; i < dim; ++i) {
    const double unit = static_cast<double>(bits.Next() >> 11) * 0x1p-53;
    out[i] = static_cast<float>(low + (high - low) * unit);
  }
}

// Marsaglia's polar method. The point is never the origin, and so no value is over 9.4 deviations
// from the mean.
void FillNormal(RowBits bits, double mean, double deviation, std::size_t dim, float* out) {
  const auto coordinate = [](std::uint64_t word) {
    return (static_cast<std::uint32_t>(word) + 0.5) * 0x1p-31 - 1;
  };
  for (std::size_t i = 0; i < dim;) {
    const std::uint64_t word = bits.Next();
    const double x = coordinate(word);
    const double y = coordinate(word >> 32);
    const double square = x * x + y * y;
    if (square >= 1) continue;
    const double scale = deviation * std::sqrt(-2 * NaturalLog(square) / square);
    out[i++] = static_cast<float>(mean + x * scale);
    if (i < dim) out[i++] = static_cast<float>(mean + y * scale);
  }
}

}  // namespace

void Initializer::Fill(Key first, std::size_t rows, float* out) const {
  if (derive_) {
    for (std::size_t row = 0; row < rows; ++row) derive_(first + row, out + row * dim_);
    return;
  }
  switch (spec_.kind) {
    case InitializerKind::kZeros:
      std::fill_n(out, rows * dim_, 0.0F);
      return;
    case InitializerKind::kConstant:
      std::fill_n(out, rows * dim_, static_cast<float>(spec_.a));
      return;
    case InitializerKind::kUniform:
      for (std::size_t row = 0; row < rows; ++row) {
        FillUniform({seed_, first + row}, spec_.a, spec_.b, dim_, out + row * dim_);
      }
      return;
    case InitializerKind::kNormal:
      for (std::size_t row = 0; row < rows; ++row) {
        FillNormal({seed_, first + row}, spec_.a, spec_.b, dim_, out + row * dim_);
      }
      return;
  }
}

}  // namespace cr::server
