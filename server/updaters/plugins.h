#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "server/updaters/updater.h"

// Users' updaters, from shared libraries. Once loaded they stay, for the whole process.
// Thread-safe.
namespace cr::server {

// Returns the names of their updaters, sorted.
Result<std::vector<std::string>> LoadPlugins(const std::vector<std::string>& files);
bool PluginLoaded(const std::string& updater);

// Where the plugin is missing or refuses the settings, every update fails, and says so.
std::unique_ptr<Updater> CreatePluginUpdater(const UpdaterSpec& spec, std::size_t dim);

// Thrown through Updater::Update and Rows::Update, which may by then have changed some rows.
class UpdaterFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace cr::server
