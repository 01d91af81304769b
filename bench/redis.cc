// Runs the workload `serve` on Redis, with one MGET for each pull and one MSET for each push. A key
// is its 8 bytes, and a value is a row's floats. The client speaks RESP itself, and allocates
// nothing for a reply, so that no library holds Redis back.
//
// Usage: chainring_redis PORT|SOCKET idle|train serve SECONDS IN_FLIGHT [KEYS]

#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>

#include <fmt/core.h>

#include "bench/baseline.h"
#include "cli/bench/serving.h"

namespace cr::bench {
namespace {

// These are the program's first two arguments.
std::string_view place;
bool trains = false;

int Dial() {
  if (place.starts_with('/')) {
    const int fd = Checked(socket(AF_UNIX, SOCK_STREAM, 0), "socket");
    sockaddr_un address{.sun_family = AF_UNIX};
    place.copy(address.sun_path, sizeof address.sun_path - 1);
    Checked(connect(fd, reinterpret_cast<sockaddr*>(&address), sizeof address), "connect");
    return fd;
  }
  const int fd = Checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  sockaddr_in address{.sin_family = AF_INET,
                      .sin_port = htons(static_cast<std::uint16_t>(std::stoi(std::string(place)))),
                      .sin_addr = {htonl(INADDR_LOOPBACK)}};
  Checked(connect(fd, reinterpret_cast<sockaddr*>(&address), sizeof address), "connect");
  const int on = 1;
  Checked(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  return fd;
}

class RedisStore final : public Store {
 public:
  RedisStore(std::uint32_t dim, std::uint32_t in_flight)
      : row_bytes_(dim * sizeof(float)),
        row_head_(fmt::format("${}\r\n", row_bytes_)),
        slots_(in_flight) {}
  RedisStore(const RedisStore&) = delete;
  ~RedisStore() override { close(fd_); }

  void StartPull(std::size_t slot, const Batch& batch) override {
    request_ = fmt::format("*{}\r\n$4\r\nMGET\r\n", 1 + batch.keys.size());
    for (const Key& key : batch.keys) Append("$8\r\n", &key, sizeof key);
    slots_[slot].resize(batch.values.size());
    Send();
  }

  void StartPush(std::size_t slot, const Batch& batch) override {
    request_ = fmt::format("*{}\r\n$4\r\nMSET\r\n", 1 + 2 * batch.keys.size());
    for (std::size_t i = 0; i < batch.keys.size(); ++i) {
      Append("$8\r\n", &batch.keys[i], sizeof(Key));
      Append(row_head_, &batch.values[i * row_bytes_ / sizeof(float)], row_bytes_);
    }
    slots_[slot].clear();
    Send();
  }

  std::span<const float> Wait(std::size_t slot) override {
    std::vector<float>& rows = slots_[slot];
    const std::size_t count = rows.size() * sizeof(float) / row_bytes_;
    Expect(rows.empty() ? "+OK\r\n" : fmt::format("*{}\r\n", count));
    for (std::size_t i = 0; i < count; ++i) {
      Expect(row_head_);
      std::memcpy(&rows[i * row_bytes_ / sizeof(float)], Take(row_bytes_ + 2).data(), row_bytes_);
    }
    return rows;
  }

 private:
  void Append(std::string_view head, const void* data, std::size_t size) {
    request_.append(head).append(static_cast<const char*>(data), size).append("\r\n");
  }

  void Send() const {
    for (std::string_view rest = request_; !rest.empty();) {
      rest.remove_prefix(Checked(send(fd_, rest.data(), rest.size(), MSG_NOSIGNAL), "send"));
    }
  }

  std::string_view Take(std::size_t size) {
    while (end_ - begin_ < size) {
      std::memmove(received_.data(), &received_[begin_], end_ - begin_);
      end_ -= std::exchange(begin_, 0);
      const int got = Checked(read(fd_, &received_[end_], received_.size() - end_), "read");
      if (got == 0) throw std::runtime_error("Redis closed the connection");
      end_ += got;
    }
    return {&received_[std::exchange(begin_, begin_ + size)], size};
  }

  void Expect(std::string_view text) {
    if (Take(text.size()) != text) throw std::runtime_error("Redis lacks a row, or gave an error");
  }

  const int fd_ = Dial();
  const std::size_t row_bytes_;
  const std::string row_head_;
  std::vector<std::vector<float>> slots_;
  std::string request_;
  std::string received_ = std::string(std::size_t{1} << 20, '\0');
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

void Main(const Arguments& arguments) {
  if (arguments.kind != Kind::kServe) throw std::invalid_argument("the workload must be serve");
  const Workload workload(arguments.kind, arguments.keys, KeyOrder::kAny);
  const std::atomic<bool> never = false;
  RedisStore written(workload.dim(), kTrainerInFlight);
  RedisStore read(workload.dim(), arguments.in_flight);
  Run writer(workload, written, kTrainerInFlight, never);
  Run reader(workload, read, arguments.in_flight, never);
  PrintLine(writer.Fill().JsonMembers());
  while (reader.AwaitCue()) {
    PrintLine(Serve(reader, trains ? &writer : nullptr, arguments.length, 0).JsonMembers());
  }
}

}  // namespace
}  // namespace cr::bench

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("usage: chainring_redis PORT|SOCKET idle|train serve SECONDS IN_FLIGHT [KEYS]\n",
               stderr);
    return 2;
  }
  cr::bench::place = argv[1];
  cr::bench::trains = std::string_view(argv[2]) == "train";
  return cr::bench::BaselineMain(argc - 2, argv + 2, cr::bench::Main);
}
