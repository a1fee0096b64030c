// A user's program, written against the release d91d786. It names the first expectation that fails.
// It leaves saved programs and a cache in the current folder.
#include <tilestitch/control.h>
#include <tilestitch/detail/tree.h>
#include <tilestitch/device.h>
#include <tilestitch/dim.h>
#include <tilestitch/dtype.h>
#include <tilestitch/error.h>
#include <tilestitch/jit.h>
#include <tilestitch/layout.h>
#include <tilestitch/log.h>
#include <tilestitch/mesh.h>
#include <tilestitch/operators.h>
#include <tilestitch/options.h>
#include <tilestitch/origin.h>
#include <tilestitch/profile.h>
#include <tilestitch/program.h>
#include <tilestitch/sizes.h>
#include <tilestitch/spmd.h>
#include <tilestitch/stats.h>
#include <tilestitch/tensor.h>
#include <tilestitch/tilestitch.h>
#include <tilestitch/trace.h>
#include <tilestitch/tracing.h>
#include <tilestitch/value.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)
/// Within a trace that has data.
#define GIVES(value, ...) EXPECT(is_near(ts::example_of(ts::cast(value, f32)), {__VA_ARGS__}))

namespace {

namespace ts = tilestitch;
using ts::Dim, ts::Sizes, ts::Tensor, ts::Value, ts::Values;
constexpr ts::DType f32 = ts::DType::f32;

void expect(bool holds, const char* text, int line) {
  if (holds) return;
  std::cerr << "program.cpp:" << line << ": " << text << '\n';
  std::_Exit(1);
}

bool is_near(const Tensor& tensor, const std::vector<double>& expected) {
  return std::ranges::equal(tensor.to_vector(), expected,
                            [](double a, double b) { return std::abs(a - b) < 1e-4; });
}

bool has(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

template <class Exception>
bool throws(const std::function<void()>& action) {
  try {
    action();
  } catch (const Exception&) {
    return true;
  }
  return false;
}

Tensor square() { return Tensor::from({2, 2}, {1, 2, 3, 4}); }

Tensor waves(const Sizes& shape) {
  const Tensor tensor = Tensor::empty(shape);
  for (int i = 0; i < tensor.numel(); ++i) tensor.data()[i] = std::sin(static_cast<float>(i * i));
  return tensor;
}

/// Every field, in the order that designated initialisers need.
ts::Options options() {
  return {.tune = ts::Tune::off,
          .freeze = false,
          .fallback = ts::Policy::allow,
          .compile = ts::Policy::allow,
          .min_ops = 1,
          .target = "host",
          .tf32 = false,
          .cuda_graphs = false,
          .threads = 1,
          .jobs = 1,
          .timeout = 300,
          .cache_dir = "cache",
          .cache_size = 64,
          .cache_layers = "",
          .dump = "",
          .record = "",
          .log = nullptr};
}

void tensors() {
  using enum ts::DType;
  std::string dtypes;
  for (const ts::DType it : {boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64})
    dtypes += ts::to_string(it) + ":" + std::to_string(ts::size_of(it)) + " ";
  EXPECT(dtypes == "bool:1 u8:1 i8:1 i16:2 i32:4 i64:8 f16:2 bf16:2 f32:4 f64:8 ");
  static_assert(ts::dtype_of<std::int16_t>() == i16);

  const Tensor x = square();
  const Tensor turned = Tensor::borrow(x.raw_data(), f32, {2, 2}, {1, 2}, x.owner(), ts::Device());
  EXPECT(is_near(turned.to(x.device()), {1, 3, 2, 4}) && turned.data<float>() == x.data());
  EXPECT(turned.clone().strides() == Sizes{2, 1} && Tensor().raw_data() == nullptr);
  EXPECT(Tensor::empty({3}, i8, {}).dtype() == i8 && x.shape() == Sizes{2, 2});
  EXPECT(ts::to_string(ts::Device::cuda(1)) == "cuda:1" && ts::Device::cuda().index() == 0);
  EXPECT(!x.device().is_cuda() && ts::cuda_device_count() >= 0);
  const ts::UseStream stream(ts::Device::cuda(), &dtypes);
  EXPECT(ts::UseStream::current(ts::Device::cuda()) == &dtypes);
}

void elementwise(const Value& x) {
  GIVES((-x + 1) * x / 2 - x, -1, -3, -6, -10);
  GIVES(((x > 1) & (x <= 3)) | (x < 0) | (x >= 9), 0, 1, 1, 0);
  GIVES(ts::where(ts::equal(x, 1), 9, ts::minimum(ts::maximum(x, 2.5), 3.5)), 9, 2.5, 3, 3.5);
  GIVES(ts::pow(ts::abs(-ts::clone(x)), 2) + ts::floor(x / 2), 1, 5, 10, 18);
  GIVES(ts::sqrt(x) * ts::rsqrt(x * 4) + ts::log(ts::exp(x)), 1.5, 2.5, 3.5, 4.5);
  const Value one = ts::literal(1.0);
  GIVES(ts::sin(one) + 2 * ts::cos(one), 1.92208);
  GIVES(ts::tanh(one) + 2 * ts::erf(one), 2.44700);
  GIVES(ts::sigmoid(one) + 2 * ts::gelu(one), 2.41375);
  GIVES(ts::silu(-one) + ts::relu(-one), -0.26894);
  GIVES(ts::constant(square()) + ts::full({2}, 7, f32) * ts::arange(2), 1, 9, 3, 11);
  ts::manual_seed(1);
  GIVES(ts::floor(ts::rand({2}, f32)), 0, 0);
  GIVES(ts::abs(ts::mean(ts::randn({999}, f32), {0})) < 0.5, 1);
  const Value dropped = ts::dropout(x, 0.5);
  GIVES(dropped * (dropped - 2 * x), 0, 0, 0, 0);
}

void views_and_indices(const Value& x) {
  EXPECT(x.dtype() == f32 && x.shape().size() == 2 && x.size(-1) == 2 && x.numel() == 4);
  GIVES(ts::reshape(ts::transpose(x, 0, 1), {-1}), 1, 3, 2, 4);
  GIVES(ts::broadcast_to(ts::narrow(ts::permute(x, {1, 0}), 0, 1, 1), {2, 2}), 2, 4, 2, 4);
  const Values halves = ts::split(x, 1, {1, 1});
  GIVES(ts::concat({halves[1], halves[0]}, 1), 2, 1, 4, 3);
  const Value last = ts::full({1}, 1, ts::DType::i64);
  GIVES(ts::embedding(x, last), 3, 4);
  GIVES(ts::gather(x, 1, ts::broadcast_to(last, {2, 1})), 2, 4);
  GIVES(ts::index_copy(x, 1, last, halves[0]), 1, 1, 3, 3);
  GIVES(ts::nonzero(x > 2), 1, 0, 1, 1);
  GIVES(ts::masked_select(x, x > 1), 2, 3, 4);

  const Value y = ts::clone(x);
  ts::assign(ts::narrow(y, 0, 0, 1), 0);
  y += 3;
  y -= 1;
  y *= 4;
  y /= 2;
  GIVES(y, 4, 4, 10, 12);
}

void reductions_and_layers(const Value& x) {
  GIVES(ts::sum(x, {1}, true) + ts::mean(x, {0}), 5, 6, 9, 10);
  GIVES(ts::amax(x, {0}) * ts::amin(x, {1}) + ts::argmax(x, 0), 4, 13);
  GIVES(ts::cumsum(x, 0), 1, 2, 4, 6);
  GIVES(ts::sort(x, 0, true).first + ts::sort(-x).second, 4, 4, 2, 2);
  GIVES(ts::topk(x, 1).first, 2, 4);
  GIVES(ts::matmul(x, x), 7, 10, 15, 22);
  GIVES(ts::softmax(x), 0.26894, 0.73106, 0.26894, 0.73106);
  GIVES(ts::log_softmax(x, 0), -2.12693, -2.12693, -0.12693, -0.12693);
  GIVES(ts::layer_norm(x, ts::full({2}, 2), ts::full({2}, 1)), -1, 3, -1, 3);
  GIVES(ts::rms_norm(x, ts::full({2}, 1)), 0.63246, 1.26491, 0.84853, 1.13137);
  const Value image = ts::reshape(x, {1, 1, 2, 2});
  GIVES(ts::attention(image, image, image, {.mask = x > 0, .causal = true, .scale = 0}), 1, 2, 2,
        3);
  GIVES(ts::convolution(image, image, {.stride = 2, .padding = 1, .dilation = 1}, 1), 4, 6, 6, 4);
  GIVES(ts::max_pool(image, {2, 1}) + ts::average_pool(image, {2, 2}), 5.5, 6.5);
}

void control(const Value& x) {
  const Value total = ts::sum(x, {0, 1});
  GIVES(ts::cond(
            total > 0, [&] { return Values{-x}; }, [&] { return Values{x}; })[0],
        -1, -2, -3, -4);
  const auto is_small = [](const Values& it) { return it[0] < 50; };
  GIVES(ts::while_loop(is_small, [](const Values& it) { return Values{it[0] * 2}; }, {total})[0],
        80);
  GIVES(ts::grad(x * x * ts::detach(x), {x})[0], 2, 8, 18, 32);
  EXPECT(ts::item(ts::literal(7)) == 7 && ts::number(ts::literal(0.5)) == 0.5 && ts::literal(1));
  {
    const auto scope = ts::TraceScope::named("head");
    const ts::Origin origin = ts::node_of(ts::exp(x)).value().origin;
    EXPECT(origin.op == "exp" && origin.scope == "head" && has(origin.location, "program.cpp"));
    EXPECT(has(ts::to_string(origin), origin.name));
  }
  const auto unchanged = ts::TraceScope::without_updates();
  x += 1;
  GIVES(x, 1, 2, 3, 4);
  EXPECT(ts::is_tracing());
  const auto paused = ts::TraceScope::paused();
  EXPECT(!ts::is_tracing());
}

void operators() {
  const auto all = [](const Value& x) {
    for (const auto part : {elementwise, views_and_indices, reductions_and_layers, control})
      part(x);
    return x;
  };
  ts::trace(all, {.mode = ts::Mode::real}, square());
}

void tracing() {
  const auto function = [](const Value& x) {
    const Dim rows = x.size(0);
    EXPECT(!rows.is_constant() && ts::to_string(rows * 2 + 1) == "2*s0 + 1");
    EXPECT(ts::to_string(ts::TensorType{.dtype = f32, .shape = x.shape()}) == "f32[s0]");
    EXPECT(std::int64_t{(-Dim(7) - 1) / 2 % 3} == 2);
    const auto scope = ts::TraceScope::decomposing({});
    return rows < 20 ? ts::silu(x) * ts::parameter("scale", Tensor::from({}, {2})) : x;
  };
  const auto graph =
      ts::trace(function,
                {.mode = ts::Mode::symbolic,
                 .decompositions = {},
                 .may_decompose = [](const ts::Origin&, const ts::Call&) { return true; },
                 .keep_composites = true,
                 .bake_data = false,
                 .allow_captures = true},
                waves({3}));
  EXPECT(graph.guards() == std::vector<std::string>{"s0 <= 19"} && graph.symbols().at("s0") == 3);
  EXPECT(graph.admits(waves({19})) && !graph.admits(waves({20})));
  EXPECT(graph.captures().contains("scale") && has(graph.text(), "silu"));
  EXPECT(std::ranges::count(graph.nodes(), "silu", &ts::NodeInfo::op) == 1);
  const ts::Decomposition negate = [](const ts::Call& call) {
    EXPECT(call.op == "silu" && call.integers.empty() && call.numbers.empty());
    return Values{-call.operands[0]};
  };
  const auto changed = graph.decomposed(ts::Decompositions{{"silu", negate}},
                                        [](const ts::NodeInfo& it) { return !it.results.empty(); });
  EXPECT(is_near(ts::jit(changed, options())(Tensor::from({2}, {1, 2})), {-2, -4}));
}

void compiling() {
  const ts::CustomOperator twice{
      .name = "twice",
      .run = [](const std::vector<Tensor>& x) { return std::vector{x[0], x[0].clone()}; },
      .result_types =
          [](const Values& x) { return std::vector(2, ts::TensorType{f32, x[0].shape()}); },
      .axis_orders = {{0, 1}}};
  std::string labels;
  const auto fast = ts::jit(
      [&](const Value& x, const Dim& shift) {
        const Values both = twice({ts::matmul(x, square())});
        return std::pair(both[0] + both[1] + shift, x.size(0));
      },
      options(), {.mode = ts::Mode::fake},
      {.lower_operator = [](const ts::NodeInfo&) { return true; },
       .lower_subgraph = [](const std::vector<ts::Origin>&) { return true; },
       .dumper = [](const std::string&) { return "part"; },
       .profiler =
           [&](const std::string& label, const std::function<void()>& run) {
             labels += label;
             run();
           }});
  std::string logged;
  const ts::LogSink old = ts::set_log_sink([&](ts::LogLevel level, const std::string& message) {
    if (level != ts::LogLevel::debug && level != ts::LogLevel::warning) logged += message;
  });
  ts::Profile profile;
  const auto [y, rows] = fast(square(), 1);
  profile.stop();
  ts::set_log_sink(old);
  EXPECT(is_near(y, {15, 21, 31, 45}) && rows == 2 && labels == "partpart" && has(logged, "twice"));
  const ts::Break stop = fast.breaks(square(), 1).at(0);
  EXPECT(stop.op == "twice" && !stop.reason.empty() && stop.origin.op == "twice");
  const ts::Profile::Kernel kernel = profile.kernels().at(0);
  EXPECT(kernel.launches == 1 && kernel.seconds > 0 && kernel.flops >= 0 && kernel.bytes > 0);
  EXPECT(has(fast.explain(square(), 1), "twice") && has(profile.chrome_trace(), "traceEvents"));
  EXPECT(has(profile.table({.flops_per_second = 1e9, .bytes_per_second = 1e9}), kernel.name));
  const ts::Stats stats = ts::stats();
  EXPECT(stats.kernels_compiled + stats.cache_hits > 0 && stats.fallback_ops > 0);
  EXPECT(stats.configs_measured == 0 && ts::to_string(ts::Tune::full) == "full");
}

void errors() {
  static_assert(std::derived_from<ts::Error, std::runtime_error>);
  static_assert(std::derived_from<ts::IndexError, ts::UserError>);
  static_assert(std::derived_from<ts::UserError, ts::Error>);
  static_assert(std::derived_from<ts::CollectiveError, ts::Error>);
  static_assert(std::derived_from<ts::InternalError, ts::Error>);
  const auto look_up =
      ts::jit([](const Value& it) { return ts::embedding(square(), it); }, options());
  EXPECT(throws<ts::IndexError>([&] { look_up(Tensor::from<std::int64_t>({1}, {2})); }));
  EXPECT(throws<ts::UserError>([] { ts::load("absent.tsg", {.tune = ts::Tune::quick}); }));
}

void saving() {
  const Tensor total = square();
  const auto add = [&](const Value& x) { return ts::clone(Value(total) += x); };
  const ts::TraceOptions fake{.mode = ts::Mode::fake, .allow_captures = true};
  ts::save("total.tsg", {{"add", ts::trace(add, fake, square())}});
  const ts::Program program = ts::load("total.tsg", options());
  program.preload();
  const ts::State state = program.new_state();
  const Tensor out = Tensor::empty({2, 2});
  program.run({square()}, state);
  program.entry(program.entries().at(0)).run({square()}, state, {out});
  EXPECT(is_near(out, {3, 6, 9, 12}) && program.outputs().at(0).is_written);
  const ts::Port port = program.inputs().at(0);
  EXPECT(!port.name.empty() && ts::to_string(port.type) == "f32[2, 2]");

  const Tensor filters = waves({4, 2, 3, 3});
  const auto model = [&](const Value& x) {
    const Value y =
        ts::max_pool(ts::convolution(x, filters, {.padding = 1}), {2, 2}, {.stride = 2});
    const Value z = ts::matmul(ts::softmax(ts::matmul(y, ts::transpose(y, -1, -2))), y);
    return ts::layer_norm(z, ts::full({3}, 2), ts::full({3}, 1));
  };
  const Tensor image = waves({2, 2, 6, 6});
  std::filesystem::create_directory("programs");
  ts::save("programs/traced.tsg", ts::trace(model, {.keep_composites = true}, image));
  const auto expected = ts::jit(model, options())(image).to_vector();
  EXPECT(is_near(ts::load("programs/traced.tsg", options())(image)[0],
                 {expected.begin(), expected.end()}));
}

void layouts() {
  const ts::Placements all{ts::Shard{.dim = 0}, ts::Replicate{},
                           ts::Partial{.reduction = ts::Reduction::sum},
                           ts::StridedShard{.dim = 1, .split_factor = 2}};
  EXPECT(ts::to_string(all) == "[S(0), R, P(sum), SS(1,2)]");
  EXPECT(ts::parse_placements("P(max),P(min)") ==
         ts::Placements{ts::Partial{ts::Reduction::max}, ts::Partial{ts::Reduction::min}});
  const ts::Placements rows{ts::Shard{0}};
  EXPECT(ts::local_block({5}, {2}, rows, {1}) == ts::Block{.shape = {2}, .offset = {3}});
  const ts::StridedShape whole{.shape = {4, 3}, .strides = {3, 1}};
  EXPECT(ts::local_from_global(whole, {2}, rows).shape == Sizes{2, 3});
  EXPECT(ts::global_from_local({{2, 3}, {3, 1}}, {2}, rows) == whole);
  const ts::PartitionSpec spec = ts::to_partition_spec(rows, 2, {2});
  EXPECT(ts::to_placements(spec, {2}) == rows);
  EXPECT(ts::xla_sharding(spec, {2}, {0, 1}) == "{devices=[2,1]0,1}");
}

void sharding() {
  const ts::Mesh grid({1, 2}, {"data", "model"}, {0, 1});
  const ts::Mesh mesh = grid.sub({"model"});
  EXPECT(mesh.shape() == Sizes{2} && mesh.names().at(0) == "model" && !mesh.device(1).is_cuda());
  EXPECT(mesh.ranks() == mesh.local_ranks() && grid.coordinate(1) == Sizes{0, 1});
  const ts::Placements rows{ts::Shard{0}};
  const ts::ShardedTensor x = ts::distribute_tensor(square(), mesh, rows);
  const auto again =
      ts::ShardedTensor::from_local({x.local(), x.local(1)}, x.mesh(), rows, x.shape(), options());
  EXPECT(again.dtype() == f32 && is_near(again.full(options()), {1, 2, 3, 4}));
  const auto product = ts::spmd(
      [&](const Value& a, const Value& b) { return ts::constrain(ts::matmul(a, b), rows); }, mesh,
      {.inputs = {rows, rows}, .outputs = {rows}, .named = {}, .allow_partial = false}, options(),
      {});
  const ts::ShardedTensor y = product(x, square()).at(0);
  EXPECT(y.placements() == rows && is_near(y.local(1), {15, 22}));
  EXPECT(has(product.explain(x, square()), "bytes"));

  const ts::NamedPlacements named{{"*", rows}};
  const ts::ShardedProgram program = ts::load("total.tsg", mesh, {.named = named}, options());
  const ts::ShardedState state = program.new_state();
  EXPECT(is_near(program.entry("add").run({ts::AnyTensor(x)}, state).at(0).local(1), {6, 8}));
  EXPECT(program.inputs().size() == 1 && program.mesh().ranks() == mesh.ranks());
  EXPECT(!program.explain().empty());
}

/// These need MPI, GPUs or seconds of measuring, so the tests only compile and link them.
void on_a_cluster() {
  EXPECT(ts::Mesh::from_mpi({ts::Mesh::mpi_size()}, {"model"}, {}).on_cuda({}).device(0).is_cuda());
  EXPECT(ts::measure_limits(options()).flops_per_second > 0);
}

}  // namespace

int main(int argc, char** /*argv*/) {
  for (const auto part :
       {tensors, operators, tracing, compiling, errors, saving, layouts, sharding})
    part();
  if (argc > 1) on_a_cluster();
  std::cout << "compiled " << ts::stats().kernels_compiled << '\n';
}
