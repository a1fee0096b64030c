#pragma once

#include "codegen/cpu/function_writer.h"
#include "codegen/expressions.h"

namespace tilestitch::codegen::cpu {

/// What products and attention share: the problem for the kernels' headers, and the epilogue.
class AnchorWriter : public FunctionWriter {
 public:
  /// The multiply-adds that make it worth a thread's while to claim a task.
  static constexpr std::int64_t kWorkPerClaim = 200'000;

  using FunctionWriter::FunctionWriter;

  const fusion::Anchor& anchor() const { return kernel().anchor.value(); }
  const Sym& rows() const { return kernel().row().extent(); }
  const Sym& columns() const { return kernel().column().extent(); }
  /// The loop over the sequences of packed attention.
  Sym sequence() const { return Sym::index("sequence", anchor().sequences); }

  /// With `parts` tasks for each problem in the batch, each of which is that much `work`.
  void open_parts(const Sym& parts, const Sym& work, std::int64_t work_per_claim = kWorkPerClaim);
  /// Defines `problem`. Its fields are the anchor's `matrices`, the `sizes`, and a `last` one.
  void write_problem(std::string_view type, const std::vector<std::string_view>& matrices,
                     const std::vector<std::pair<std::string_view, Sym>>& sizes,
                     std::string_view last = "");
  /// Defines `problem`, and unless there is a rule `pieces` and `Softmax`.
  void write_attention_problem();
  /// Defines `memory`, a struct of that type with these fields.
  void write_scratch(std::string_view type, const std::vector<std::string>& fields);
  /// Ends `call` with the lambda that gets each finished tile, and prefetches for a later one.
  Source finish_with_epilogue(std::string_view call, int rows_ahead = 0);
};

}  // namespace tilestitch::codegen::cpu
