#include "cli/flags.h"

namespace cr::cli {

void AddEtcdFlags(const Parser&, membership::EtcdOptions&) {}

}  // namespace cr::cli
