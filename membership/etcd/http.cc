#include "membership/etcd/http.h"

#include <curl/curl.h>

#include <array>
#include <string_view>

#include "core/base/check.h"
#include "core/base/limits.h"

namespace cr::membership::etcd {
namespace {

constexpr std::size_t kAnswerBytesMax = 128 * kMiB;
constexpr int kPollMilliseconds = 20;

std::size_t Collect(char* data, std::size_t, std::size_t size, void* body) {
  std::string& text = *static_cast<std::string*>(body);
  if (text.size() + size > kAnswerBytesMax) return 0;
  text.append(data, size);
  return size;
}

Status Explain(CURLcode code, std::string_view detail) {
  if (detail.empty()) detail = curl_easy_strerror(code);
  const auto says = [&](std::string_view words) { return detail.find(words) != detail.npos; };
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    return Fail(Code::kFailedPrecondition, "{}; check --etcd-ca-file and the host's name", detail);
  }
  // Newer releases of libcurl have a general code for a key that they cannot use.
  const bool own_files = code == CURLE_SSL_CERTPROBLEM || says("private key");
  if (own_files || (says("alert") && (says("certificate") || says(" ca")))) {
    return Fail(Code::kFailedPrecondition, "{}; check --etcd-cert-file and --etcd-key-file",
                detail);
  }
  // libcurl's details for these two include timings, so each repeat would be logged as a new fault.
  if (code == CURLE_OPERATION_TIMEDOUT) return Fail(Code::kUnavailable, "no answer in time");
  if (code == CURLE_COULDNT_CONNECT) return Fail(Code::kUnavailable, "cannot connect");
  if (code == CURLE_GOT_NOTHING || code == CURLE_SSL_CONNECT_ERROR) {
    return Fail(Code::kUnavailable, "{}; if this lasts, check http:// against https://", detail);
  }
  return Fail(Code::kUnavailable, "{}", detail);
}

}  // namespace

struct Http::Handles {
  CURLM* multi = curl_multi_init();
  CURL* easy = curl_easy_init();
  curl_slist* headers = nullptr;
  std::array<char, CURL_ERROR_SIZE> error{};
};

Http::Http(const EtcdOptions& options) {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  handles_ = std::make_unique<Handles>();
  CURL* easy = handles_->easy;
  CR_CHECK(kStarted == CURLE_OK && easy != nullptr && handles_->multi != nullptr);
  // The last header makes a member that is cut off from its quorum fail the request at once.
  for (const char* header :
       {"Content-Type: application/json", "Expect:", "Grpc-Metadata-Hasleader: true"}) {
    handles_->headers = curl_slist_append(handles_->headers, header);
  }
  curl_easy_setopt(easy, CURLOPT_HTTPHEADER, handles_->headers);
  curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  curl_easy_setopt(easy, CURLOPT_PROXY, "");  // Ignore any proxy in the environment.
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, handles_->error.data());
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, Collect);
  curl_easy_setopt(easy, CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
  curl_easy_setopt(easy, CURLOPT_CA_CACHE_TIMEOUT, 0L);
  if (!options.ca_file.empty()) {
    curl_easy_setopt(easy, CURLOPT_CAINFO, options.ca_file.c_str());
    curl_easy_setopt(easy, CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }
  if (!options.cert_file.empty()) {
    curl_easy_setopt(easy, CURLOPT_SSLCERT, options.cert_file.c_str());
    curl_easy_setopt(easy, CURLOPT_SSLKEY, options.key_file.c_str());
  }
}

Http::~Http() {
  curl_easy_cleanup(handles_->easy);
  curl_multi_cleanup(handles_->multi);
  curl_slist_free_all(handles_->headers);
}

Result<Http::Answer> Http::Post(const std::string& url, const std::string& body, Duration timeout,
                                const std::function<bool()>& wanted) {
  CURL* easy = handles_->easy;
  CURLM* multi = handles_->multi;
  Answer answer;
  handles_->error[0] = '\0';
  curl_easy_setopt(easy, CURLOPT_URL, url.c_str());
  curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE, static_cast<long>(body.size()));
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &answer.body);
  curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, static_cast<long>(timeout.count() / 1000));

  curl_multi_add_handle(multi, easy);
  int running = 0;
  while (curl_multi_perform(multi, &running) == CURLM_OK && running != 0 && wanted()) {
    curl_multi_poll(multi, nullptr, 0, kPollMilliseconds, nullptr);
  }
  int queued = 0;
  const CURLMsg* done = curl_multi_info_read(multi, &queued);
  const CURLcode code = done == nullptr ? CURLE_OPERATION_TIMEDOUT : done->data.result;
  curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &answer.status);
  curl_multi_remove_handle(multi, easy);
  if (code != CURLE_OK) return Explain(code, handles_->error.data());
  return answer;
}

}  // namespace cr::membership::etcd
