// The example's updater as a careless upgrade might have it: the same name, with more state.

#include <chainring/updater.h>

struct Wider {
  static constexpr const char* kName = "clipped_momentum";
  static chainring::plugin::Settings Defaults() { return {}; }
  static std::size_t StateFloats(std::size_t dim) { return 2 * dim; }
  explicit Wider(const chainring::plugin::Settings&) {}
  void Update(const chainring::plugin::Batch&) const { throw 0; }
};

CHAINRING_PLUGIN(Wider)
