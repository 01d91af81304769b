#pragma once

#include <memory>
#include <string>

#include "tests/support/temp_dir.h"
#include "transport/stream/tls.h"

namespace cr::transport {

// A new certificate authority, whose files last as long as it does.
class Authority {
 public:
  Authority();

  std::string file() const { return dir_ / "ca.pem"; }
  // `names` is a subjectAltName. The certificate ends `days` from now, which may be in the past.
  Tls::Files Issue(const std::string& names = "IP:127.0.0.1", int days = 1);

 private:
  struct Identity;

  testing::TempDir dir_;
  std::shared_ptr<const Identity> own_;
  int issued_ = 0;
};

}  // namespace cr::transport
