#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "transport/event_loop.h"

namespace cr::transport {

// Takes the peers of one Acceptor through their handshakes, and hands them to their lanes. It works
// within the turns of the first lane, and takes only a small share of each, however many knock.
class Door final : public EventLoop::Guest {
 public:
  struct Crowding {
    std::size_t strangers_max;  // How many peers may be in their handshake at once.
    Duration patience;          // How long one may keep us waiting while others want its place.
  };
  // Counts the connections that the doors of one Listener have let in: each holds the token.
  struct Seats {
    std::shared_ptr<const void> token = std::make_shared<char>();
    std::uint32_t most = 0;

    std::uint32_t taken() const { return static_cast<std::uint32_t>(token.use_count() - 1); }
  };

  // `seats` must outlive it. Peers must have `user_secret`, unless that is empty.
  Door(std::unique_ptr<Acceptor> acceptor, std::vector<EventLoop*> lanes, Crowding crowding,
       const Seats& seats, std::string user_secret);
  ~Door() override;

  Status Open();
  void OnTurn() override;

 private:
  struct Stranger;
  using Place = std::list<Stranger>::iterator;
  struct Stranger {
    Connection connection;
    Duration since;
    Duration excused{};  // How long it has had to wait for us.
    Duration ready_since{};
    bool ready = false;  // In ready_.
  };

  void Admit();
  void Add(Accepted accepted);
  // Drops the oldest stranger, if it has used up our patience.
  bool MakeRoom();
  void MarkReady(Place stranger);
  // True when we are done with it.
  bool Serve(Connection& connection);
  void Remove(Place stranger);
  void Complain(const std::string& line);

  std::unique_ptr<Acceptor> acceptor_;
  std::unique_ptr<Reactor::Watcher> watcher_;
  std::vector<EventLoop*> lanes_;
  EventLoop& home_;
  Crowding crowding_;
  const Seats& seats_;
  std::string user_secret_;
  std::list<Stranger> strangers_;  // Oldest first.
  std::list<Place> ready_;
  bool knocked_ = false;
  Duration paused_until_{};
  Duration quiet_until_{};
};

}  // namespace cr::transport
