#pragma once

#include <iconv.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <string_view>

#include <chainring/error.h>

namespace cr::learn::testing {

// Empty if the public data sets are absent.
inline std::string SharedData() {
  const char* const chosen = std::getenv("CHAINRING_TEST_DATA");
  const std::string folder = chosen != nullptr ? chosen : "../shared/data";
  return std::filesystem::exists(folder + "/a9a") ? folder + "/" : "";
}

inline std::string WriteFile(const std::string& path, std::string_view bytes) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

inline std::string ReadFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::string Replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (std::size_t at = 0; (at = text.find(from)) != std::string_view::npos;) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return out.append(text);
}

inline std::string Repeated(std::string_view text, std::size_t count) {
  std::string out;
  for (std::size_t i = 0; i < count; ++i) out += text;
  return out;
}

// Converts from UTF-8.
inline std::string Encoded(std::string text, const char* encoding) {
  std::string out(4 * text.size() + 4, '\0');
  char* from = text.data();
  char* to = out.data();
  std::size_t from_left = text.size();
  std::size_t to_left = out.size();
  iconv_t converter = iconv_open(encoding, "UTF-8");
  iconv(converter, &from, &from_left, &to, &to_left);
  iconv_close(converter);
  if (from_left > 0) throw std::invalid_argument(encoding);
  return out.substr(0, out.size() - to_left);
}

// The message with which `call` refuses its input.
template <typename Error = chainring::InvalidArgument, typename Call>
std::string Refusal(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace cr::learn::testing
