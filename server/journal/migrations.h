#pragma once

#include <vector>

#include "storage/migration.h"

namespace cr::server {

// The steps that take a server's store from any released format to storage::kStoreFormatVersion.
std::vector<storage::MigrationStep> StoreMigrations();

}  // namespace cr::server
