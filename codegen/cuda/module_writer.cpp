#include "codegen/cuda/module_writer.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/memory.h"
#include "runtime/plan.h"

namespace tilestitch::codegen::cuda {
namespace {

using Role = Kernel::Buffer::Role;

/// Finds how large any part of some expressions can get.
class Magnitudes {
 public:
  double of(const Sym& sym) {
    double sum = std::fabs(static_cast<double>(sym.offset()));
    for (const Term& term : sym.terms()) {
      double product = std::fabs(static_cast<double>(term.coefficient));
      for (const AtomRef& factor : term.factors) product *= std::max(of(*factor), 1.0);
      sum += product;
    }
    largest = std::max(largest, sum);
    return sum;
  }

  double largest = 0;

 private:
  double of(const Atom& atom) {
    if (atom.kind == Atom::Kind::symbol) return std::numeric_limits<double>::infinity();
    const double left = of(atom.left);
    const double right = of(atom.right);
    if (atom.kind == Atom::Kind::mod) return right;
    if (atom.kind == Atom::Kind::floor_div && atom.right.is_constant()) return left / right + 1;
    return std::max(left, right);
  }
};

/// A GPU divides 64-bit integers many times slower, and needs two registers for each.
bool fits_32_bits(Kernel kernel) {
  constexpr double kLimit = 1 << 30;  // Idle threads count a little past the end.
  Magnitudes magnitudes;
  kernel.for_each_sym([&](const Sym& sym) { magnitudes.of(sym); });
  for (const fusion::Stage& stage : kernel.stages)
    magnitudes.of(element_count(fusion::extents_of(concatenated(kernel.outer, stage.loops))));
  return kernel.size_parameters == 0 && magnitudes.largest < kLimit;
}

}  // namespace

ModuleWriter::ModuleWriter(const Kernel& kernel, std::string_view config, std::string_view header)
    : kernel_(kernel), index_type_(fits_32_bits(kernel) ? DType::i32 : DType::i64) {
  out_.line("// {}", summary_of(kernel));
  out_.line("// {}", config);
  out_.line("#define TS_INDEX {}", index_type_);
  out_.line("#include \"kernels/cuda/{}.h\"\n\nnamespace ts {{", header);
  const bool rule_can_fault =
      kernel.anchor && kernel.anchor->rule &&
      std::ranges::any_of(kernel.anchor->rule->instructions, fusion::can_fault);
  division_.on_gpu.can_fault =
      rule_can_fault || std::ranges::any_of(kernel.instructions, fusion::can_fault);
}

void ModuleWriter::open_pass(const Sym& blocks, int threads, std::int64_t shared_bytes) {
  std::vector<std::string> parameters;
  for (int i = 0; i < std::ssize(kernel_.buffers); ++i) {
    const auto& [role, dtype, elements] = kernel_.buffers[i];
    if (role == Role::local) continue;
    parameters.push_back(fmt::format("{}{}* {}", role == Role::input ? "const " : "", dtype,
                                     buffer_name(kernel_, i)));
  }
  for (int i = 0; i < kernel_.size_parameters; ++i)
    parameters.push_back("i64 " + size_parameter(i));
  parameters.insert(parameters.end(), {"char* scratch", "Faults fault"});
  auto& grids = division_.on_gpu.grids;
  const std::size_t maps = grids.empty() ? division_.on_gpu.tensor_maps.size() : 0;
  for (std::size_t i = 0; i < maps; ++i)
    parameters.push_back(fmt::format("const __grid_constant__ TensorMap map{}", i));
  // Warp groups can trade registers only if ptxas knows that a block has all of them.
  const char* resident = maps > 0 ? ", 1" : "";
  out_.close_to(0);
  out_.line("");
  out_.open(fmt::format("extern \"C\" __global__ void __launch_bounds__({}{})\n{}({})", threads,
                        resident, tilestitch::cuda::function_name(grids.size()), join(parameters)));
  out_.line("if (fault.follows_a_fault()) return;");
  out_.line("const Index block = blockIdx.x;");
  grids.push_back({blocks, threads, static_cast<int>(shared_bytes)});
}

void ModuleWriter::open_pass_over(const Shape& loops, int threads, std::int64_t shared_bytes) {
  const Sym blocks = element_count(fusion::extents_of(loops));
  open_pass(blocks, threads, shared_bytes);
  define_loop_variables(out_, loops, Sym::index("block", blocks), "Index");
}

void ModuleWriter::write_map(const Shape& loops, int threads, int vector,
                             const std::function<void(int)>& write) {
  // Only the last vector of a single loop can be ragged, so all the others stay aligned.
  if (loops.size() > 1) vector = fitting_vector(loops.back().extent(), vector);
  const Sym count = element_count(fusion::extents_of(loops));
  open_pass(ceil_div(count, threads * vector), threads);
  out_.line("const Index point = (block * {} + Index(threadIdx.x)) * {};", threads, vector);
  out_.open(fmt::format("if (point + {} <= {})", vector, index_text(count)));
  define_loop_variables(out_, loops, Sym::index("point", count), "Index");
  write(vector);
  if (mod(count, vector) == 0) return;
  out_.line("return;");
  out_.close();
  out_.line("#pragma unroll 1");
  out_.open(fmt::format("for (Index {0} = point; {0} < {1}; ++{0})", variable_name(loops[0]),
                        index_text(count)));
  write(1);
}

std::string ModuleWriter::reserve(std::string_view type, const Sym& bytes) {
  const std::string offset = index_text(division_.scratch_bytes);
  division_.scratch_bytes += ceil_div(bytes, kAlignment) * kAlignment;
  return fmt::format("reinterpret_cast<{}*>(scratch + {})", type, offset);
}

void ModuleWriter::add(tilestitch::cuda::LibraryProduct<Sym> product) {
  division_.on_gpu.products.push_back(std::move(product));
}

std::string ModuleWriter::add(tilestitch::cuda::TensorMap<Sym> map) {
  division_.on_gpu.tensor_maps.push_back(std::move(map));
  return fmt::format("map{}", division_.on_gpu.tensor_maps.size() - 1);
}

Source ModuleWriter::finish() {
  out_.close_to(0);
  out_.line("\n}}  // namespace ts");
  return {out_.text(), division_};
}

}  // namespace tilestitch::codegen::cuda
