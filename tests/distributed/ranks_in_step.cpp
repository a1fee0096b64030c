// Runs under mpirun, as two processes. The second one alone makes mistakes.
#include <tilestitch/tilestitch.h>

#include <iostream>

namespace ts = tilestitch;

namespace {

template <class Expected, class Call>
bool throws(const Call& call, std::string_view words) {
  try {
    call();
  } catch (const Expected& error) {
    std::cerr << error.what() << '\n';
    return std::string_view(error.what()).find(words) != std::string_view::npos;
  }
  return false;
}

bool stay_in_step() {
  const ts::Mesh mesh = ts::Mesh::from_mpi({2});
  const bool errs = mesh.local_ranks().front() == 1;
  const auto look_up = ts::spmd(
      [](const ts::Value& table, const ts::Value& ids, bool fails) {
        if (fails) throw std::invalid_argument("while tracing");
        return ts::sum(ts::embedding(table, ids), {0});
      },
      mesh, {.inputs = {{}, {ts::Shard{0}}}}, {.tune = ts::Tune::off});
  const ts::Tensor table = ts::Tensor::from({3, 1}, std::vector<float>{1, 10, 100});
  const auto total = [&](const ts::Sizes& ids, bool fails = false) {
    return look_up(table, ts::Tensor::from({2}, ids), fails)[0].local().to_vector().front();
  };

  const auto untraceable = [&] { total({0, 0}, errs); };
  const auto out_of_bounds = [&] { total({0, 9}); };
  return (errs ? throws<std::invalid_argument>(untraceable, "while tracing")
               : throws<ts::UserError>(untraceable, "rank 1 has refused")) &&
         total({1, 2}) == 110 &&
         (errs ? throws<ts::IndexError>(out_of_bounds, "index 9")
               : throws<ts::CollectiveError>(out_of_bounds, "rank 1 has stopped: index 9"));
}

}  // namespace

int main() {
  try {
    return stay_in_step() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
