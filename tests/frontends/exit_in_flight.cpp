// Returns from main() while other threads are calling and compiling. The exit must be clean.
#include <tilestitch/tilestitch.h>

#include <algorithm>
#include <thread>

namespace ts = tilestitch;

int main() try {
  for (const int growth : {0, 1, 7}) {
    std::thread([growth] {
      const auto layer = ts::jit([](const ts::Value& x) { return ts::softmax(ts::matmul(x, x)); },
                                 {.tune = ts::Tune::off, .cache_dir = "/dev/null/none"});
      for (std::int64_t size = 100;; size += growth) {
        const ts::Tensor x = ts::Tensor::empty({size, size});
        std::fill_n(x.data(), x.numel(), 1);
        layer(x);
      }
    }).detach();
  }
  while (ts::stats().kernels_compiled < 6)
    std::this_thread::sleep_for(std::chrono::milliseconds(7));
  return 0;
} catch (...) {
  return 1;
}
