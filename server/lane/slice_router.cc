#include "server/lane/slice_router.h"

#include <utility>

#include "core/base/limits.h"
#include "core/base/probe.h"

namespace cr::server {

ArcState* SliceRouter::LedState(ArcId id) {
  Arc* arc = arcs_.Find(id);
  return arc != nullptr && arc->leads() ? &arc->contents() : nullptr;
}

ArcState* SliceRouter::InSyncState(ArcId id) {
  Arc* arc = arcs_.Find(id);
  return arc != nullptr && arc->replica().in_sync() ? &arc->contents() : nullptr;
}

void SliceRouter::OnWrite(ArcId arc, Write write) {
  if (Head* head = HeadOrRedirect(arc, write.origin)) head->OnWrite(std::move(write));
}

void SliceRouter::OnRead(ArcId arc, Read read) {
  if (read.max_age) {
    if (InSyncState(arc) == nullptr) return replies_.NotHead(read.origin);
    return arcs_.Find(arc)->OnReplicaRead(std::move(read));
  }
  Head* head = HeadOrRedirect(arc, read.origin);
  if (head == nullptr) return;
  if (manager_.since_poll() < map_.settings().failure_timeout || ChainConfirms(arc)) {
    return head->OnRead(std::move(read));
  }
  Reached(Probe::kHeadInDoubt);
  replies_.NotHead(read.origin);
}

void SliceRouter::OnVerify(ArcId arc, const Origin& origin) {
  if (Head* head = HeadOrRedirect(arc, origin)) head->OnVerify(origin);
}

void SliceRouter::OnTick() {
  if (manager_.since_poll() <= 2 * kPingInterval) return;
  for (const auto& [id, arc] : arcs_) {
    if (arc->leads()) ChainConfirms(id);
  }
}

Head* SliceRouter::HeadOrRedirect(ArcId id, const Origin& origin) {
  Arc* arc = arcs_.Find(id);
  Head* head = arc == nullptr ? nullptr : arc->TouchHead();
  if (head == nullptr) replies_.NotHead(origin);
  return head;
}

bool SliceRouter::ChainConfirms(ArcId arc) {
  bool all = true;
  for (const Member& member : map_.chain(arc).members) {
    // No member is skipped, because the call also starts asking that member.
    if (member.server != self_.server) all = peers_.Confirms(member.server, arc) && all;
  }
  return all;
}

}  // namespace cr::server
