#pragma once

#include <filesystem>
#include <system_error>

// Files and folders that no other user of the machine may read or change, whatever the umask.
namespace cr {

// Creates a folder for its user alone, and any missing parents with the usual mode. A folder that
// exists is left as it is.
std::error_code CreatePrivateFolder(const std::filesystem::path& path);

// Takes every permission from the group and from others. Fails with operation_not_permitted on
// another user's file, and on a sticky folder such as /tmp, which is meant to be shared.
std::error_code MakePrivate(const std::filesystem::path& path);

}  // namespace cr
