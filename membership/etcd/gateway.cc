#include "membership/etcd/gateway.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

namespace cr::membership::etcd {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kQuoteBytesMax = 200;

// The gateway leaves out fields that are zero or empty, and writes 64-bit numbers as strings. The
// accessors below throw if an answer is malformed.

std::int64_t Number(const Json& object, const char* name) {
  std::int64_t number = 0;
  if (!absl::SimpleAtoi(object.value(name, "0"), &number)) throw std::invalid_argument(name);
  return number;
}

std::string Binary(const Json& object, const char* name) {
  std::string bytes;
  if (!absl::Base64Unescape(object.value(name, ""), &bytes)) throw std::invalid_argument(name);
  return bytes;
}

Revision RevisionOf(const Json& answer) {
  return Revision{Number(answer.at("header"), "revision")};
}

std::vector<Entry> EntriesOf(const Json& range) {
  std::vector<Entry> entries;
  if (!range.contains("kvs")) return entries;
  for (const Json& each : range.at("kvs")) {
    entries.push_back({Binary(each, "key"), Binary(each, "value"),
                       Revision{Number(each, "mod_revision")}, LeaseId{Number(each, "lease")}});
  }
  return entries;
}

LeaseTime LeaseOf(const Json& answer) {
  const auto seconds = [&](const char* name) {
    return std::chrono::seconds(std::clamp<std::int64_t>(Number(answer, name), 0, 1 << 30));
  };
  return {LeaseId{Number(answer, "ID")}, seconds("TTL"), seconds("grantedTTL")};
}

Json Object(const char* name, Json value) {
  Json object;
  object[name] = std::move(value);
  return object;
}

Json Keyed(const std::string& key) { return Object("key", absl::Base64Escape(key)); }

Json Ranged(const Transaction::Range& range) {
  Json object = Keyed(range.begin);
  object["range_end"] = absl::Base64Escape(range.end);
  return object;
}

Json Named(LeaseId lease) { return Object("ID", std::to_string(Raw(lease))); }

// Cuts a peer's text down to one printable line, for an error message.
std::string Quote(std::string text) {
  text.resize(std::min(text.size(), kQuoteBytesMax));
  std::erase_if(text, [](char c) { return c < ' ' || c > '~'; });
  return text;
}

// Returns the error in an answer, or null. It has a "message", and gRPC's status code:
//
//                  a plain call                    a streaming call
//   3.4 and 3.5    {"error": TEXT, "code": N}      {"error": {"grpc_code": N}}
//   3.6            {"code": N}                     {"error": {"code": N}}
const Json* ErrorIn(const Json& answer) {
  const auto nested = answer.find("error");
  if (nested != answer.end() && nested->is_object()) return &*nested;
  if (!answer.contains("code")) return nullptr;
  // 3.6 reports an unknown path in this form too, which must not pass for a lease that has ended.
  const bool unknown_path = answer.at("code") == static_cast<int>(Code::kNotFound) &&
                            answer.value("message", "") == "Not Found";
  return unknown_path ? nullptr : &answer;
}

Status Refusal(const Json& error) {
  // gRPC's status codes are the same as Abseil's.
  const Status status = FailureFromWire(error.value("code", error.value("grpc_code", 0U)),
                                        Quote(error.value("message", "")));
  const std::string message = MessageOf(status);
  if (message.find("database space exceeded") != std::string::npos) {
    return Fail(Code::kResourceExhausted,
                "it has reached its quota; compact and defragment it, and disarm its alarm");
  }
  if (absl::IsPermissionDenied(status) || absl::IsUnauthenticated(status) ||
      message.find("user name is empty") != std::string::npos) {
    return Fail(Code::kFailedPrecondition, "{}; etcd's users and roles are not supported", message);
  }
  const bool same_everywhere = absl::IsNotFound(status) || absl::IsOutOfRange(status) ||
                               absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status);
  return same_everywhere ? status : Status(Code::kUnavailable, message);
}

template <typename Parse>
auto Interpret(const Result<Http::Answer>& answer, Parse parse) -> Result<decltype(parse(Json()))> {
  if (!answer.ok()) return answer.status();
  try {
    // A streaming call may add an error of its own, on a second line.
    const std::string& body = answer->body;
    const Json json = Json::parse(body.begin(), std::find(body.begin(), body.end(), '\n'));
    if (const Json* error = ErrorIn(json)) return Refusal(*error);
    if (answer->status == 200) return parse(json);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): reported below.
  }
  return Fail(answer->status >= 500 ? Code::kUnavailable : Code::kFailedPrecondition,
              "the answer is not that of etcd's v3 JSON gateway (HTTP {}: {})", answer->status,
              Quote(answer->body));
}

}  // namespace

Gateway::Gateway(Members members, Duration timeout, std::function<bool()> wanted)
    : members_(std::move(members)),
      timeout_(timeout),
      wanted_(std::move(wanted)),
      http_(members_.options) {}

template <typename Request, typename Parse>
auto Gateway::Call(const char* path, const Request& request, Parse parse)
    -> Result<decltype(parse(request))> {
  const std::vector<std::string>& urls = members_.options.urls;
  std::atomic<std::size_t>& current = *members_.current;
  const std::string body = request.dump();
  std::vector<std::string> faults(urls.size());
  Code code = Code::kFailedPrecondition;
  const std::size_t first = current;
  for (std::size_t tried = 0; tried < urls.size(); ++tried) {
    const std::size_t member = (first + tried) % urls.size();
    const std::size_t known = current;
    // The wait ends early if another thread, with a shorter timeout, finds a member that answers.
    const auto wanted = [&] { return wanted_() && (current == known || current == member); };
    if (!wanted_()) return Fail(Code::kUnavailable, "the request to etcd was given up");
    asked_ = std::chrono::steady_clock::now();
    auto result = Interpret(http_.Post(urls[member] + path, body, timeout_, wanted), parse);
    if (result.ok()) {
      current = member;
      return result;
    }
    const Status& fault = result.status();
    faults[member] = fmt::format("etcd at {}: {}", urls[member], MessageOf(fault));
    if (absl::IsUnavailable(fault)) {
      code = Code::kUnavailable;
    } else if (!absl::IsFailedPrecondition(fault)) {
      return Status(fault.code(), faults[member]);
    }
  }
  return Status(code, absl::StrJoin(faults, "; "));
}

Result<Page> Gateway::Read(const Transaction::Range& range, std::size_t limit, Revision at) {
  Json request = Ranged(range);
  request["limit"] = std::to_string(limit);
  request["revision"] = std::to_string(Raw(at));
  return Call("/v3/kv/range", request, [](const Json& answer) {
    return Page{EntriesOf(answer), answer.value("more", false), RevisionOf(answer)};
  });
}

Result<std::optional<std::string>> Gateway::FirstKey(const std::string& begin, Revision at) {
  // To etcd, a range that ends at a zero byte has no end.
  Json request = Ranged({begin, std::string(1, '\0')});
  request["limit"] = "1";
  request["keys_only"] = true;
  request["revision"] = std::to_string(Raw(at));
  return Call("/v3/kv/range", request, [](const Json& answer) {
    const std::vector<Entry> entries = EntriesOf(answer);
    return entries.empty() ? std::nullopt : std::optional(entries.front().key);
  });
}

Result<Outcome> Gateway::Commit(const Transaction& transaction) {
  Json request;
  Json unchanged = Keyed(transaction.key);
  unchanged["target"] = "MOD";
  unchanged["mod_revision"] = std::to_string(Raw(transaction.modified));
  request["compare"].push_back(std::move(unchanged));
  if (transaction.fence) {
    Json fence = Keyed(transaction.fence->key);
    fence["target"] = "VALUE";
    fence["value"] = absl::Base64Escape(transaction.fence->value);
    request["compare"].push_back(std::move(fence));
  }
  for (const Transaction::Range& range : transaction.erases) {
    request["success"].push_back(Object("request_delete_range", Ranged(range)));
  }
  for (const Entry& entry : transaction.puts) {
    Json put = Keyed(entry.key);
    put["value"] = absl::Base64Escape(entry.value);
    put["lease"] = std::to_string(Raw(entry.lease));
    request["success"].push_back(Object("request_put", std::move(put)));
  }
  request["failure"].push_back(Object("request_range", Keyed(transaction.key)));
  return Call("/v3/kv/txn", request, [](const Json& answer) {
    Outcome outcome{answer.value("succeeded", false), RevisionOf(answer)};
    if (outcome.applied) return outcome;
    std::vector<Entry> found = EntriesOf(answer.at("responses").at(0).at("response_range"));
    if (!found.empty()) outcome.found = std::move(found.front());
    return outcome;
  });
}

Status Gateway::Compact(Revision revision) {
  const Json request = Object("revision", std::to_string(Raw(revision)));
  const Status status = Call("/v3/kv/compaction", request, RevisionOf).status();
  return absl::IsOutOfRange(status) ? Ok() : status;  // Another client has compacted further.
}

Result<LeaseTime> Gateway::Grant(std::chrono::seconds time) {
  return Call("/v3/lease/grant", Object("TTL", std::to_string(time.count())), LeaseOf);
}

Result<LeaseTime> Gateway::Renew(LeaseId lease) {
  return Call("/v3/lease/keepalive", Named(lease),
              [](const Json& answer) { return LeaseOf(answer.at("result")); });
}

Result<LeaseTime> Gateway::Inspect(LeaseId lease) {
  return Call("/v3/lease/timetolive", Named(lease), LeaseOf);
}

Status Gateway::Revoke(LeaseId lease) {
  const Status status = Call("/v3/lease/revoke", Named(lease), RevisionOf).status();
  return absl::IsNotFound(status) ? Ok() : status;
}

}  // namespace cr::membership::etcd
