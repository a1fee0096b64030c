#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tilestitch/options.h"
#include "tilestitch/tensor.h"

// Saves a program with its weights stored small. docs/quantize.md gives the method.
namespace tilestitch::quantization {

/// The arguments of one call.
using Sample = std::vector<Tensor>;

struct Request {
  std::string entry{};  ///< That takes the samples. Empty means "main", or the only one.
  std::vector<Sample> samples{};
  std::optional<double> max_error{};
};

struct Report {
  struct Layer {
    std::string name;
    Precision precision = Precision::full;
    std::int64_t bytes = 0;
    std::optional<double> error;  ///< Of the results, if only this layer were quantised.
  };

  std::int64_t bytes_before = 0;
  std::int64_t bytes_after = 0;
  std::optional<double> error{};
  std::vector<Layer> layers{};  ///< The worst first.
};

std::string to_string(const Report& report);

/// The option `precision` says how to store the weights, and is int8 if it is empty.
Report quantize(const std::filesystem::path& source, const std::filesystem::path& destination,
                const Request& request, Options options);

}  // namespace tilestitch::quantization
