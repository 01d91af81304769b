#include "transport/user_secret.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "core/base/check.h"
#include "core/base/limits.h"
#include "core/base/log.h"
#include "transport/stream/address.h"

namespace cr::transport {
namespace {

constexpr char kFile[] = "secret";
constexpr std::size_t kRandomBytes = 32;
constexpr std::size_t kSecretBytes = 2 * kRandomBytes;  // The file holds hexadecimal digits.

struct Account {
  std::string name;
  std::string home;
};

// Containers often run as a user that has no account.
Account AccountOf(uid_t user) {
  std::vector<char> buffer(16 * kKiB);
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(user, &entry, buffer.data(), buffer.size(), &found);
  if (found == nullptr) return {std::to_string(user), ""};
  return {entry.pw_name, entry.pw_dir};
}

std::string RandomHex(std::size_t bytes) {
  std::vector<unsigned char> random(bytes);
  CR_CHECK(RAND_bytes(random.data(), static_cast<int>(random.size())) == 1);
  return fmt::format("{:02x}", fmt::join(random, ""));
}

// This never returns kPermissionDenied, which is reserved for an untrustworthy file and is logged.
Status Unusable(const std::string& path, int error) {
  return Fail(error == ENOENT ? Code::kNotFound : Code::kFailedPrecondition, "{}: {}", path,
              ErrorText(error));
}

// Checks the descriptor, not the path, so that nobody can swap the file after the check.
Status CheckPrivate(int descriptor, const std::string& path, mode_t forbidden) {
  struct stat found {};
  if (fstat(descriptor, &found) != 0) return Unusable(path, errno);
  if (found.st_uid != geteuid()) {
    return Fail(Code::kPermissionDenied, "{} belongs to another user", path);
  }
  if ((found.st_mode & forbidden) != 0) {
    return Fail(Code::kPermissionDenied, "{} is open to other users (mode {:o})", path,
                found.st_mode & ACCESSPERMS);
  }
  return Ok();
}

Result<std::string> ReadIn(int folder, const std::string& path) {
  const int file = openat(folder, kFile, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
  if (file < 0) return Unusable(path, errno);
  const absl::Cleanup closer = [file] { close(file); };
  CR_RETURN_IF_ERROR(CheckPrivate(file, path, S_IRWXG | S_IRWXO));
  std::string secret(kSecretBytes, '\0');
  if (read(file, secret.data(), secret.size()) != std::ssize(secret)) {
    return Fail(Code::kPermissionDenied, "{} is damaged", path);
  }
  return secret;
}

// The file appears atomically, and link never replaces one that another process has just made.
Status CreateIn(int folder, const std::string& path) {
  const std::string draft = fmt::format("{}.{}", kFile, RandomHex(8));
  const int file = openat(folder, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return Unusable(path, errno);
  const absl::Cleanup remover = [&] {
    close(file);
    unlinkat(folder, draft.c_str(), 0);
  };
  const std::string line = RandomHex(kRandomBytes) + "\n";
  const ssize_t written = write(file, line.data(), line.size());
  if (written != std::ssize(line)) return Unusable(path, written < 0 ? errno : ENOSPC);
  if (fsync(file) != 0) return Unusable(path, errno);
  if (linkat(folder, draft.c_str(), folder, kFile, 0) != 0 && errno != EEXIST) {
    return Unusable(path, errno);
  }
  return Ok();
}

enum class IfMissing { kFail, kCreate };

Result<std::string> SecretIn(const std::string& folder_path, IfMissing missing) {
  if (missing == IfMissing::kCreate && mkdir(folder_path.c_str(), S_IRWXU) != 0 &&
      errno != EEXIST) {
    return Unusable(folder_path, errno);
  }
  // Symbolic links are refused: in /tmp, another user could plant one to choose the folder.
  const int folder = open(folder_path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (folder < 0) return Unusable(folder_path, errno);
  const absl::Cleanup closer = [folder] { close(folder); };
  CR_RETURN_IF_ERROR(CheckPrivate(folder, folder_path, S_IWGRP | S_IWOTH));
  const std::string path = folder_path + "/" + kFile;
  Result<std::string> secret = ReadIn(folder, path);
  if (missing == IfMissing::kFail || secret.status().code() != Code::kNotFound) return secret;
  CR_RETURN_IF_ERROR(CreateIn(folder, path));
  return ReadIn(folder, path);
}

Status OnlyItsOwnUser(uid_t user) {
  return Fail(Code::kUnauthenticated,
              "belongs to the user {}, and with no secret given it admits no other user; run as "
              "that user, or give the cluster and its clients a --secret-file",
              AccountOf(user).name);
}

}  // namespace

std::uint32_t FingerprintOf(const std::string& secret) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), digest.data());
  std::uint32_t fingerprint = 0;
  std::memcpy(&fingerprint, digest.data(), sizeof(fingerprint));
  return fingerprint;
}

std::vector<std::string> UserSecretFolders() {
  std::vector<std::string> folders;
  const char* const variable = std::getenv("HOME");
  for (const std::string& home :
       {AccountOf(geteuid()).home, std::string(variable == nullptr ? "" : variable)}) {
    const std::string folder = home + "/.chainring";
    if (home.starts_with('/') && std::ranges::count(folders, folder) == 0) {
      folders.push_back(folder);
    }
  }
  for (const char* shared : {"/tmp", "/dev/shm"}) {
    folders.push_back(fmt::format("{}/.chainring-{}", shared, geteuid()));
  }
  return folders;
}

const std::vector<std::string>& UserSecrets::folders() {
  if (folders_.empty()) folders_ = UserSecretFolders();
  return folders_;
}

Result<std::string> UserSecrets::ReadOrCreate() {
  std::vector<std::string> faults;
  for (const std::string& folder : folders()) {
    Result<std::string> secret = SecretIn(folder, IfMissing::kCreate);
    if (secret.ok()) return secret;
    faults.push_back(MessageOf(secret.status()));
    if (secret.status().code() == Code::kPermissionDenied) {
      Log(LogLevel::kWarning, "passing over a place for this user's secret, since {}; remove it",
          faults.back());
    }
  }
  return Fail(Code::kFailedPrecondition,
              "there is no private place for this user's secret ({}); set HOME to a folder that "
              "the user owns, or give --secret-file",
              fmt::join(faults, ", "));
}

std::optional<std::string> UserSecrets::Find(std::uint32_t fingerprint) {
  const auto known = std::ranges::find(known_, fingerprint, FingerprintOf);
  if (known != known_.end()) return *known;
  for (const std::string& folder : folders()) {
    const Result<std::string> secret = SecretIn(folder, IfMissing::kFail);
    if (secret.ok() && FingerprintOf(*secret) == fingerprint) return known_.emplace_back(*secret);
  }
  return std::nullopt;
}

Result<std::string> UserSecrets::SecretFor(const Peer& peer, bool insecure) {
  const uid_t user = peer.user.value_or(geteuid());
  // Root is trusted, since it can read the secret anyway and owns the ports that containers
  // publish.
  const bool trusted = user == geteuid() || user == 0;
  if (!peer.fingerprint) {
    if (trusted || insecure) return std::string();
    return Fail(Code::kUnauthenticated,
                "belongs to the user {} and has no secret, so it may be posing as your cluster; "
                "check the address, or give --insecure here too",
                AccountOf(user).name);
  }
  if (!peer.loopback) {
    return Fail(Code::kUnauthenticated,
                "was given no secret, and so admits only its own user, on loopback; give the "
                "cluster and its clients a --secret-file");
  }
  if (!trusted) return OnlyItsOwnUser(user);
  if (std::optional<std::string> secret = Find(*peer.fingerprint)) return *std::move(secret);
  if (user != geteuid()) return OnlyItsOwnUser(user);
  return Fail(Code::kUnauthenticated,
              "admits only its own user, whose secret is in no private file under {}; restart the "
              "cluster if that file was removed or opened to others, or give the cluster and its "
              "clients a --secret-file",
              fmt::join(folders(), ", "));
}

}  // namespace cr::transport
