#include "cli/flags.h"

namespace cr::cli {

void DefineTransferCommands(const Parser&, CommandLine&) {}

}  // namespace cr::cli
