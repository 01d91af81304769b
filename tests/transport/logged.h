#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <functional>
#include <string>

#include "core/base/log.h"
#include "tests/support/temp_dir.h"

namespace cr::transport {

// What is logged at info or above while `action` runs.
inline std::string LoggedDuring(const std::function<void()>& action) {
  struct Redirect {
    explicit Redirect(const std::string& path) {
      const int file = creat(path.c_str(), 0600);
      dup2(file, STDERR_FILENO);
      close(file);
      SetDefaultLogLevel(LogLevel::kInfo);
    }
    ~Redirect() {
      SetDefaultLogLevel(LogLevel::kWarning);
      dup2(before, STDERR_FILENO);
      close(before);
    }
    int before = dup(STDERR_FILENO);
  };
  const testing::TempDir dir;
  {
    const Redirect redirect(dir / "log");
    action();
  }
  std::string log;
  std::getline(std::ifstream(dir / "log"), log, '\0');
  return log;
}

}  // namespace cr::transport
