#pragma once

#include <memory>

#include "core/map/cluster_map.h"
#include "server/frontend/replies.h"
#include "server/frontend/slices.h"

namespace cr::server {

// Turns clients' frames into slices, trusting nothing in them. A slice that reaches the Sink has
// been admitted, is for a table in the map, and, unless it is a Write with a refusal, has keys and
// values that Rows can take. All others are answered here.
class Requests {
 public:
  class Sink {
   public:
    virtual ~Sink() = default;
    virtual void OnWrite(ArcId arc, Write write) = 0;
    virtual void OnRead(ArcId arc, Read read) = 0;
    virtual void OnVerify(ArcId arc, const Origin& origin) = 0;
  };

  Requests(const ClusterMap& map, Replies& replies, Sink& sink);
  ~Requests();

  // For a Push, a Pull or a Query. An error means that the frame is malformed.
  Status OnFrame(ConnectionId connection, const Frame& frame);

 private:
  struct Headers;

  Status OnPush(ConnectionId connection, const Frame& frame);
  Status SendBack(ConnectionId connection);
  Status OnPull(ConnectionId connection, const Frame& frame);
  Status OnQuery(ConnectionId connection, const Frame& frame);
  // Returns the size of the answer.
  std::size_t Submit(ArcId arc, Read read);
  bool Admit(const Origin& origin);

  const ClusterMap& map_;
  Replies& replies_;
  Sink& sink_;
  std::unique_ptr<Headers> headers_;
};

// The refusal of any slice for a table that the map no longer lists.
Status TableDropped();
// That of whatever a peer with the read-only secret may not do.
Status ReadOnly();

}  // namespace cr::server
