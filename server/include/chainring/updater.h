#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

// Update rules of your own. A plugin is a shared library that includes this header, links nothing
// of Chainring's, and is named to `chainring server --plugin`. docs/updaters.md has an example.
//
//   class Rule {
//    public:
//     static constexpr const char* kName = "rule";
//     static chainring::plugin::Settings Defaults();       // Every setting that it has.
//     static std::size_t StateFloats(std::size_t dim);     // For each row. They start at zero.
//     explicit Rule(const chainring::plugin::Settings& settings);  // May throw, to refuse them.
//     void Update(const chainring::plugin::Batch& batch) const;    // May throw, to fail the push.
//   };
//   CHAINRING_PLUGIN(Rule)
//
// Each arc has a Rule of its own, used by one thread at a time, and makes a new one when the
// table's "lr" changes. Only rows are replicated and stored, so keep nothing else between calls.
namespace chainring::plugin {

using Settings = std::map<std::string, double>;

// Some rows of one push, to be updated in place. Each array holds them one after the other.
struct Batch {
  std::size_t rows;
  std::size_t dim;
  std::size_t state_floats;
  const float* values;  // `dim` a row, as pushed; all finite.
  float* weights;       // `dim` a row.
  float* state;         // `state_floats` a row.
};

// What CHAINRING_PLUGIN hands to the server. Not for direct use.
namespace internal {

struct Definition {
  std::string name;
  Settings defaults;
  std::size_t (*state_floats)(std::size_t dim);
  std::function<void(const Batch&)> (*create)(const Settings& settings);
};

template <typename Rule>
std::function<void(const Batch&)> Create(const Settings& settings) {
  return
      [rule = std::make_shared<const Rule>(settings)](const Batch& batch) { rule->Update(batch); };
}

template <typename... Rules>
void Define(std::vector<Definition>& definitions) {
  definitions = {{Rules::kName, Rules::Defaults(), &Rules::StateFloats, &Create<Rules>}...};
}

}  // namespace internal
}  // namespace chainring::plugin

// Once in a library, outside any namespace, with all its rules. The function's name holds the
// version of the types above.
#define CHAINRING_PLUGIN(...)                                                \
  extern "C" [[gnu::visibility("default")]] void chainring_plugin_1(         \
      std::vector<::chainring::plugin::internal::Definition>& definitions) { \
    ::chainring::plugin::internal::Define<__VA_ARGS__>(definitions);         \
  }
