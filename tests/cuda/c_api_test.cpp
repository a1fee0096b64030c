#include "tilestitch/c_api.h"

#include <fstream>

#include "formats/dlpack.h"
#include "tests/cuda/support.h"

namespace tilestitch::test {

TEST_CASE("the C interface takes and gives tensors on a GPU") {
  if (!has_gpus()) return;
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/model.tsg";
  std::ofstream(path) << R"(tilestitch graph 1
%0 = input() name="total" state=1 strides=[1] zeros=1 : f32[3]
%1 = input() name="x" strides=[1] : f32[3]
%2 = add(%0, %1) : f32[3]
update(%0, %2)
return(%2)
)";
  const TilestitchOption options[]{
      {"target", "cuda"}, {"tune", "off"}, {"cache_dir", folder.path().c_str()}};
  TilestitchProgram* program = nullptr;
  TilestitchState* state = nullptr;
  REQUIRE(tilestitch_load(path.c_str(), options, 3, &program) == TILESTITCH_OK);
  REQUIRE(tilestitch_new_state(program, &state) == TILESTITCH_OK);

  const Tensor x = floats({1, 2, 3});
  float calls = 0;
  for (const Tensor& given : {on_gpu(x), x}) {
    const DLTensor input = formats::dlpack_view(given);
    DLManagedTensor* result = nullptr;
    REQUIRE(tilestitch_run(program, state, &input, 1, &result, 1) == TILESTITCH_OK);
    ++calls;
    CHECK(result->dl_tensor.device.device_type == (calls == 1 ? kDLCUDA : kDLCPU));
    CHECK(formats::borrow_dlpack(result->dl_tensor, "the result").to_vector() ==
          Floats{calls, 2 * calls, 3 * calls});
    result->deleter(result);
  }
  tilestitch_free_state(state);
  tilestitch_free_program(program);
}

}  // namespace tilestitch::test
