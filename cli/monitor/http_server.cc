#include "cli/monitor/http_server.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <sys/socket.h>

#include <cerrno>
#include <deque>
#include <exception>
#include <utility>

#include "transport/stream/address.h"
#include "transport/stream/tcp.h"

namespace cr::cli {
namespace {

// A newcomer beyond this many displaces the oldest, so those who stall cannot keep anybody out.
constexpr unsigned kClientsMax = 32;
constexpr unsigned kSilenceSeconds = 10;

class Server final : public HttpServer {
 public:
  explicit Server(Handler handler) : handler_(std::move(handler)) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() override {
    if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
  }

  Status Listen(const std::string& address) {
    Result<transport::HostPort> wanted = transport::ParseAddress(address);
    if (!wanted.ok()) return wanted.status();
    const auto resolved = transport::Resolve(*wanted);
    if (!resolved.ok()) return resolved.status();
    const auto acceptor = transport::TcpAcceptor::Bind(*resolved);
    if (!acceptor.ok()) return acceptor.status();
    CR_RETURN_IF_ERROR((*acceptor)->Listen());
    wanted->port = (*acceptor)->address().port();
    address_ = wanted->ToString();

    // The library closes the descriptor that it is given.
    const int socket = fcntl((*acceptor)->descriptor(), F_DUPFD_CLOEXEC, 0);
    if (socket < 0) return Fail(Code::kUnavailable, "{}", transport::ErrorText(errno));
    daemon_ = MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr, nullptr,
                               &OnRequest, this, MHD_OPTION_LISTEN_SOCKET, socket,
                               MHD_OPTION_CONNECTION_LIMIT, 2 * kClientsMax,
                               MHD_OPTION_CONNECTION_TIMEOUT, kSilenceSeconds,
                               MHD_OPTION_NOTIFY_CONNECTION, &OnConnection, this, MHD_OPTION_END);
    return daemon_ != nullptr ? Ok() : Fail(Code::kUnavailable, "the HTTP server did not start");
  }

  const std::string& address() const override { return address_; }

 private:
  static void OnConnection(void* self, MHD_Connection* connection, void** /*context*/,
                           MHD_ConnectionNotificationCode what) {
    std::deque<MHD_Connection*>& clients = static_cast<Server*>(self)->clients_;
    if (what == MHD_CONNECTION_NOTIFY_CLOSED) {
      std::erase(clients, connection);
      return;
    }
    clients.push_back(connection);
    if (clients.size() <= kClientsMax) return;
    shutdown(
        MHD_get_connection_info(clients.front(), MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        SHUT_RDWR);
    clients.pop_front();
  }

  static MHD_Result OnRequest(void* self, MHD_Connection* connection, const char* path,
                              const char* method, const char* /*version*/, const char* /*upload*/,
                              std::size_t* /*upload_size*/, void** /*context*/) {
    Page page = static_cast<Server*>(self)->PageFor(method, path);
    MHD_Response* response =
        MHD_create_response_from_buffer(page.body.size(), page.body.data(), MHD_RESPMEM_MUST_COPY);
    if (response == nullptr) return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, page.type.c_str());
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    // A connection that was kept would soon be the oldest.
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    const MHD_Result queued = MHD_queue_response(connection, page.status, response);
    MHD_destroy_response(response);
    return queued;
  }

  Page PageFor(std::string_view method, std::string_view path) const {
    if (method != MHD_HTTP_METHOD_GET && method != MHD_HTTP_METHOD_HEAD) {
      return {MHD_HTTP_METHOD_NOT_ALLOWED, "only GET and HEAD are served\n"};
    }
    try {
      return handler_(path);
    } catch (const std::exception& error) {
      return {MHD_HTTP_INTERNAL_SERVER_ERROR, std::string(error.what()) + "\n"};
    }
  }

  const Handler handler_;
  std::string address_;
  std::deque<MHD_Connection*> clients_;  // Oldest first. Only for the library's thread.
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& address, Handler handler) {
  auto server = std::make_unique<Server>(std::move(handler));
  CR_RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace cr::cli
