#pragma once

#include <chrono>
#include <cstdio>
#include <string>

namespace cr::pslite {

// A wait that has no end says this often what it is waiting for.
inline constexpr std::chrono::seconds kReminderInterval{30};

// Prints a line for the person who runs the job.
inline void Notice(const std::string& text) {
  std::fputs(("chainring-ps: " + text + "\n").c_str(), stderr);
}

}  // namespace cr::pslite
