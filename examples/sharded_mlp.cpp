// An MLP whose hidden units are split among processes: mpirun -n 2
// build/release/examples/sharded_mlp
#include <tilestitch/tilestitch.h>

#include <cmath>
#include <iostream>

namespace ts = tilestitch;

namespace {

/// Every process makes the same.
ts::Tensor wave(const ts::Sizes& shape) {
  ts::Tensor tensor = ts::Tensor::empty(shape);
  for (std::int64_t i = 0; i < tensor.numel(); ++i)
    tensor.data()[i] = std::sin(static_cast<float>(i)) / 8;
  return tensor;
}

bool run() {
  const auto mlp = [](const ts::Value& x, const ts::Value& up, const ts::Value& down) {
    return ts::matmul(ts::gelu(ts::matmul(x, up)), down);
  };
  const ts::Tensor x = wave({32, 64});
  const ts::Tensor up = wave({64, 251});
  const ts::Tensor down = wave({251, 64});

  const ts::Mesh mesh = ts::Mesh::from_mpi({ts::Mesh::mpi_size()}, {"tp"});
  const auto sharded =
      ts::spmd(mlp, mesh, {.inputs = {{ts::Replicate{}}, {ts::Shard{1}}, {ts::Shard{0}}}});
  const std::vector<float> actual = sharded(x, up, down)[0].full().to_vector();

  const std::vector<float> expected = ts::jit(mlp)(x, up, down).to_vector();
  const bool agrees = std::ranges::equal(actual, expected,
                                         [](float a, float b) { return std::abs(a - b) < 1e-5F; });
  if (mesh.local_ranks().front() == 0) {
    std::cout << sharded.explain(x, up, down) << mesh.ranks().size() << " rank(s) "
              << (agrees ? "agree" : "differ") << " with one device\n";
  }
  return agrees;
}

}  // namespace

int main() {
  try {
    return run() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "sharded_mlp: " << error.what() << '\n';
    return 1;
  }
}
