#pragma once

#include <array>
#include <cstring>
#include <string>
#include <string_view>

#include "core/base/limits.h"
#include "storage/cold_store.h"
#include "storage/keys.h"

// The keys of a server's storage::ColdStore, which are a stored format. A record lies at its arc
// (2 bytes), generation (8), table (4) and key (8), all big-endian. Table 0 has one record, at key
// 0: the Position through which the arc's changes have been stored.
namespace cr::server {

// One copy of an arc's cold rows. A new copy of the arc gets a new generation, so that the old copy
// stays whole on disk until the new one is sealed.
struct ColdCopy {
  ArcId arc{};
  std::uint64_t generation = 0;

  storage::ColdStore::Range Range() const { return {Prefix(), storage::KeyAfter(Prefix())}; }
  storage::ColdStore::Range Range(TableId table) const {
    return {Prefix(table), storage::KeyAfter(Prefix(table))};
  }
  std::string Prefix() const {
    static_assert(kArcsMax <= 1 << 16);
    return storage::MakeKey("", static_cast<std::uint16_t>(arc), generation);
  }
  std::string Prefix(TableId table) const { return storage::MakeKey(Prefix(), Raw(table)); }
};

// The key of one record, with no allocation.
class ColdKey {
 public:
  ColdKey(const ColdCopy& copy, TableId table) {
    copy.Prefix(table).copy(bytes_.data(), kPrefixBytes);
  }

  ColdKey& Set(Key key) {
    key = __builtin_bswap64(key);
    std::memcpy(&bytes_[kPrefixBytes], &key, sizeof(key));
    return *this;
  }
  std::string_view text() const { return {bytes_.data(), bytes_.size()}; }

  // These two take any text.
  static ColdCopy CopyOf(std::string_view key) {
    return {ArcId{storage::KeySuffix<std::uint16_t>(key.substr(0, 2))},
            storage::KeySuffix<std::uint64_t>(key.substr(0, 10))};
  }
  static TableId TableOf(std::string_view key) {
    return TableId{storage::KeySuffix<std::uint32_t>(key.substr(0, kPrefixBytes))};
  }

 private:
  static constexpr std::size_t kPrefixBytes = 14;

  std::array<char, kPrefixBytes + sizeof(Key)> bytes_{};
};

}  // namespace cr::server
