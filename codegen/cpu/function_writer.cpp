#include "codegen/cpu/function_writer.h"

#include <algorithm>

#include "base/text.h"
#include "codegen/expressions.h"
#include "runtime/cpu/linker.h"
#include "runtime/memory.h"
#include "runtime/plan.h"

namespace tilestitch::codegen::cpu {

using Role = Kernel::Buffer::Role;

FunctionWriter::FunctionWriter(const Kernel& kernel, std::string_view config,
                               const std::vector<std::string_view>& headers, int lanes,
                               std::int64_t local_copies)
    : kernel_(kernel), lanes_(lanes) {
  out_.line("// {}", summary_of(kernel_));
  out_.line("// {}", config);
  out_.line("#define TS_LANES {}", lanes_);
  for (const std::string_view header : headers) out_.line("#include \"kernels/cpu/{}.h\"", header);
  out_.line("\nnamespace ts {{\n");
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
    out_.line("auto* {} = {};", buffer_name(kernel_, i), reserve(dtype, elements * local_copies));
  }
}

void FunctionWriter::open_tasks(Shape loops, const Sym& parts, const Sym& grain) {
  const Sym part = Sym::index("part", parts);
  if (std::ranges::count(loops, part) == 0) loops.push_back(part);
  division_.tasks = element_count(fusion::extents_of(loops));
  division_.grain = grain;
  Shape counters = loops;
  std::erase_if(counters, [](const Sym& it) { return it.extent() == 1; });
  if (grain == 1 || counters.size() < 2) {
    out_.open("for (i64 task = first; task < last; ++task)");
    return define_loop_variables(out_, loops, Sym::index("task", division_.tasks));
  }
  // A task may be as short as one vector, so the loops count on where they would have to divide.
  const Shape starts =
      unflatten_index(Sym::index("first", division_.tasks), fusion::extents_of(loops));
  for (std::size_t i = 0; i < loops.size(); ++i)
    out_.line("i64 {} = {};", variable_name(loops[i]), index_text(starts[i]));
  std::ranges::reverse(counters);
  out_.open(fmt::format(
      "for (i64 task = first; task < last; ++task, {})", join(counters, " && ", [](const Sym& it) {
        return fmt::format("wraps({}, {})", variable_name(it), index_text(it.extent()));
      })));
}

std::string FunctionWriter::reserve(DType dtype, const Sym& elements) {
  const std::string offset = index_text(division_.scratch_bytes);
  division_.scratch_bytes += ceil_div(elements * bytes_of(dtype), kAlignment) * kAlignment;
  return fmt::format("reinterpret_cast<{}*>(scratch + {})", dtype, offset);
}

Source FunctionWriter::finish() {
  out_.close_to(0);
  out_.line("");
  out_.line("}}  // namespace ts");
  return {out_.text(), division_};
}

}  // namespace tilestitch::codegen::cpu
