#pragma once

#include <string>
#include <vector>

#include <chainring/options.h>

#include "cli/cluster/flags.h"
#include "transport/loop.h"

// What AccessFlags mean. These throw as commands do.
namespace cr::cli {

// Refuses an address beyond loopback, unless there is a secret or --insecure.
void RefuseOpenDoor(const AccessFlags& access, const std::string& listen);
// The same for the address of --metrics.
void RefuseOpenMetrics(const AccessFlags& access, const std::string& metrics);
// For a process that connects to others as well as listening.
void RequireAuthorities(const AccessFlags& access);

// For a process that is to listen on `listen`. Reads the files, and refuses an open door.
transport::Options TransportOptions(const AccessFlags& access, const std::string& listen);
// For a client, over TCP, of such a process.
chainring::ConnectOptions ClientOptions(const AccessFlags& access);
// The same flags for another process, which may have another working folder.
std::vector<std::string> AsArguments(const AccessFlags& access);

}  // namespace cr::cli
