#pragma once

#include "tests/transport/certificates.h"
#include "tests/transport/harness.h"

namespace cr::transport {

enum class Carrier {
  kTcp,
  kTls,
  kSharedKey,
  kVerbs,
  kSharedKeyOverVerbs,
  kSharedMemory,
  kSharedMemoryAfterSharedKey
};

// For what holds whatever carries the frames. loop_test.cc instantiates it.
class LoopTest : public ::testing::TestWithParam<Carrier> {
 public:
  static void TearDownTestSuite() { keeps_arena_.reset(); }

 protected:
  void SetUp() override {
    if (!verbs()) return;
    RequireDevice(host_);
    if (keeps_arena_ == nullptr) keeps_arena_ = Loop::Create(With()).value_or(nullptr);
  }

  static bool verbs() { return lends() || GetParam() == Carrier::kSharedKeyOverVerbs; }
  static bool lends() { return GetParam() == Carrier::kVerbs; }
  static bool shares_memory() {
    return GetParam() == Carrier::kSharedMemory ||
           GetParam() == Carrier::kSharedMemoryAfterSharedKey;
  }
  static bool shared_key() {
    return GetParam() == Carrier::kSharedKey || GetParam() == Carrier::kSharedKeyOverVerbs ||
           GetParam() == Carrier::kSharedMemoryAfterSharedKey;
  }
  static bool encrypted() { return shared_key() || GetParam() == Carrier::kTls; }
  static Options With() { return With(shared_key() ? "sesame" : ""); }
  static Options With(std::string secret) {
    Options options{verbs() ? Kind::kVerbs : Kind::kTcp, std::move(secret),
                    std::chrono::minutes(1)};
    if (shares_memory()) options.kind = Kind::kAuto;
    options.plaintext = !encrypted();
    options.insecure = true;
    if (GetParam() == Carrier::kTls) {
      static const std::shared_ptr<const Tls> tls = Must(Tls::Load(Authority().Issue()));
      options.tls = tls;
    }
    return options;
  }
  static Options Within(Duration connect_timeout) {
    Options options = With();
    options.connect_timeout = connect_timeout;
    return options;
  }
  std::string AnyPort() const { return host_ + ":0"; }

 private:
  // Registering it for each test would take an emulated machine seconds.
  static inline std::unique_ptr<Loop> keeps_arena_;
  std::string host_ = "127.0.0.1";
};

}  // namespace cr::transport
