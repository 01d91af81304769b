#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "cli/monitor/disk_gauge.h"
#include "cli/monitor/http_server.h"
#include "cli/monitor/subject.h"

namespace cr::cli {

// What --metrics serves: /metrics, /healthz and /readyz. Thread-safe.
class Monitor {
 public:
  // `subject` must outlive it. `dir` is the subject's store.
  Monitor(const Subject& subject, std::string dir) : subject_(subject), disk_(std::move(dir)) {}

  // Once. Returns the address, with the port that was bound.
  Result<std::string> Listen(const std::string& address);

  HttpServer::Page PageAt(std::string_view path, Subject::Clock::time_point now) const;

 private:
  std::string Metrics(bool ready) const;

  const Subject& subject_;
  const std::chrono::system_clock::time_point started_ = std::chrono::system_clock::now();
  DiskGauge disk_;
  std::unique_ptr<HttpServer> http_;
};

}  // namespace cr::cli
