#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace cr::cli {

// Answers GET and HEAD on one thread of its own, which waits for no client: libmicrohttpd, kept out
// of every other file. Destruction stops it.
class HttpServer {
 public:
  struct Page {
    unsigned status = 200;
    std::string body;
    std::string type = "text/plain; charset=utf-8";
  };
  using Handler = std::function<Page(std::string_view path)>;

  // Port 0 picks a free one.
  static Result<std::unique_ptr<HttpServer>> Start(const std::string& address, Handler handler);
  virtual ~HttpServer() = default;

  // The host as given, with the port that was bound.
  virtual const std::string& address() const = 0;
};

}  // namespace cr::cli
