#include "learn/text/source.h"

#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/text/text.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;

constexpr int kStopCheckMilliseconds = 100;

class FileSource final : public Source {
 public:
  // A file that has a `start` is read from there, whatever the position of its descriptor.
  FileSource(const std::string& path, std::string name, off_t start, StopCheck stop)
      : name_(std::move(name)), offset_(start), whole_(start == 0), stop_(std::move(stop)) {
    // Without O_NONBLOCK, opening a named pipe would wait for its writer, deaf to `stop`.
    fd_ = path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                      : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd_ < 0) throw InvalidArgument(CannotRead(name_, errno));
  }
  ~FileSource() override { close(fd_); }
  FileSource(const FileSource&) = delete;
  FileSource& operator=(const FileSource&) = delete;

  static constexpr off_t kPipe = -1;

  std::size_t Read(std::span<char> out) override {
    while (true) {
      if (stop_ && stop_()) throw Stopped();
      if (offset_ == kPipe && !AwaitBytes()) continue;
      const ssize_t size = offset_ == kPipe ? read(fd_, out.data(), out.size())
                                            : pread(fd_, out.data(), out.size(), offset_);
      if (size >= 0) {
        if (offset_ != kPipe) offset_ += size;
        return static_cast<std::size_t>(size);
      }
      if (errno != EINTR && errno != EAGAIN) throw chainring::Error(CannotRead(name_, errno));
    }
  }

  void SetDeadline(std::optional<Clock::time_point> deadline) override { deadline_ = deadline; }
  int descriptor() const override { return whole_ ? fd_ : -1; }

 private:
  // Returns false when no bytes have come and `stop_` is due to be checked again.
  bool AwaitBytes() const {
    std::int64_t wait = kStopCheckMilliseconds;
    if (deadline_) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline_ - Clock::now());
      wait = std::clamp<std::int64_t>(left.count(), 0, wait);
    }
    pollfd readable = {.fd = fd_, .events = POLLIN};
    const int ready = poll(&readable, 1, static_cast<int>(wait));
    if (ready == 0 && wait == 0) throw Silent();
    return ready > 0;
  }

  std::optional<Clock::time_point> deadline_;
  std::string name_;
  off_t offset_;
  bool whole_;
  StopCheck stop_;
  int fd_;
};

Input FileInput(const std::string& path, const std::string& name, const struct stat& status) {
  const bool pipe = !S_ISREG(status.st_mode);
  const off_t start = pipe ? FileSource::kPipe : path == "-" ? lseek(STDIN_FILENO, 0, SEEK_CUR) : 0;
  return {
      .name = name,
      .pipe = pipe,
      .bytes = pipe ? 0 : static_cast<std::uint64_t>(std::max<off_t>(status.st_size - start, 0)),
      .open =
          [=](const StopCheck& stop) {
            return std::make_unique<FileSource>(path, name, start, stop);
          },
      .path = path};
}

// Version order puts part-2 before part-10.
std::vector<std::string> InOrderOfName(std::vector<std::string> paths) {
  std::sort(paths.begin(), paths.end(), [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return paths;
}

// Returns `path` itself unless it is a pattern. A wildcard passes over what a folder's listing
// does.
std::vector<std::string> Expand(const std::string& path) {
  if (path.find_first_of("*?[{") == std::string::npos || access(path.c_str(), F_OK) == 0) {
    return {path};
  }
  const auto is_marker = [](const std::string& each) { return each[each.rfind('/') + 1] == '_'; };
  glob_t found = {};
  std::vector<std::string> paths;
  if (glob(path.c_str(), GLOB_BRACE, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  if (!is_marker(path)) std::erase_if(paths, is_marker);
  if (paths.empty()) throw InvalidArgument("no file matches the pattern " + Printable(path));
  return InOrderOfName(std::move(paths));
}

std::vector<std::string> Parts(const std::string& folder) {
  std::vector<std::string> parts;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    const char first = it->path().filename().native().front();
    if (first != '.' && first != '_') parts.push_back(it->path().native());
  }
  if (error) throw InvalidArgument(CannotRead(Printable(folder), error.value()));
  return InOrderOfName(std::move(parts));
}

using FileId = std::pair<dev_t, ino_t>;

void AddInputs(const std::string& path, std::vector<FileId>& parents, std::vector<Input>& inputs) {
  const std::string name = path == "-" ? "standard input" : Printable(path);
  struct stat status = {};
  const bool readable = path == "-"
                            ? fstat(STDIN_FILENO, &status) == 0
                            : stat(path.c_str(), &status) == 0 && access(path.c_str(), R_OK) == 0;
  if (!readable) throw InvalidArgument(CannotRead(name, errno));
  if (!S_ISDIR(status.st_mode)) {
    inputs.push_back(FileInput(path, name, status));
    return;
  }
  const FileId id(status.st_dev, status.st_ino);
  if (std::find(parents.begin(), parents.end(), id) != parents.end()) {
    throw InvalidArgument(name + " is a link to a folder that holds it");
  }
  parents.push_back(id);
  for (const std::string& part : Parts(path)) AddInputs(part, parents, inputs);
  parents.pop_back();
}

}  // namespace

std::string CannotRead(const std::string& name, int error) {
  return fmt::format("cannot read {}: {}", name, std::generic_category().message(error));
}

std::vector<Input> ListInputs(std::span<const std::string> paths) {
  std::vector<Input> inputs;
  std::vector<FileId> parents;
  for (const std::string& path : paths) {
    if (path.empty()) throw InvalidArgument("a file name is empty; give - for standard input");
    const std::size_t before = inputs.size();
    for (const std::string& each : Expand(path)) AddInputs(each, parents, inputs);
    if (inputs.size() == before) {
      throw InvalidArgument(fmt::format(
          "the folder {} holds no data files (names that start with . or _ are passed over)",
          Printable(path)));
    }
  }
  return inputs;
}

}  // namespace cr::learn
