#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "learn/text/source.h"

namespace cr::learn {

// A regular file that is read at any place, up to the size that it had when it was opened. Throws
// InvalidArgument if it cannot be opened or has shrunk, and Error if a read fails.
class OpenFile {
 public:
  explicit OpenFile(const std::string& path);
  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  // Printable.
  const std::string& name() const { return name_; }
  std::uint64_t size() const { return size_; }
  // Differs once the file has been written again.
  std::int64_t modified_ns() const { return modified_ns_; }

  // Returns fewer bytes only at the end of the file.
  std::string ReadAt(std::uint64_t offset, std::size_t bytes) const;
  // The OpenFile must outlive the returned source.
  std::unique_ptr<Source> Range(std::uint64_t begin, std::uint64_t end, StopCheck stop) const;

  // Returns whether some process is known to have the file open for writing. The kernel tells only
  // on a local file system, and only the file's owner or root.
  bool HasWriter() const;

 private:
  class RangeSource;
  void Fill(std::uint64_t offset, std::span<char> out) const;

  std::string name_;
  int fd_;
  std::uint64_t size_ = 0;
  std::int64_t modified_ns_ = 0;
};

}  // namespace cr::learn
