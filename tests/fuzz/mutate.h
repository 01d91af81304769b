#pragma once

#include <cstddef>
#include <string>

#include "tests/fuzz/choices.h"

// Each makes one change to something well formed, such that much of it still is.
namespace cr::testing {

// Enough choices for any of them.
inline constexpr std::size_t kMutationBytes = 24;

// Protocol Buffers: changes, drops, repeats, renumbers or adds a field, at any depth.
void MutateMessage(std::string& message, Choices& input);
// Structs and arrays as they lie in memory: changes, drops or repeats words.
void MutateWords(std::string& bytes, Choices& input);
// JSON, or lines of cells: changes, drops, repeats or adds a word.
void MutateText(std::string& text, Choices& input);

}  // namespace cr::testing
