#include "server/reads/freshness.h"

#include <algorithm>
#include <utility>

namespace cr::server {

void Freshness::Reconfigure(const Chain& chain, ServerId self) {
  if (std::exchange(epoch_, replica_.epoch()) == replica_.epoch()) return;
  deferred_.clear();
  others_.clear();
  for (const Member& member : chain.members) {
    if (member.server != self) others_.push_back(member.server);
  }
  unanswered_ = others_;
}

void Freshness::Clear() {
  confirmed_.reset();
  pending_.reset();
}

void Freshness::Mark(Duration now) {
  CR_CHECK(CanMark());
  pending_ = {now, replica_.Latest()};
  ++number_;
  unanswered_ = others_;
}

void Freshness::Ask(const std::vector<TableId>& tables_read_here) {
  if (!pending_) return;
  for (const ServerId member : unanswered_) {
    send_(member, {epoch_, replication::MarkRequest{number_, pending_->index, tables_read_here}});
  }
}

bool Freshness::TryConfirm() {
  if (!pending_ || !unanswered_.empty()) return false;
  // A follower has the head's word for the commit. A new head may not have heard of a commit that
  // it was told of here.
  const DeltaIndex committed =
      std::max(replica_.known_committed().index, confirmed_ ? confirmed_->index : DeltaIndex{});
  if (replica_.head() && committed < pending_->index) return false;
  confirmed_ = std::exchange(pending_, std::nullopt);
  return true;
}

void Freshness::OnRequest(ServerId from, Epoch epoch, const replication::MarkRequest& request) {
  const bool member = replica_.in_sync() || replica_.joiner();
  if (epoch != epoch_ || !member || std::ranges::find(others_, from) == others_.end()) return;
  if (replica_.head()) {
    deferred_[from] = {request.number, request.index};
  } else {
    send_(from, {epoch_, replication::MarkReply{request.number}});
  }
}

void Freshness::OnReply(ServerId from, Epoch epoch, const replication::MarkReply& reply) {
  if (epoch == epoch_ && reply.number == number_) std::erase(unanswered_, from);
}

void Freshness::AnswerCommitted() {
  std::erase_if(deferred_, [&](const auto& entry) {
    const auto& [member, request] = entry;
    if (replica_.known_committed().index < request.index) return false;
    send_(member, {epoch_, replication::MarkReply{request.number}});
    return true;
  });
}

}  // namespace cr::server
