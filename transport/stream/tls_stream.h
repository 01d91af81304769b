#pragma once

#include <memory>
#include <string>

#include "transport/stream/stream.h"

struct ssl_st;

namespace cr::transport {

using SslPtr = std::unique_ptr<ssl_st, void (*)(ssl_st*)>;

// Carries TLS over `inner`, which must not be watched yet. `ssl` knows which side it is, and uses
// either `certificates` or a shared key.
std::unique_ptr<Stream> MakeTlsStream(SslPtr ssl, std::unique_ptr<Stream> inner, bool certificates);

// Returns the first cause in this thread's queue of OpenSSL errors, and empties the queue.
std::string TakeTlsError();

}  // namespace cr::transport
