// Certificates, shared keys, and what only TLS promises. LoopTest runs over it too.

#include <array>

#include "tests/transport/certificates.h"
#include "tests/transport/harness.h"
#include "tests/transport/logged.h"
#include "transport/stream/reactor.h"
#include "transport/stream/tcp.h"

namespace cr::transport {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

Options With(const Tls::Files& files) { return {.secret = "s", .tls = Must(Tls::Load(files))}; }

// Passes one connection on to a server, and keeps what the client sent. Given `tls`, it ends the
// client's TLS and begins its own.
class Relay {
 public:
  Relay(const Endpoint& server, std::shared_ptr<const Tls> tls)
      : server_(*NumericAddress(Must(ParseAddress(server.address)))), tls_(std::move(tls)) {
    CR_CHECK(acceptor_->Listen().ok());
  }

  Endpoint endpoint() const { return {acceptor_->address().ToString()}; }
  const std::string& seen() const { return seen_; }

  void Turn() {
    if (ends_[0] == nullptr && !Start()) return;
    reactor_->Wait({});
    for (const int from : {0, 1}) {
      std::array<std::byte, 4096> space;
      for (Result<std::size_t> size; (size = ends_[from]->Read(space)).ok();) {
        if (*size == 0) {
          ends_[from]->Arm();
          break;
        }
        const Bytes bytes = Bytes::Copy(std::span(space).first(*size));
        if (from == 0) seen_ += bytes.text();
        queues_[from].Append(bytes);
      }
      if (!queues_[from].empty()) queues_[from].Consume(ends_[1 - from]->Write(queues_[from]));
    }
  }

 private:
  bool Start() {
    ends_[0] = Must(acceptor_->Accept()).stream;
    if (ends_[0] == nullptr) return false;
    ends_[1] = Must(DialTcp(server_));
    if (tls_ != nullptr) {
      ends_ = {tls_->Accept(std::move(ends_[0])), tls_->Connect(std::move(ends_[1]), "127.0.0.1")};
    }
    for (const auto& end : ends_) end->Watch(*reactor_, [] {});
    return true;
  }

  SocketAddress server_;
  std::shared_ptr<const Tls> tls_;
  std::unique_ptr<Reactor> reactor_ = Must(Reactor::Create());
  std::unique_ptr<TcpAcceptor> acceptor_ =
      Must(TcpAcceptor::Bind({*NumericAddress({"127.0.0.1", 0})}));
  std::array<std::unique_ptr<Stream>, 2> ends_;  // To the client, and to the server.
  std::array<SendQueue, 2> queues_;
  std::string seen_;
};

class TlsTest : public ::testing::Test {
 protected:
  Status FailureWith(const Options& options, const std::string& listen = "127.0.0.1:0") {
    Host server(options);
    Status failure = FailureOf(client_, server.Listen(listen), {&server});
    EXPECT_THAT(server.accepted, IsEmpty());
    return failure;
  }

  Authority authority_;
  Host client_{With({.authorities = authority_.file()})};
};

TEST_F(TlsTest, TheCertificateMustBeForTheHostThatWasAskedFor) {
  const Options named = With(authority_.Issue("DNS:localhost"));
  Host server(named);
  Open(client_, server, server.Listen("localhost:0"));
  EXPECT_THAT(FailureWith(named), Fails(Code::kUnauthenticated, "IP address mismatch; reach it"));
  EXPECT_THAT(FailureWith(With(authority_.Issue("DNS:other,IP:127.0.0.1")), "localhost:0"),
              Fails(Code::kUnauthenticated, "hostname mismatch"));

  EXPECT_TRUE(named.tls->CheckOwnName("localhost").ok());
  EXPECT_THAT(named.tls->CheckOwnName("::1"), Fails(Code::kInvalidArgument, "is not for ::1"));
}

TEST_F(TlsTest, TheCertificateMustBeCurrentAndFromOurAuthority) {
  EXPECT_THAT(FailureWith(With(authority_.Issue("IP:127.0.0.1", -1))),
              Fails(Code::kUnauthenticated, "certificate has expired"));
  EXPECT_THAT(FailureWith(With(Authority().Issue())),
              Fails(Code::kUnauthenticated, "fails its check"));
}

// Connects every kind of client to every other kind of server.
void ExpectEachDisagreementToBeNamed(Kind kind, const std::string& host) {
  Authority authority;
  const std::map<std::string, Options> ends{{"certificates", With(authority.Issue("IP:" + host))},
                                            {"key", {.secret = "s"}},
                                            {"other key", {.secret = "t"}},
                                            {"plaintext", {.secret = "s", .plaintext = true}},
                                            {"no secret", {.insecure = true}}};
  struct Case {
    std::string client, server, client_says, server_says;
  };
  const std::vector<Case> cases{
      {"key", "other key", "has another secret", "has another secret"},
      {"key", "plaintext", "give --plaintext to both", "give --plaintext to both"},
      {"plaintext", "key", "give --plaintext to both", "give --plaintext to both"},
      {"key", "no secret", "has no secret", "the same --secret-file"},
      {"no secret", "key", "needs a secret", "has no secret"},
      {"key", "certificates", "give it --tls-ca", "needs a --tls-ca"},
      {"certificates", "key", "shows no certificate", "expects a certificate"},
      {"plaintext", "certificates", "needs TLS and this process has none", "give it --tls-ca"},
      {"certificates", "plaintext", "does not use TLS", "uses TLS"}};
  for (const Case& tried : cases) {
    SCOPED_TRACE(tried.client + " to " + tried.server);
    Options client_options = ends.at(tried.client);
    Options server_options = ends.at(tried.server);
    client_options.kind = server_options.kind = kind;
    Host client(client_options);
    Host server(server_options);
    const Endpoint endpoint = server.Listen(host + ":0");
    Status failure;
    std::string log = LoggedDuring([&] { failure = FailureOf(client, endpoint, {&server}); });
    // The client may be the first to know.
    RunUntil({}, [&] {
      log += LoggedDuring([&] { server.loop->RunOnce(Duration(1)); });
      return log.find("refused") != std::string::npos;
    });
    EXPECT_THAT(log, HasSubstr(tried.server_says));
    EXPECT_THAT(failure, Fails(Code::kUnauthenticated, tried.client_says));
    EXPECT_THAT(server.accepted, IsEmpty());
  }
}

TEST_F(TlsTest, EndsThatDisagreeBothSaySo) {
  ExpectEachDisagreementToBeNamed(Kind::kTcp, "127.0.0.1");
}

TEST_F(TlsTest, TheWireShowsNothingUnlessPlaintextIsAskedFor) {
  const Options guarded{.secret = "s", .read_secret = "r"};
  const Options certified = With(authority_.Issue());
  const Options plain{.secret = "s", .plaintext = true};
  for (const auto& [client_options, server_options] : {std::pair{guarded, guarded},
                                                       {{.secret = "r"}, guarded},
                                                       {certified, certified},
                                                       {plain, plain}}) {
    Host server(server_options);
    Host client(client_options);
    Relay relay(server.Listen("127.0.0.1:0"), nullptr);
    server.on_turn_end = [&] { relay.Turn(); };
    client.loop->Send(client.loop->Connect(relay.endpoint()), {.header = "the weights"});
    RunUntil({&client, &server}, [&] { return !server.frames.empty(); });
    EXPECT_EQ(relay.seen().find("the weights") != std::string::npos, client_options.plaintext);
  }
}

TEST_F(TlsTest, TheReadOnlyKeyCannotPoseAsAServer) {
  Host server({.secret = "s", .read_secret = "r"});
  Host client({.secret = "s"});
  Relay relay(server.Listen("127.0.0.1:0"), Must(Tls::FromSecrets("r", "")));
  server.on_turn_end = [&] { relay.Turn(); };
  EXPECT_THAT(FailureOf(client, relay.endpoint(), {&server}),
              Fails(Code::kUnauthenticated, "another secret"));
  EXPECT_EQ(relay.seen(), "");
}

TEST_F(TlsTest, CertificatesContradictPlaintext) {
  Options options = With(authority_.Issue());
  options.plaintext = true;
  EXPECT_THAT(Loop::Create(options).status(), Fails(Code::kInvalidArgument, "cannot go with"));
}

TEST_F(TlsTest, ARelayWithAGoodCertificateAndNoSecretGetsNowhere) {
  const Options options = With(authority_.Issue());
  Host server(options);
  Relay relay(server.Listen("127.0.0.1:0"), options.tls);
  server.on_turn_end = [&] { relay.Turn(); };
  const ConnectionId connection = client_.loop->Connect(relay.endpoint());
  client_.loop->Send(connection, {.header = "the weights"});
  RunUntil({&client_, &server}, [&] { return !client_.closed.empty() || !server.frames.empty(); });
  EXPECT_THAT(client_.closed[connection], Fails(Code::kUnauthenticated, "another secret"));
  EXPECT_THAT(server.accepted, IsEmpty());
  EXPECT_THAT(relay.seen(), HasSubstr("CHAINRNG"));
  EXPECT_THAT(relay.seen(), Not(HasSubstr("the weights")));
}

TEST_F(TlsTest, BadFilesAreNamed) {
  const Tls::Files good = authority_.Issue();
  const auto refused = [](const Tls::Files& files, const std::string& text) {
    EXPECT_THAT(Tls::Load(files).status(), Fails(Code::kInvalidArgument, text));
  };
  refused({.certificate = good.certificate}, "go together");
  refused({good.certificate + "x", good.key}, "x: no such file");
  refused({good.key, good.key}, "cannot use --tls-cert " + good.key);
  refused({good.certificate, authority_.Issue().key}, "the key of --tls-cert");
  refused({.authorities = good.key}, "cannot use --tls-ca");
  EXPECT_THAT(Listener::Create("127.0.0.1:0", {client_.loop.get()}).status(),
              Fails(Code::kInvalidArgument, "--tls-cert"));
}

TEST(VerbsAndTls, EndsThatDisagreeBothSaySo) {
  std::string host;
  RequireDevice(host);
  if (!host.empty()) ExpectEachDisagreementToBeNamed(Kind::kVerbs, host);
}

TEST(VerbsAndTls, IsChosenWithKeysOrCertificatesAndLendsNothing) {
  std::string host;
  RequireDevice(host);
  if (host.empty()) return;
  for (const Options& options : {Options{.secret = "s"}, With(Authority().Issue("IP:" + host))}) {
    Host server(options);
    Options insisting = options;
    insisting.kind = Kind::kVerbs;  // On one machine, kAuto would choose shared memory.
    Host client(insisting);
    const ConnectionId connection = Open(client, server, server.Listen(host + ":0"));
    EXPECT_TRUE(client.loop->UsesVerbs(connection));
    const Tally before = Tally::Now();
    client.loop->Send(connection, Numbered(1, 5, kMiB));
    RunUntil({&client, &server}, [&] { return !server.frames.empty(); });
    EXPECT_TRUE(IsNumbered(server.frames[0], 1, 5, kMiB));
    EXPECT_EQ((Tally::Now() - before).reads, 0);
  }
}

}  // namespace
}  // namespace cr::transport
