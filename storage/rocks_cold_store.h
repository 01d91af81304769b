#pragma once

#include <memory>
#include <string>

#include "storage/cold_store.h"

namespace cr::storage {

// A RocksDB database of its own in `dir`/cold, which the first write creates. A store that meets
// damage notes that in its folder, and every later opening fails with kDataLoss: RocksDB could not
// compact past the damage, and so would refuse the very writes that repair it.
Result<std::unique_ptr<ColdStore>> OpenRocksColdStore(const std::string& dir,
                                                      std::size_t cache_bytes);

}  // namespace cr::storage
