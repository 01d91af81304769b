#include "worker/pslite/pairs.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>

#include "worker/pslite/nodes.h"

namespace cr::pslite {
namespace {

template <typename T>
Bytes BytesOf(const ps::SArray<T>& array) {
  return {array.ptr(), reinterpret_cast<const std::byte*>(array.data()), array.size() * sizeof(T)};
}

// A handler may write to its arrays. No other message shares their bytes.
template <typename T>
ps::SArray<T> ArrayOf(const Bytes& bytes) {
  ps::SArray<T> array;
  if (bytes.empty()) return array;
  array.reset(const_cast<T*>(bytes.As<T>().data()), bytes.size() / sizeof(T), [bytes](T*) {});
  return array;
}

// Tells where each key's values lie among the bytes of all.
class Offsets {
 public:
  Offsets(const RawPairs& pairs, std::size_t value_size)
      : width_(pairs.keys.empty() ? 0 : pairs.vals.size() / pairs.keys.size()) {
    if (pairs.lens.empty()) return;
    starts_.reserve(pairs.lens.size() + 1);
    starts_.push_back(0);
    for (const int length : pairs.lens) starts_.push_back(starts_.back() + length * value_size);
  }

  // `index` may be the number of keys.
  std::size_t operator[](std::size_t index) const {
    return starts_.empty() ? index * width_ : starts_[index];
  }

 private:
  std::size_t width_;
  std::vector<std::size_t> starts_;
};

bool HoldKeysInOrder(const std::vector<RawPairs>& responses, const ps::SArray<Key>& keys) {
  const Key* next = keys.begin();
  for (const RawPairs& response : responses) {
    if (response.keys.size() > static_cast<std::size_t>(keys.end() - next) ||
        !std::equal(response.keys.begin(), response.keys.end(), next)) {
      return false;
    }
    next += response.keys.size();
  }
  return next == keys.end();
}

void Concatenate(const RawCall& call, const std::vector<RawPairs>& responses) {
  std::size_t bytes = 0;
  for (const RawPairs& response : responses) bytes += response.vals.size();
  auto* vals = static_cast<char*>(call.room_for_vals(bytes / call.value_size));
  for (const RawPairs& response : responses) {
    vals = std::copy(response.vals.begin(), response.vals.end(), vals);
  }
  if (!call.room_for_lens) return;
  auto* lens = static_cast<int*>(call.room_for_lens(call.pairs.keys.size()));
  for (const RawPairs& response : responses) {
    const std::size_t keys = response.keys.size();
    const auto even = static_cast<int>(response.vals.size() / call.value_size / keys);
    lens = response.lens.empty() ? std::fill_n(lens, keys, even)
                                 : std::copy_n(response.lens.data(), keys, lens);
  }
}

void MatchByKey(const RawCall& call, const std::vector<RawPairs>& responses) {
  absl::flat_hash_map<Key, std::string_view> found;
  found.reserve(call.pairs.keys.size());
  for (const RawPairs& response : responses) {
    const Offsets offsets(response, call.value_size);
    for (std::size_t i = 0; i < response.keys.size(); ++i) {
      found[response.keys[i]] = {response.vals.data() + offsets[i], offsets[i + 1] - offsets[i]};
    }
  }
  std::vector<std::string_view> rows;
  rows.reserve(call.pairs.keys.size());
  std::size_t bytes = 0;
  for (const Key key : call.pairs.keys) {
    const auto row = found.find(key);
    if (row == found.end()) {
      throw Mistake("no response to a pull has its key {}; a handle must return the request's keys",
                    key);
    }
    bytes += rows.emplace_back(row->second).size();
  }
  auto* vals = static_cast<char*>(call.room_for_vals(bytes / call.value_size));
  for (const std::string_view row : rows) vals = std::copy(row.begin(), row.end(), vals);
  if (!call.room_for_lens) return;
  auto* lens = static_cast<int*>(call.room_for_lens(rows.size()));
  for (const std::string_view row : rows) *lens++ = static_cast<int>(row.size() / call.value_size);
}

}  // namespace

Message MessageWith(Header header, const RawPairs& pairs) {
  return {header, BytesOf(pairs.vals), BytesOf(pairs.keys), BytesOf(pairs.lens)};
}

RawPairs PairsOf(const Message& message) {
  return {ArrayOf<Key>(message.keys), ArrayOf<char>(message.values), ArrayOf<int>(message.lens),
          message.header.priority};
}

Message ResponseTo(int app, const ps::SimpleData& request, std::string_view body) {
  return WithText({.kind = Kind::kResponse,
                   .app = app,
                   .customer = request.customer_id,
                   .timestamp = request.timestamp,
                   .head = request.head},
                  body);
}

void CheckPairs(const RawPairs& pairs, std::size_t value_size, std::string_view what) {
  const std::size_t keys = pairs.keys.size();
  const std::size_t values = pairs.vals.size() / value_size;
  if (pairs.vals.size() % value_size != 0) {
    throw Mistake("{} has {} bytes, which are no whole values of {}; give both ends one type", what,
                  pairs.vals.size(), value_size);
  }
  if (pairs.lens.empty()) {
    if (keys == 0 ? values == 0 : values % keys == 0) return;
    throw Mistake("{} has {} values, which {} keys cannot share equally; give it lens", what,
                  values, keys);
  }
  if (pairs.lens.size() != keys) {
    throw Mistake("{} has {} keys but {} lens", what, keys, pairs.lens.size());
  }
  std::size_t sum = 0;
  for (const int length : pairs.lens) {
    if (length < 0) throw Mistake("{} has the length {}", what, length);
    sum += static_cast<std::size_t>(length);
  }
  if (sum != values)
    throw Mistake("{} has {} values, but its lens add up to {}", what, values, sum);
}

RawPairs Select(const RawPairs& pairs, std::size_t value_size, std::span<const std::size_t> which) {
  const Offsets offsets(pairs, value_size);
  std::size_t bytes = 0;
  for (const std::size_t i : which) bytes += offsets[i + 1] - offsets[i];
  RawPairs chosen{.priority = pairs.priority};
  chosen.keys.reserve(which.size());
  chosen.vals.resize(bytes);
  char* next = chosen.vals.data();
  for (const std::size_t i : which) {
    chosen.keys.push_back(pairs.keys[i]);
    if (!pairs.lens.empty()) chosen.lens.push_back(pairs.lens[i]);
    next = std::copy(pairs.vals.data() + offsets[i], pairs.vals.data() + offsets[i + 1], next);
  }
  return chosen;
}

RawPairs Sorted(const RawPairs& pairs, std::size_t value_size) {
  if (std::is_sorted(pairs.keys.begin(), pairs.keys.end())) return pairs;
  std::vector<std::size_t> order(pairs.keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(pairs.keys[i], i); });
  return Select(pairs, value_size, order);
}

RawSlices SliceByRange(const RawPairs& pairs, std::size_t value_size,
                       const std::vector<ps::Range>& ranges) {
  const Offsets offsets(pairs, value_size);
  const Key* const keys = pairs.keys.data();
  RawSlices slices(ranges.size());
  std::size_t first = 0;
  for (std::size_t server = 0; server < ranges.size(); ++server) {
    const std::size_t past =
        server + 1 == ranges.size()
            ? pairs.keys.size()
            : std::lower_bound(keys + first, pairs.keys.end(), ranges[server].end()) - keys;
    if (past == first) continue;
    slices[server] = {
        true,
        {pairs.keys.segment(first, past), pairs.vals.segment(offsets[first], offsets[past]),
         pairs.lens.empty() ? pairs.lens : pairs.lens.segment(first, past)}};
    first = past;
  }
  return slices;
}

void Merge(const RawCall& call, std::vector<RawPairs> responses) {
  for (const RawPairs& response : responses) {
    CheckPairs(response, call.value_size, "the response to a pull");
  }
  std::erase_if(responses, [](const RawPairs& response) { return response.keys.empty(); });
  if (HoldKeysInOrder(responses, call.pairs.keys)) return Concatenate(call, responses);
  MatchByKey(call, responses);
}

}  // namespace cr::pslite
