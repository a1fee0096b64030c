// Times configs of typical kernels on a GPU, and fits the CUDA cost model's rates to such timings.
//
//   tilestitch_gpu_rates record FILE TARGET SHRINK   with the long sides divided by SHRINK
//   tilestitch_gpu_rates fit FILE                    needs no GPU
#include <iostream>

#include "bench/gpu_rates/fit.h"
#include "bench/gpu_rates/record.h"

int main(int count, char** arguments) try {
  using namespace tilestitch::gpu_rates;
  const std::vector<std::string> words(arguments + 1, arguments + count);
  if (words.size() == 4 && words[0] == "record")
    return record(words[1], words[2], std::stoi(words[3]));
  if (words.size() == 2 && words[0] == "fit") return fit(words[1]);
  throw std::invalid_argument("usage: tilestitch_gpu_rates record FILE TARGET SHRINK, or fit FILE");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
