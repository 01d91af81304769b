#include "membership/etcd/options.h"

#include <cerrno>
#include <fstream>
#include <string_view>
#include <system_error>

#include "transport/stream/address.h"

namespace cr::membership {
namespace {

Result<std::string> NormalizedUrl(const std::string& url, bool has_tls_files) {
  if (url.find('@') != std::string::npos) {
    return Fail(Code::kInvalidArgument,
                "--etcd takes no user or password; use --etcd-cert-file and --etcd-key-file");
  }
  std::string scheme = has_tls_files ? "https" : "http";
  std::string rest = url;
  if (const std::size_t end = url.find("://"); end != std::string::npos) {
    scheme = url.substr(0, end);
    rest = url.substr(end + 3);
  }
  if (rest.ends_with('/')) rest.pop_back();
  if ((scheme != "http" && scheme != "https") || rest.find_first_of("/?# ") != std::string::npos ||
      !transport::ParseAddress(rest).ok()) {
    return Fail(Code::kInvalidArgument,
                "--etcd: expected http://HOST:PORT or https://HOST:PORT, but got '{}'", url);
  }
  if (has_tls_files && scheme == "http") {
    return Fail(Code::kInvalidArgument, "--etcd: {} would not use the TLS files; write https://",
                url);
  }
  return scheme + "://" + rest;
}

Status CheckReadable(std::string_view flag, const std::string& path) {
  if (path.empty() || std::ifstream(path)) return Ok();
  return Fail(Code::kInvalidArgument, "{}: cannot read {}: {}", flag, path,
              std::generic_category().message(errno));
}

}  // namespace

Result<EtcdOptions> Normalized(EtcdOptions options) {
  if (options.urls.empty()) {
    if (options == EtcdOptions{}) return options;
    return Fail(Code::kInvalidArgument, "the --etcd-* flags have a meaning only with --etcd");
  }
  if (options.cert_file.empty() != options.key_file.empty()) {
    return Fail(Code::kInvalidArgument, "give both --etcd-cert-file and --etcd-key-file");
  }
  CR_RETURN_IF_ERROR(CheckReadable("--etcd-ca-file", options.ca_file));
  CR_RETURN_IF_ERROR(CheckReadable("--etcd-cert-file", options.cert_file));
  CR_RETURN_IF_ERROR(CheckReadable("--etcd-key-file", options.key_file));
  for (std::string& url : options.urls) {
    const Result<std::string> normal =
        NormalizedUrl(url, !options.ca_file.empty() || !options.cert_file.empty());
    if (!normal.ok()) return normal.status();
    url = *normal;
  }
  while (options.prefix.ends_with('/')) options.prefix.pop_back();
  // A colon separates the prefix from the key, so that no cluster's keys lie among another's.
  if (options.prefix.empty() || options.prefix.find(':') != std::string::npos) {
    return Fail(Code::kInvalidArgument,
                "--etcd-prefix must be a name without a colon, such as /chainring");
  }
  if (options.lease < std::chrono::seconds(2)) {
    return Fail(Code::kInvalidArgument, "--etcd-lease must be at least 2 seconds");
  }
  return options;
}

}  // namespace cr::membership
