#include "cli/monitor/monitor.h"

#include <unistd.h>

#include <fstream>

namespace cr::cli {
namespace {

// A turn may rightly take seconds, as when `verify` reads a large arc.
constexpr std::chrono::seconds kSilenceMax{30};

HttpServer::Page Verdict(std::string_view role, const std::string& trouble) {
  if (trouble.empty()) return {200, "ok\n"};
  return {503, fmt::format("this {} {}\n", role, trouble)};
}

std::optional<std::int64_t> ResidentBytes() {
  std::int64_t mapped = 0;
  std::int64_t resident = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped >> resident)) return std::nullopt;
  return resident * sysconf(_SC_PAGESIZE);
}

}  // namespace

Result<std::string> Monitor::Listen(const std::string& address) {
  auto http = HttpServer::Start(
      address, [this](std::string_view path) { return PageAt(path, Subject::Clock::now()); });
  if (!http.ok()) {
    return Fail(http.status().code(), "cannot serve --metrics at {}: {}", address,
                MessageOf(http.status()));
  }
  http_ = *std::move(http);
  return http_->address();
}

HttpServer::Page Monitor::PageAt(std::string_view path, Subject::Clock::time_point now) const {
  const auto silence = std::chrono::floor<std::chrono::seconds>(subject_.Silence(now));
  const std::string stuck =
      silence < kSilenceMax
          ? ""
          : fmt::format("has an event loop that has been stuck for {} s", silence.count());
  if (path == "/healthz") return Verdict(subject_.role(), stuck);
  const std::string unready = stuck.empty() ? subject_.Unready() : stuck;
  if (path == "/readyz") return Verdict(subject_.role(), unready);
  if (path == "/metrics")
    return {200, Metrics(unready.empty()), std::string(Exposition::kContentType)};
  return {404, "the routes are /metrics, /healthz and /readyz\n"};
}

std::string Monitor::Metrics(bool ready) const {
  Exposition page;
  page.Gauge({"build_info", "Always 1."}, 1,
             {{"role", std::string(subject_.role())}, {"version", CHAINRING_VERSION}});
  page.Gauge({"ready", "1 if /readyz says so."}, ready);
  page.Gauge({"start_time_seconds", "When the process started, in Unix time."},
             std::chrono::system_clock::to_time_t(started_));
  if (const std::optional<std::int64_t> bytes = ResidentBytes()) {
    page.Gauge({"resident_memory_bytes", "Memory of the whole process."}, *bytes);
  }
  if (const std::optional<DiskGauge::Reading> disk = disk_.Latest()) {
    page.Gauge({"store_bytes", "Size of the files in --dir."}, disk->folder_bytes);
    page.Gauge({"disk_free_bytes", "Room left on the file system of --dir."}, disk->free_bytes);
    page.Gauge({"disk_size_bytes", "Size of the file system of --dir."}, disk->size_bytes);
  }
  subject_.Write(page);
  return page.Text();
}

}  // namespace cr::cli
