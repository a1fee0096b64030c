#include <elf.h>

#include <cstring>

#include "autotune/ranking.h"
#include "codegen/cpu/clang.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

int machine_of(const std::string& object) {
  Elf64_Ehdr header{};
  REQUIRE(object.size() > sizeof header);
  REQUIRE(object.starts_with(ELFMAG));
  std::memcpy(&header, object.data(), sizeof header);
  return header.e_machine;
}

}  // namespace

TEST_CASE("each family of kernel compiles for Arm and for x86") {
  Graph graph;
  const ir::Value x = input(graph, {2, 33, 20});
  const ir::Value y = ops::gelu(ops::matmul(x, input(graph, {20, 20})), false);
  graph.outputs = {ops::softmax(ops::attention(y, x, x, {}, true, {}), -1),
                   ops::attention(input(graph, {2, 1, 20}), x, x, {}, false, {}),
                   ops::transpose(input(graph, {70, 70}), 0, 1)};
  const fusion::Lowered program = lowered(graph);
  REQUIRE(program.kernels.size() == 5);
  for (const auto& [name, machine] : {std::pair{"armv8-a", EM_AARCH64}, {"x86-64-v4", EM_X86_64}}) {
    const Target target = find_target(name);
    for (const fusion::PlannedKernel& planned : program.kernels) {
      const auto ranking = autotune::rank_configs({planned, target});
      for (const auto& [config, cycles] : {ranking.front(), ranking.back()}) {
        const std::string source = config.emit(planned.kernel, target).text;
        CHECK(machine_of(codegen::cpu::compile_object(source, target)) == machine);
      }
    }
  }
}

TEST_CASE("source that does not compile is an internal error, not an abort") {
  check_throws<InternalError>(
      [] { codegen::cpu::compile_object("int broken(", find_target("host")); },
      {"does not compile", "int broken("});
}

}  // namespace tilestitch::test
