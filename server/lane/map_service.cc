#include "server/lane/map_service.h"

#include <string>

#include "core/map/map_codec.h"
#include "core/proto/manager.pb.h"
#include "server/frontend/slices.h"
#include "server/lane/hello.h"

namespace cr::server {

void SendFullMap(ConnectionId client, const ClusterMap& map, Network& network) {
  network.Send(client,
               {FrameType::kMapUpdate, map.version, std::string(EncodeUpdate({}, map).text())});
}

Status AnswerForManager(ConnectionId client, const Frame& frame, const ClusterMap& map,
                        std::string_view address, Network& network) {
  pb::Request request;
  if (!ParseHeader(frame, request)) return Malformed("request");
  pb::Response response;
  response.set_id(request.id());
  if (request.has_create_table() && request.create_table().spec().staged_by() == 0) {
    response.set_table(Raw(map.TableNamed(request.create_table().spec().name())));
  }
  if (response.table() == 0 && !request.sync().any_map()) {
    response.set_code(static_cast<std::uint32_t>(Code::kUnimplemented));
    response.set_message(MessageOf(NotAManager(address)));
  }
  network.Send(client, MakeFrame(FrameType::kResponse, map.version, response));
  return Ok();
}

}  // namespace cr::server
