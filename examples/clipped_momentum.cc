// An update rule of one's own: SGD with momentum, on gradients that are clipped row by row.
//
//   chainring server --plugin libclipped_momentum.so ...
//   chainring table create w --dim 16 --updater clipped_momentum --lr 0.05 --setting clip=2

#include <cmath>
#include <stdexcept>

#include <chainring/updater.h>

namespace {

class ClippedMomentum {
 public:
  static constexpr const char* kName = "clipped_momentum";

  static chainring::plugin::Settings Defaults() {
    return {{"lr", 0.01}, {"momentum", 0.9}, {"clip", 1}, {"refuse_above", 1e6}};
  }
  // A velocity for each weight.
  static std::size_t StateFloats(std::size_t dim) { return dim; }

  explicit ClippedMomentum(const chainring::plugin::Settings& settings)
      : lr_(settings.at("lr")),
        momentum_(settings.at("momentum")),
        clip_(settings.at("clip")),
        refuse_above_(settings.at("refuse_above")) {
    if (clip_ <= 0) throw std::invalid_argument("clip must be above 0");
  }

  void Update(const chainring::plugin::Batch& batch) const {
    for (std::size_t first = 0; first < batch.rows * batch.dim; first += batch.dim) {
      const std::size_t end = first + batch.dim;
      double norm = 0;
      for (std::size_t i = first; i < end; ++i) norm = std::hypot(norm, batch.values[i]);
      // The server puts back the rows that were updated before this one.
      if (norm > refuse_above_) throw std::runtime_error("a gradient has exploded");
      const double scale = norm > clip_ ? clip_ / norm : 1;
      for (std::size_t i = first; i < end; ++i) {
        batch.state[i] = static_cast<float>(momentum_ * batch.state[i] + scale * batch.values[i]);
        batch.weights[i] -= static_cast<float>(lr_ * batch.state[i]);
      }
    }
  }

 private:
  double lr_;
  double momentum_;
  double clip_;
  double refuse_above_;
};

}  // namespace

CHAINRING_PLUGIN(ClippedMomentum)
