#include <cerrno>
#include <cstdio>

#include "core/base/limits.h"
#include "transport/loop.h"
#include "transport/stream/address.h"

namespace cr::transport {

Result<std::string> ReadSecretFile(const std::string& path) {
  constexpr std::size_t kSecretBytesMin = 16;
  constexpr std::size_t kSecretBytesMax = 64 * kKiB;
  std::string secret(kSecretBytesMax + 1, '\0');
  std::FILE* file = std::fopen(path.c_str(), "re");
  int error = file == nullptr ? errno : 0;
  if (file != nullptr) {
    secret.resize(std::fread(secret.data(), 1, secret.size(), file));
    if (std::ferror(file) != 0) error = errno;
    std::fclose(file);
  }
  if (error != 0) {
    return Fail(Code::kInvalidArgument, "cannot read the secret file {}: {}; check --secret-file",
                path, ErrorText(error));
  }
  if (secret.size() > kSecretBytesMax) {
    return Fail(Code::kInvalidArgument, "the secret file {} is over {} KiB; check --secret-file",
                path, kSecretBytesMax / kKiB);
  }
  const std::size_t size = secret.find_last_not_of(" \t\n\v\f\r") + 1;
  // A short secret is refused, because one recorded handshake lets an attacker test guesses
  // offline.
  if (size < kSecretBytesMin) {
    return Fail(Code::kInvalidArgument,
                "the secret in {} has {} bytes, and needs at least {}; make one with `openssl rand "
                "-hex 32`",
                path, size, kSecretBytesMin);
  }
  return secret.substr(0, size);
}

}  // namespace cr::transport
