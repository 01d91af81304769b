#pragma once

#include <chrono>

namespace cr::worker {

// For a host language with signal handlers of its own. While a thread has set this, its waits call
// it now and then with no lock held, and end as if they had timed out once it returns true.
inline thread_local bool (*interrupted)() = nullptr;

inline constexpr std::chrono::milliseconds kInterruptionInterval{50};

}  // namespace cr::worker
