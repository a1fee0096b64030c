#pragma once

#include "serving/quantize/jit.h"

namespace tilestitch::quantization {

/// Compares a program's results with what they should be, over any number of calls.
class Comparison {
 public:
  explicit Comparison(Jit& jit) : jit_(jit) {}

  Comparison& add(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected);

  /// The greatest among the results. For floats it is |actual - expected| / |expected|, and for
  /// integers the share of elements that differ. A new NaN or another shape makes it infinite.
  double error() const;

 private:
  struct Sums {
    double wrong = 0;
    double whole = 0;
    bool are_squares = false;
  };

  Jit& jit_;
  std::vector<Sums> sums_;
};

}  // namespace tilestitch::quantization
