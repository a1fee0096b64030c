#include "tilestitch/c_api.h"

#include <cstring>
#include <fstream>
#include <limits>
#include <thread>

#include "base/text.h"
#include "tests/support/public.h"

namespace tilestitch::test::c_api {
namespace {

constexpr DLDataType kF32{kDLFloat, 32, 1};
constexpr DLDataType kI64{kDLInt, 64, 1};

constexpr const char* kTwoResults = R"(tilestitch graph 1
symbol rows = 2
%0 = input() name="x" strides=[2, 1] : f32[rows, 2]
%1 = mul(%0, %0) : f32[rows, 2]
%2 = concat(%0, %1) axis=0 : f32[2*rows, 2]
%3 = copy(%2) name="both" strides=[2, 1] : f32[2*rows, 2]
return(%3, %0)
)";

constexpr const char* kTwoEntries = R"(tilestitch graph 1
entry "add"
%0 = input() name="total" state=1 strides=[1] zeros=1 : f32[2]
%1 = input() name="x" strides=[1] : f32[2]
%2 = add(%0, %1) : f32[2]
update(%0, %2)
update(%1, %2)
return()
entry "pick"
%0 = input() name="total" state=1 strides=[1] zeros=1 : f32[2]
%1 = input() name="index" strides=[] : i64[]
%2 = gather(%0, %1) : f32[]
return(%2)
)";

using Handle = std::unique_ptr<TilestitchProgram, decltype(&tilestitch_free_program)>;

void expect_ok(TilestitchStatus status) {
  INFO(tilestitch_last_error());
  REQUIRE(status == TILESTITCH_OK);
}

void expect_failure(TilestitchStatus status, const std::string& fragment,
                    TilestitchStatus expected = TILESTITCH_USER_ERROR) {
  INFO("'" << tilestitch_last_error() << "' should mention '" << fragment << "'");
  CHECK(status == expected);
  CHECK(mentions(tilestitch_last_error(), fragment));
}

Handle loaded(const std::string& text) {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/model.tsg";
  std::ofstream(path) << text;
  const std::string cache = plain_settings().cache_dir;
  const TilestitchOption options[]{{"tune", "off"}, {"cache_dir", cache.c_str()}};
  TilestitchProgram* program = nullptr;
  expect_ok(tilestitch_load(path.c_str(), options, 2, &program));
  return {program, tilestitch_free_program};
}

Handle entry_of(const Handle& program, const char* name) {
  TilestitchProgram* entry = nullptr;
  expect_ok(tilestitch_entry(program.get(), name, &entry));
  return {entry, tilestitch_free_program};
}

DLTensor view(void* data, Sizes& shape, DLDataType dtype = kF32) {
  return {data, {kDLCPU, 0}, static_cast<int>(shape.size()), dtype, shape.data(), nullptr, 0};
}

Floats elements_of(const DLTensor& tensor) {
  const auto* first = static_cast<const float*>(tensor.data);
  return {first, first + std::reduce(tensor.shape, tensor.shape + tensor.ndim, std::int64_t{1},
                                     std::multiplies{})};
}

Floats consumed(DLManagedTensor* result) {
  Floats values = elements_of(result->dl_tensor);
  result->deleter(result);
  return values;
}

}  // namespace

TEST_CASE("C: ports have names, dtypes and symbolic sizes") {
  CHECK(tilestitch_abi_version() == TILESTITCH_ABI_VERSION);
  const Handle program = loaded(kTwoResults);
  const TilestitchPort* ports = nullptr;
  std::size_t count = 0;
  const auto described = [&] {
    Names texts;
    for (const TilestitchPort* it = ports; it != ports + count; ++it) {
      texts.push_back(fmt::format("{} {}/{} {} {} {}", it->name, it->dtype.code, it->dtype.bits,
                                  bracketed(Sizes(it->shape, it->shape + it->ndim)),
                                  bracketed(Names(it->shape_text, it->shape_text + it->ndim)),
                                  it->is_written));
    }
    return texts;
  };
  expect_ok(tilestitch_inputs(program.get(), &ports, &count));
  CHECK(described() == Names{"x 2/32 [-1, 2] [rows, 2] 0"});
  expect_ok(tilestitch_outputs(program.get(), &ports, &count));
  CHECK(described() ==
        Names{"both 2/32 [-1, 2] [2*rows, 2] 1", "output_1 2/32 [-1, 2] [rows, 2] 1"});
}

TEST_CASE("C: results outlive their inputs and their program") {
  Handle program = loaded(kTwoResults);
  expect_ok(tilestitch_preload(program.get()));
  Floats x{1, 2, 3, 4, 5, 6, 7};
  Sizes shape{3, 2};
  Sizes strides{-1, 3};
  DLTensor input = view(x.data(), shape);
  Floats seen{1, 2, 3, 4, 5, 6};
  SECTION("row-major") {}
  SECTION("strided, from an offset") {
    input.strides = strides.data();
    input.byte_offset = 3 * sizeof(float);
    seen = {4, 7, 3, 6, 2, 5};
  }
  SECTION("empty, without memory") {
    shape[0] = 0;
    input.data = nullptr;
    seen = {};
  }
  DLManagedTensor* results[2];
  expect_ok(tilestitch_run(program.get(), nullptr, &input, 1, results, 2));
  program.reset();
  std::ranges::fill(x, 0);

  const DLTensor& first = results[0]->dl_tensor;
  CHECK(first.device.device_type == kDLCPU);
  CHECK(Sizes(first.shape, first.shape + first.ndim) == Sizes{2 * shape[0], 2});
  CHECK(Sizes(first.strides, first.strides + first.ndim) == Sizes{2, 1});
  Floats both = seen;
  for (const float it : seen) both.push_back(it * it);
  CHECK(consumed(results[0]) == both);
  CHECK(consumed(results[1]) == seen);
}

TEST_CASE("C: each dtype goes in and comes out by its DLPack code") {
  const std::map<std::string, DLDataType> dtypes{
      {"bool", {6, 8, 1}}, {"u8", {1, 8, 1}},   {"i8", {0, 8, 1}},   {"i16", {0, 16, 1}},
      {"i32", {0, 32, 1}}, {"i64", {0, 64, 1}}, {"f16", {2, 16, 1}}, {"bf16", {4, 16, 1}},
      {"f32", {2, 32, 1}}, {"f64", {2, 64, 1}}};
  for (const auto& [name, dtype] : dtypes) {
    const Handle program =
        loaded("tilestitch graph 1\n%0 = input() strides=[] : " + name + "[]\nreturn(%0)\n");
    std::uint64_t bits = 0x0101010101010101;
    Sizes shape;
    const DLTensor input = view(&bits, shape, dtype);
    DLManagedTensor* result = nullptr;
    expect_ok(tilestitch_run(program.get(), nullptr, &input, 1, &result, 1));
    CHECK(std::memcmp(&result->dl_tensor.dtype, &dtype, sizeof dtype) == 0);
    CHECK(std::memcmp(result->dl_tensor.data, &bits, dtype.bits / 8) == 0);
    result->deleter(result);
  }
}

TEST_CASE("C: results go into the caller's tensors") {
  const Handle program = loaded(kTwoResults);
  Floats x{2, 3};
  Floats both(4);
  Floats same(2);
  Sizes one_row{1, 2};
  Sizes two_rows{2, 2};
  const DLTensor input = view(x.data(), one_row);
  DLTensor results[]{view(both.data(), two_rows), view(same.data(), one_row)};
  const auto call = [&](std::size_t count) {
    return tilestitch_run_into(program.get(), nullptr, &input, 1, results, count);
  };
  expect_ok(call(2));
  CHECK(both == Floats{2, 3, 4, 9});
  CHECK(same == x);

  expect_failure(call(0), "2 result(s) (both, output_1), but 'result_count' is 0");
  results[0].shape = one_row.data();
  expect_failure(call(2), "is f32[1, 2], but must be f32[2, 2]");
  results[0].data = nullptr;
  expect_failure(call(2), "the result 'both' has elements, but its data is null");
}

TEST_CASE("C: entry points share a state, which the caller can read and write") {
  Handle program = loaded(kTwoEntries);
  const char* const* names = nullptr;
  std::size_t count = 0;
  expect_ok(tilestitch_entries(program.get(), &names, &count));
  CHECK(Names(names, names + count) == Names{"add", "pick"});
  const TilestitchPort* ports = nullptr;
  expect_failure(tilestitch_inputs(program.get(), &ports, &count), "choose an entry point");
  TilestitchProgram* missing = program.get();
  expect_failure(tilestitch_entry(program.get(), "sub", &missing), "are: add, pick");
  CHECK(missing == nullptr);

  const Handle add = entry_of(program, "add");
  const Handle pick = entry_of(program, "pick");
  TilestitchState* state = nullptr;
  expect_ok(tilestitch_new_state(program.get(), &state));
  program.reset();
  const DLTensor* held = nullptr;
  expect_ok(tilestitch_state_tensors(state, &names, &held, &count));
  REQUIRE(Names(names, names + count) == Names{"total"});
  CHECK(elements_of(*held) == Floats{0, 0});
  static_cast<float*>(held->data)[1] = 10;

  Floats x{1, 2};
  Sizes pair{2};
  const DLTensor input = view(x.data(), pair);
  expect_ok(tilestitch_inputs(add.get(), &ports, &count));
  CHECK(ports->is_written == 1);
  expect_failure(tilestitch_run(add.get(), nullptr, &input, 1, nullptr, 0), "the state 'total'");
  expect_ok(tilestitch_run(add.get(), state, &input, 1, nullptr, 0));
  CHECK(x == Floats{1, 12});
  expect_ok(tilestitch_run_into(add.get(), state, &input, 1, nullptr, 0));
  CHECK(elements_of(*held) == Floats{2, 24});

  std::int64_t position = 1;
  Sizes none;
  const DLTensor index = view(&position, none, kI64);
  DLManagedTensor* result = nullptr;
  expect_ok(tilestitch_run(pick.get(), state, &index, 1, &result, 1));
  CHECK(consumed(result) == Floats{24});
  position = 2;
  expect_failure(tilestitch_run(pick.get(), state, &index, 1, &result, 1), "index",
                 TILESTITCH_INDEX_ERROR);
  CHECK(result == nullptr);
  tilestitch_free_state(state);
}

TEST_CASE("C: a malformed tensor is refused by its name") {
  const Handle program = loaded(kTwoResults);
  Floats x(8);
  Sizes shape{2, 2};
  Sizes negative{-2, 2};
  Sizes huge{std::numeric_limits<std::int64_t>::max(), 2};
  const auto refused = [&](const auto& spoil, const std::string& fragment) {
    DLTensor input = view(x.data(), shape);
    spoil(input);
    DLManagedTensor* results[2];
    expect_failure(tilestitch_run(program.get(), nullptr, &input, 1, results, 2),
                   "the input 'x' " + fragment);
    CHECK((results[0] == nullptr && results[1] == nullptr));
  };
  refused([](DLTensor& it) { it.device.device_type = kDLVulkan; },
          "is neither on the host nor on a CUDA GPU");
  refused([](DLTensor& it) { it.data = nullptr; }, "has elements, but its data is null");
  refused([](DLTensor& it) { it.shape = nullptr; }, "has 2 axes, but its shape is null");
  refused([](DLTensor& it) { it.ndim = -1; }, "has -1 axes");
  refused([](DLTensor& it) { it.ndim = 65; }, "has 65 axes");
  refused([](DLTensor& it) { it.ndim = 1; }, "is f32[2], but must be f32[rows, 2]");
  refused([](DLTensor& it) { it.byte_offset = 1; }, "is not aligned to the 4 bytes");
  refused([](DLTensor& it) { it.dtype = {kDLInt, 32, 1}; }, "is i32[2, 2], but must be f32");
  refused([](DLTensor& it) { it.dtype = {kDLComplex, 64, 1}; }, "is complex64, which is not");
  refused([](DLTensor& it) { it.dtype.lanes = 0; }, "is float32 in 0 lanes");
  refused([&](DLTensor& it) { it.shape = negative.data(); }, "has a negative size");
  refused([&](DLTensor& it) { it.shape = huge.data(); }, "has the shape " + bracketed(huge));
  refused([&](DLTensor& it) { it.strides = huge.data(); }, "has the shape [2, 2] and the strides");
}

TEST_CASE("C: null pointers, wrong counts and bad options are refused") {
  const Handle handle = loaded(kTwoResults);
  const TilestitchProgram* program = handle.get();
  TilestitchProgram* made = nullptr;
  TilestitchState* state = nullptr;
  const TilestitchPort* ports = nullptr;
  const char* const* names = nullptr;
  const DLTensor* tensors = nullptr;
  std::size_t count = 1;
  Sizes shape{0, 2};
  const DLTensor input = view(nullptr, shape);
  DLManagedTensor* results[2];
  const auto null = [](TilestitchStatus status, const std::string& name) {
    expect_failure(status, "the argument '" + name + "' is null");
  };
  null(tilestitch_load(nullptr, nullptr, 0, &made), "path");
  null(tilestitch_load("a", nullptr, 1, &made), "options");
  null(tilestitch_load("a", nullptr, 0, nullptr), "program");
  null(tilestitch_entry(nullptr, "main", &made), "program");
  null(tilestitch_entry(program, nullptr, &made), "name");
  null(tilestitch_entry(program, "main", nullptr), "entry");
  null(tilestitch_entries(nullptr, &names, &count), "program");
  CHECK(count == 0);
  null(tilestitch_entries(program, nullptr, &count), "names");
  for (const auto list : {tilestitch_inputs, tilestitch_outputs}) {
    null(list(nullptr, &ports, &count), "program");
    null(list(program, nullptr, &count), "ports");
    null(list(program, &ports, nullptr), "count");
  }
  null(tilestitch_preload(nullptr), "program");
  null(tilestitch_new_state(nullptr, &state), "program");
  null(tilestitch_new_state(program, nullptr), "state");
  expect_ok(tilestitch_new_state(program, &state));
  null(tilestitch_state_tensors(nullptr, &names, &tensors, &count), "state");
  null(tilestitch_state_tensors(state, nullptr, &tensors, &count), "names");
  null(tilestitch_state_tensors(state, &names, nullptr, &count), "tensors");
  tilestitch_free_state(state);
  tilestitch_free_state(nullptr);
  tilestitch_free_program(nullptr);
  null(tilestitch_run(nullptr, nullptr, &input, 1, results, 2), "program");
  null(tilestitch_run(program, nullptr, nullptr, 1, results, 2), "inputs");
  null(tilestitch_run(program, nullptr, &input, 1, nullptr, 2), "results");
  null(tilestitch_run_into(nullptr, nullptr, &input, 1, nullptr, 2), "program");
  null(tilestitch_run_into(program, nullptr, &input, 1, nullptr, 2), "results");
  expect_failure(tilestitch_run(program, nullptr, &input, 2, results, 2), "'input_count' is 2");
  expect_failure(tilestitch_run(program, nullptr, &input, 1, results, 1), "'result_count' is 1");

  const auto load_with = [&](TilestitchOption it) {
    return tilestitch_load("missing.tsg", &it, 1, &made);
  };
  expect_failure(load_with({nullptr, "2"}), "the name of option 0 is null");
  expect_failure(load_with({"threads", nullptr}), "the value of the option 'threads' is null");
  expect_failure(load_with({"thread", "2"}), "unknown option 'thread'");
  expect_failure(load_with({"threads", "two"}), "option 'threads' is 'two'");
  expect_failure(load_with({"threads", "2"}), "missing.tsg");
}

TEST_CASE("C: a lack of memory has a status of its own") {
  const Handle program = loaded(
      "tilestitch graph 1\n"
      "%0 = input() name=\"vast\" state=1 strides=[1] zeros=1 : f64[281474976710656]\n"
      "return()\n");
  TilestitchState* state = nullptr;
  expect_failure(tilestitch_new_state(program.get(), &state), "out of memory",
                 TILESTITCH_OUT_OF_MEMORY);
}

TEST_CASE("C: threads share a program, and each has its own message") {
  const Handle program = loaded(kTwoResults);
  expect_failure(tilestitch_preload(nullptr), "'program'");
  std::vector<Floats> seen(4);
  Names messages(seen.size());
  std::vector<std::thread> threads;
  threads.reserve(seen.size());
  for (int i = 0; i < std::ssize(seen); ++i) {
    threads.emplace_back([&, i] {
      Floats x(2, static_cast<float>(i));
      Sizes shape{1, 2};
      const DLTensor input = view(x.data(), shape);
      DLManagedTensor* results[2];
      if (tilestitch_run(program.get(), nullptr, &input, 1, results, 2) != TILESTITCH_OK) return;
      seen[i] = consumed(results[0]);
      consumed(results[1]);
      messages[i] = tilestitch_last_error();
      tilestitch_run(program.get(), nullptr, &input, 10 + i, results, 2);
      messages[i] += tilestitch_last_error();
    });
  }
  for (std::thread& it : threads) it.join();
  for (int i = 0; i < std::ssize(seen); ++i) {
    const auto x = static_cast<float>(i);
    CHECK(seen[i] == Floats{x, x, x * x, x * x});
    CHECK(messages[i] ==
          fmt::format("the program has 1 input(s) (x), but 'input_count' is {}", 10 + i));
  }
  CHECK(mentions(tilestitch_last_error(), "'program' is null"));
}

}  // namespace tilestitch::test::c_api
