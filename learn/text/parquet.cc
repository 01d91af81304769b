#include "learn/text/parquet.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <utility>
#include <vector>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/text/text.h"

namespace cr::learn {
namespace {

// The first line keeps a file in the current folder from being imported in place of a module.
constexpr const char* kScript = R"(
import sys; sys.path[:] = filter(None, sys.path)
import json
try:
    import pyarrow.csv, pyarrow.parquet
except ImportError:
    sys.exit("reading it needs Apache Arrow; run `pip install pyarrow` for " + sys.executable)
try:
    file = pyarrow.parquet.ParquetFile(pyarrow.OSFile("/dev/stdin"))
    names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    nested = any(pyarrow.types.is_nested(field.type) for field in file.schema_arrow)
    for number, batch in enumerate(file.iter_batches(8192, columns=names)):
        if nested:
            for row in batch.to_pylist():
                print(json.dumps(row, default=str))
        else:
            options = pyarrow.csv.WriteOptions(include_header=number == 0)
            pyarrow.csv.write_csv(batch, sys.stdout.buffer, options)
except Exception as error:
    sys.exit("Apache Arrow says: " + " ".join(str(error).split()))
)";

constexpr std::size_t kCopyBytes = std::size_t{64} << 10;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

class ParquetSource final : public Source {
 public:
  ParquetSource(std::unique_ptr<Source> bytes, Source* file, std::string name)
      : bytes_(std::move(bytes)),
        file_(file != nullptr && file->descriptor() >= 0 ? file : nullptr),
        name_(std::move(name)),
        messages_(Checked(std::tmpfile())) {
    // Parquet has its index at the end, so a pipe must be stored first.
    const File copy = file_ == nullptr ? Copy() : nullptr;
    Start(file_ != nullptr ? file_->descriptor() : fileno(copy.get()));
  }
  ~ParquetSource() override {
    if (child_ == 0) return;
    kill(child_, SIGKILL);
    Reap();
  }
  ParquetSource(const ParquetSource&) = delete;
  ParquetSource& operator=(const ParquetSource&) = delete;

  std::size_t Read(std::span<char> out) override {
    if (file_ != nullptr) file_->Read(out.first(0));  // This throws if reading is to stop.
    const ssize_t size = TEMP_FAILURE_RETRY(read(fileno(rows_.get()), out.data(), out.size()));
    if (size < 0) Fail(errno);
    if (size > 0 || child_ == 0 || Reap()) return static_cast<std::size_t>(size);
    std::array<char, 400> text{};
    const ssize_t length = pread(fileno(messages_.get()), text.data(), text.size() - 1, 0);
    const std::string_view message(text.data(), length > 0 ? length - 1 : 0);
    throw chainring::InvalidArgument(fmt::format(
        "{} is Parquet, and {}", name_, message.empty() ? "its reader died" : Printable(message)));
  }

 private:
  [[noreturn]] void Fail(int error) const { throw chainring::Error(CannotRead(name_, error)); }

  File Checked(std::FILE* file) const {
    if (file == nullptr) Fail(errno);
    return File(file);
  }

  File Copy() {
    File copy = Checked(std::tmpfile());
    std::vector<char> buffer(kCopyBytes);
    while (const std::size_t size = bytes_->Read(buffer)) {
      if (std::fwrite(buffer.data(), 1, size, copy.get()) != size) Fail(errno);
    }
    if (std::fflush(copy.get()) != 0) Fail(errno);
    return copy;
  }

  void Start(int input) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) Fail(errno);
    rows_ = Checked(fdopen(ends[0], "r"));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(messages_.get()), STDERR_FILENO);
    // In a group of its own, the child is out of reach of Ctrl-C, which stops training cleanly.
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const std::array<const char*, 4> words = {"python3", "-c", kScript, nullptr};
    const int error = posix_spawnp(&child_, words[0], &actions, &attributes,
                                   const_cast<char* const*>(words.data()), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error == 0) return;
    throw chainring::InvalidArgument(
        name_ + " is Parquet, and reading it needs python3, with `pip install pyarrow`");
  }

  // Returns whether the child succeeded.
  bool Reap() {
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(child_, &status, 0));
    child_ = 0;
    return status == 0;
  }

  const std::unique_ptr<Source> bytes_;
  Source* const file_;
  const std::string name_;
  const File messages_;
  File rows_;
  pid_t child_ = 0;
};

}  // namespace

std::unique_ptr<Source> ReadParquet(std::unique_ptr<Source> bytes, Source* file,
                                    const std::string& name) {
  return std::make_unique<ParquetSource>(std::move(bytes), file, name);
}

}  // namespace cr::learn
