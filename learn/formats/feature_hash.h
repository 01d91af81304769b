#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "learn/formats/random.h"
#include "learn/text/options.h"

// The keys of named features. Models are stored under them, so any change here, or in how the
// parsers spell a value before they hash it, needs a new kFeatureHashVersion.
namespace cr::learn {

// Of a column or a namespace.
inline std::uint64_t NameSeed(std::string_view name) {
  return XXH3_64bits(name.data(), name.size());
}

inline std::uint64_t TextKey(std::uint64_t seed, std::string_view text) {
  return std::min<std::uint64_t>(XXH3_64bits_withSeed(text.data(), text.size(), seed),
                                 kBiasKey - 1);
}

// TextKey of text whose length is known, which comes to a few instructions.
template <std::size_t kSize>
[[gnu::flatten]] std::uint64_t FixedTextKey(std::uint64_t seed, const char* text) {
  return TextKey(seed, {text, kSize});
}

inline std::uint64_t BinKey(std::uint64_t seed, std::int64_t bin) {
  return std::min(Mix(seed + static_cast<std::uint64_t>(bin)), kBiasKey - 1);
}

// The one key of a numeric column. No category is empty, so none shares it.
inline std::uint64_t NumericKey(std::uint64_t seed) { return TextKey(seed, ""); }

}  // namespace cr::learn
