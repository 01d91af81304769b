#pragma once

namespace cr {
[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);
}  // namespace cr

// For our own invariants, in every build. What a peer, a file or a user got wrong is a Status.
#define CR_CHECK(condition) \
  (__builtin_expect(!!(condition), 1) ? void() : ::cr::CheckFailed(#condition, __FILE__, __LINE__))
