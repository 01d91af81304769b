#pragma once

#include <filesystem>
#include <string>

#include "worker/backup/formats/file.h"

namespace cr::testing {

inline std::string ReadFile(const std::string& path) {
  const backup::File file = backup::File::Open(path);
  std::string bytes(file.Size(), '\0');
  file.ReadAt(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// Makes a new file, since truncating one makes some file systems wait for the disk.
inline void WriteFile(const std::string& path, const std::string& bytes) {
  std::filesystem::remove(path);
  backup::File::CreateNew(path).value().WriteAt(0, backup::BytesOf(bytes));
}

}  // namespace cr::testing
