#include "codegen/emit_cuda.h"

#include "base/check.h"
#include "codegen/expressions.h"
#include "runtime/linker.h"
#include "runtime/plan.h"

namespace tilestitch::codegen {
namespace {

using Kind = Instruction::Kind;
using Role = Kernel::Buffer::Role;

class Emitter {
 public:
  Emitter(const Kernel& kernel, int threads)
      : kernel_(kernel),
        threads_(threads),
        inner_(find_inner(kernel)),
        written_(kernel.instructions.size()) {}

  std::string run() {
    out_.line("// {}", summary_of(kernel_));
    out_.line("#include \"kernels/cuda/rows.h\"\n\nnamespace ts {{\n");
    open_function();
    const Sym rows = element_count(fusion::extents_of(kernel_.outer));
    out_.open(
        fmt::format("for (i64 row = blockIdx.x; row < {}; row += gridDim.x)", index_text(rows)));
    define_loop_variables(out_, kernel_.outer, Sym::index("row", rows));
    for (const fusion::Stage& stage : kernel_.stages) write_stage(stage);
    out_.close_to(0);
    out_.line("\n}}  // namespace ts");
    return out_.text();
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    fail("no CUDA code can be generated for {}, in the kernel: {}", what, summary_of(kernel_));
  }

  void open_function() {
    std::vector<std::string> parameters;
    std::vector<std::string> locals;
    for (int i = 0; i < std::ssize(kernel_.buffers); ++i) {
      const auto& [role, dtype, elements] = kernel_.buffers[i];
      const std::string name = buffer_name(kernel_, i);
      if (role != Role::local) {
        parameters.push_back(
            fmt::format("{}{}* {}", role == Role::input ? "const " : "", dtype, name));
      } else if (elements.is_constant()) {
        locals.push_back(fmt::format("__shared__ {} {}[{}];", dtype, name, elements));
      } else {
        refuse("a row of symbolic length");
      }
    }
    for (int i = 0; i < kernel_.size_parameters; ++i)
      parameters.push_back("i64 " + size_parameter(i));
    out_.open(fmt::format("extern \"C\" __global__ void __launch_bounds__({}) {}({})", threads_,
                          kKernelSymbol, join(parameters)));
    for (const std::string& local : locals) out_.line("{}", local);
  }

  void write_stage(const fusion::Stage& stage) {
    std::vector<int> inside;
    std::vector<int> totals;
    for (const int id : kernel_.needed_by(stage.effects)) {
      if (written_[id]) continue;
      written_[id] = true;
      const Instruction& it = kernel_.instructions[id];
      if (it.kind == Kind::total) {
        out_.line("const auto combine{} = {};", id, combiner_text(it.op));
        out_.line("{} {} = {};", value_type(it.dtype), value_name(id),
                  literal_text(identity_of(it.op, it.dtype).value_or(0.0), it.dtype));
        totals.push_back(id);
      }
      if (inner_[id] || it.kind == Kind::total) {
        inside.push_back(id);
      } else {
        out_.line("{};", statement(id));
      }
    }
    const Sym count = element_count(fusion::extents_of(stage.loops));
    out_.open(
        fmt::format("for (i64 at = threadIdx.x; at < {}; at += {})", index_text(count), threads_));
    define_loop_variables(out_, stage.loops, Sym::index("at", count));
    for (const int id : inside) out_.line("{};", statement(id));
    out_.close();
    for (const int id : totals) {
      out_.line("{0} = block_total<{1}>({0}, combine{2});", value_name(id), threads_, id);
    }
    if (totals.empty()) out_.line("__syncthreads();");
  }

  std::string statement(int id) const {
    const Instruction& it = kernel_.instructions[id];
    if (can_fault(it)) refuse("indexing or integer division");
    if (is_half(it.dtype)) refuse("16-bit floats");
    const std::string name = value_name(id);
    if (it.kind == Kind::total) {
      return fmt::format("{0} = combine{1}({0}, {2})", name, id, value_name(it.operands[0]));
    }
    if (it.kind == Kind::store && it.op == ir::Op::copy) {
      return fmt::format("{} = {}", element(it), value_name(it.operands[0]));
    }
    return fmt::format("const {} {} = {}", value_type(it.dtype), name, expression(it));
  }

  std::string expression(const Instruction& it) const {
    switch (it.kind) {
      case Kind::literal: return literal_text(it.number, it.dtype);
      case Kind::position: return index_text(it.index);
      case Kind::in_range:
        return fmt::format("in_range({}, {})", index_text(it.index), index_text(it.extent));
      case Kind::apply: return apply_text(kernel_, it, "");
      case Kind::load:
        if (it.guard == Instruction::kNone) return element(it);
        return fmt::format("{} ? {} : 0", value_name(it.guard), element(it));
      default: refuse("scans, scatters, matrix products or attention");
    }
  }

  std::string element(const Instruction& it) const {
    return fmt::format("{}[{}]", buffer_name(kernel_, it.buffer), index_text(it.index));
  }

  const Kernel& kernel_;
  int threads_;
  std::vector<bool> inner_;
  std::vector<bool> written_;
  Writer out_;
};

}  // namespace

std::string emit_cuda(const Kernel& kernel, int threads) { return Emitter(kernel, threads).run(); }

}  // namespace tilestitch::codegen
