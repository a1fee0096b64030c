#include "codegen/cpu/function_writer.h"

#include "codegen/expressions.h"
#include "runtime/cpu/linker.h"
#include "runtime/memory.h"
#include "runtime/plan.h"

namespace tilestitch::codegen {

using Role = Kernel::Buffer::Role;

int lanes_of(const Kernel& kernel, const Target& target) {
  return target.lanes(bytes_of(kernel.anchor ? kernel.anchor->dtype : DType::f32));
}

FunctionWriter::FunctionWriter(const Kernel& kernel, const Config& config, int lanes)
    : kernel_(kernel), lanes_(lanes) {
  out_.line("// {}", summary_of(kernel_));
  out_.line("// {}", to_string(config));
}

Source FunctionWriter::finish() {
  out_.close_to(0);
  out_.line("");
  out_.line("}}  // namespace ts");
  return {out_.text(), division_};
}

void FunctionWriter::open_function(std::string_view header, std::int64_t local_copies) {
  out_.line("#define TS_LANES {}", lanes_);
  out_.line("#include \"kernels/cpu/{}.h\"\n\nnamespace ts {{\n", header);
  out_.open(fmt::format(
      "extern \"C\" void {}(void* const* buffers, const i64* sizes, i64 first, i64 last,\n"
      "                                  char* scratch, Fault* fault)",
      kKernelSymbol));
  for (int i = 0; i < kernel_.size_parameters; ++i) {
    out_.line("const i64 {} = sizes[{}];", size_parameter(i), i);
  }
  for (int i = 0; i < std::ssize(kernel_.buffers); ++i) {
    const auto& [role, dtype, elements] = kernel_.buffers[i];
    if (role != Role::local) {
      out_.line("auto* {} = static_cast<{}{}*>(buffers[{}]);", buffer_name(kernel_, i),
                role == Role::input ? "const " : "", dtype, i);
      continue;
    }
    out_.line("auto* {} = reinterpret_cast<{}*>(scratch + {});", buffer_name(kernel_, i), dtype,
              index_text(division_.scratch_bytes));
    const Sym bytes = elements * local_copies * bytes_of(dtype);
    division_.scratch_bytes += ceil_div(bytes, kAlignment) * kAlignment;
  }
}

void FunctionWriter::open_tasks(Shape loops, const Sym& parts, const Sym& grain) {
  loops.push_back(Sym::index("part", parts));
  division_.tasks = element_count(fusion::extents_of(loops));
  division_.grain = grain;
  out_.open("for (i64 task = first; task < last; ++task)");
  define_loop_variables(out_, loops, Sym::index("task", division_.tasks));
}

}  // namespace tilestitch::codegen
