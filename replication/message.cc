#include "replication/message.h"

namespace cr::replication {

Direction DirectionOf(const Message& message) {
  return std::visit([]<typename Content>(const Content&) { return Content::kDirection; },
                    message.content);
}

}  // namespace cr::replication
