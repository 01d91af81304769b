// Stands in for libFuzzer in ordinary builds: gives a target the random inputs of some seeds.
// Usage: NAME_fuzz FIRST_SEED COUNT
#include <cstdio>
#include <cstdlib>

#include "tests/fuzz/choices.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size);

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s FIRST_SEED COUNT\n", argv[0]);
    return 2;
  }
  const unsigned long long first = std::strtoull(argv[1], nullptr, 10);
  const unsigned long long count = std::strtoull(argv[2], nullptr, 10);
  for (unsigned long long seed = first; seed - first < count; ++seed) {
    std::fprintf(stderr, "seed %llu\n", seed);  // A failure ends the process.
    const std::vector input =
        cr::testing::Lengthened(reinterpret_cast<const std::uint8_t*>(&seed), sizeof(seed), 4096);
    // Without the seed itself, which is mostly zeros.
    LLVMFuzzerTestOneInput(input.data() + sizeof(seed), input.size() - sizeof(seed));
  }
  return 0;
}
