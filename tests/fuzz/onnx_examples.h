#pragma once

#include <string>
#include <vector>

namespace tilestitch::test {

/// Small ONNX files. scripts/fuzz adds those of ONNX's own tests.
std::vector<std::string> onnx_examples();

}  // namespace tilestitch::test
