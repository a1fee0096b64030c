#include "tests/fuzz/onnx_examples.h"

#include <protozero/pbf_writer.hpp>

namespace tilestitch::test {
namespace {

// A message is its fields, one after another. The numbers are those of onnx.proto.

std::string field(std::uint32_t number, const std::string& bytes) {
  std::string encoded;
  protozero::pbf_writer(encoded).add_bytes(number, bytes);
  return encoded;
}

std::string field(std::uint32_t number, std::int64_t integer) {
  std::string encoded;
  protozero::pbf_writer(encoded).add_int64(number, integer);
  return encoded;
}

std::string onnx_node(const std::string& type, const std::vector<std::string>& inputs,
                      const std::string& output, const std::string& attributes = "") {
  std::string node = field(4, type) + field(2, output) + attributes;
  for (const std::string& it : inputs) node += field(1, it);
  return field(1, node);
}

std::string onnx_branch(const std::string& name, const std::string& type) {
  const std::string graph = onnx_node(type, {"product"}, "t") + field(12, field(1, "t"));
  return field(5, field(1, name) + field(6, graph));
}

}  // namespace

std::vector<std::string> onnx_examples() {
  constexpr std::int64_t kFloat = 1;
  constexpr std::int64_t kBool = 9;
  const auto input = [](const std::string& name, std::int64_t type, const std::string& shape) {
    return field(11, field(1, name) + field(2, field(1, field(1, type) + field(2, shape))));
  };
  const std::string weights =
      field(1, 2) + field(1, 2) + field(2, kFloat) + field(8, "w") + field(9, std::string(16, '?'));
  const std::string graph =
      input("x", kFloat, field(1, field(2, "n")) + field(1, field(1, 2))) + input("c", kBool, "") +
      field(5, weights) + onnx_node("MatMul", {"x", "w"}, "product") +
      onnx_node("If", {"c"}, "chosen",
                onnx_branch("then_branch", "Relu") + onnx_branch("else_branch", "Softmax")) +
      onnx_node("Shape", {"x"}, "shape") + onnx_node("Reshape", {"chosen", "shape"}, "y") +
      field(12, field(1, "y"));
  return {field(1, 10) + field(7, graph) + field(8, field(2, 21))};
}

}  // namespace tilestitch::test
