#include "runtime/launch.h"

#include <algorithm>

#include "base/check.h"
#include "base/number.h"
#include "runtime/memory.h"

namespace tilestitch {

std::string blaming(const std::vector<Origin>& suspects) {
  return suspects.empty() ? "" : " (" + join(suspects, ", or ") + ")";
}

void raise_if_set(const Fault& fault, const std::vector<Origin>& suspects) {
  if (fault.kind == Fault::none) return;
  const std::string where = blaming(suspects);
  if (fault.kind == Fault::division_by_zero) fail("integer division by zero{}", where);
  fail<IndexError>("index {} is out of bounds for a dimension of size {}{}", fault.index,
                   fault.extent, where);
}

Division<std::int64_t> evaluate(const Division<Sym>& division, const Bindings& sizes) {
  return {division.tasks.evaluate(sizes), std::max<std::int64_t>(division.grain.evaluate(sizes), 1),
          round_up(division.scratch_bytes.evaluate(sizes), kAlignment),
          evaluate(division.on_gpu, sizes)};
}

void KernelJob::operator()(int member, std::int64_t first, std::int64_t last) {
  Fault fault;
  entry_(buffers_, sizes_, first, last, scratch_ + member * scratch_stride_, &fault);
  if (fault.kind != Fault::none && !has_fault_.test_and_set()) fault_ = fault;
}

Fault launch(Team& team, KernelEntry entry, const Division<std::int64_t>& division,
             void* const* buffers, const std::int64_t* sizes, char* scratch) {
  KernelJob kernel(entry, buffers, sizes, scratch, division.scratch_bytes);
  team.run(division.tasks, division.grain, std::ref(kernel));
  return kernel.fault();
}

}  // namespace tilestitch
