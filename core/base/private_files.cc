#include "core/base/private_files.h"

#include <sys/stat.h>

#include <cerrno>

namespace cr {

namespace fs = std::filesystem;

std::error_code CreatePrivateFolder(const fs::path& path) {
  std::error_code error;
  // A path that ends in a slash has an empty last part.
  const fs::path parent = (path.has_filename() ? path : path.parent_path()).parent_path();
  if (!parent.empty()) fs::create_directories(parent, error);
  if (error || mkdir(path.c_str(), S_IRWXU) == 0) return error;
  const int cause = errno;
  if (fs::is_directory(path, error)) return {};
  return {cause == EEXIST ? ENOTDIR : cause, std::generic_category()};
}

std::error_code MakePrivate(const fs::path& path) {
  constexpr fs::perms kShared = fs::perms::group_all | fs::perms::others_all;
  std::error_code error;
  const fs::perms mode = fs::status(path, error).permissions();
  if (error || (mode & kShared) == fs::perms::none) return error;
  if ((mode & fs::perms::sticky_bit) != fs::perms::none) {
    return std::make_error_code(std::errc::operation_not_permitted);
  }
  fs::permissions(path, kShared, fs::perm_options::remove, error);
  return error;
}

}  // namespace cr
