#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

struct XXH3_state_s;

// Files that must be complete. Failures are thrown as chainring::Error, with the file's name and
// the system's reason; a path that does not exist is an InvalidArgument.
namespace cr::backup {

template <typename Items>
std::span<const std::byte> BytesOf(const Items& items) {
  return std::as_bytes(std::span(items));
}

class File {
 public:
  // Only a regular file.
  static File Open(const std::filesystem::path& path);
  // Nothing if the name is taken.
  static std::optional<File> CreateNew(const std::filesystem::path& path);
  // Has no name, and so vanishes however the process ends. Messages call it `name`.
  static File Scratch(const std::filesystem::path& folder, std::string name);

  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)), name_(std::move(other.name_)) {}
  ~File();

  const std::string& name() const { return name_; }  // Printable.
  std::uint64_t Size() const;
  // Fills all of `out`.
  void ReadAt(std::uint64_t offset, std::span<std::byte> out) const;
  void WriteAt(std::uint64_t offset, std::span<const std::byte> bytes);
  // Frees the disk space of these bytes, where the file system can.
  void Release(std::uint64_t offset, std::uint64_t size);
  void Sync();

 private:
  friend class NewFile;
  friend void SyncFolder(const std::filesystem::path& folder);
  File(int fd, std::string name) : fd_(fd), name_(std::move(name)) {}

  int fd_;
  std::string name_;
};

void SyncFolder(const std::filesystem::path& folder);
void Rename(const std::filesystem::path& from, const std::filesystem::path& to);

// A file that replaces `path` atomically once it is complete, and otherwise leaves no trace.
class NewFile {
 public:
  explicit NewFile(const std::filesystem::path& path);
  NewFile(const NewFile&) = delete;
  ~NewFile();

  File& file() { return *file_; }
  std::filesystem::path folder() const { return path_.parent_path(); }
  // Durable once it returns.
  void Commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  bool named_ = false;  // It lies at `temporary_`.
  std::optional<File> file_;
};

// XXH3, of 64 bits and with no seed.
class Checksum {
 public:
  Checksum();
  static std::uint64_t Of(std::span<const std::byte> bytes);

  void Add(std::span<const std::byte> bytes);
  std::uint64_t value() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace cr::backup
