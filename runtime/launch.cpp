#include "runtime/launch.h"

#include <algorithm>
#include <mutex>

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

Fault launch(Team& team, KernelEntry entry, const Division<std::int64_t>& division,
             void* const* buffers, const std::int64_t* sizes, char* scratch,
             Interruptible interruptible) {
  std::mutex reporting;
  Fault reported;
  const auto work = [&](int member, std::int64_t first, std::int64_t last) {
    Fault fault;
    entry(buffers, sizes, first, last, scratch + member * division.scratch_bytes, &fault);
    if (fault.kind == Fault::none) return;
    const std::scoped_lock lock(reporting);
    reported = fault;
  };
  team.run(division.tasks, division.grain, std::cref(work), interruptible);
  return reported;
}

}  // namespace tilestitch
