#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/base/status.h"
#include "core/base/types.h"
#include "membership/etcd/options.h"

namespace cr::membership::etcd {

// Blocking HTTP requests through libcurl, which keeps connections open. For one thread at a time.
class Http {
 public:
  struct Answer {
    long status = 0;
    std::string body;
  };

  // Uses the TLS files of `options`, which are read anew for each connection.
  explicit Http(const EtcdOptions& options);
  ~Http();

  // Fails with kFailedPrecondition if TLS is set up wrongly at either end, and otherwise with
  // kUnavailable, also soon after `wanted` turns false. A failed request may still take effect.
  Result<Answer> Post(const std::string& url, const std::string& body, Duration timeout,
                      const std::function<bool()>& wanted);

 private:
  struct Handles;
  std::unique_ptr<Handles> handles_;
};

}  // namespace cr::membership::etcd
