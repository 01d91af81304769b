#pragma once

namespace cr {
[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);
}  // namespace cr

// Asserts an invariant of our own, in every build. Bad input from a peer, a file or a user must
// become a Status instead, since a failed check ends the process.
#define CR_CHECK(condition) \
  (__builtin_expect(!!(condition), 1) ? void() : ::cr::CheckFailed(#condition, __FILE__, __LINE__))
