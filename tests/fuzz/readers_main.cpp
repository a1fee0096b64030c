// Usage: fuzz_reader --READER CORPUS_FOLDER [libFuzzer's flags]
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/atomic_file.h"
#include "tests/fuzz/readers.h"

namespace {

bool (*accepts)(std::string_view) = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's.
extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  for (const auto& reader : tilestitch::test::readers()) {
    if (*count < 3 || (*words)[1] != "--" + std::string(reader.name)) continue;
    accepts = reader.accepts;
    const std::filesystem::path corpus = (*words)[2];
    if (!std::filesystem::is_directory(corpus)) return 0;  // One input, to try again.
    int number = 0;
    for (const std::string& it : reader.examples())
      tilestitch::save_file(corpus / ("example-" + std::to_string(number++)), it);
    return 0;
  }
  std::puts("usage: fuzz_reader --READER CORPUS_FOLDER; tests/fuzz/readers.cpp has the readers");
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
