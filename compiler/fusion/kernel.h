#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/shape.h"
#include "compiler/ir/view_index.h"
#include "tilestitch/options.h"

namespace tilestitch::fusion {

/// One step of a kernel's scalar program. Its operands come before it.
struct Instruction {
  enum class Kind : std::uint8_t {
    literal,   ///< `number`.
    position,  ///< The value of `index`.
    in_range,  ///< Whether 0 <= index < extent.
    lookup,  ///< Checks operand 0 against `extent`, and makes it the value of the variable `index`.
    load,    ///< buffer[index].
    apply,   ///< The elementwise `op`.
    /// Operand 0 combined by `op` over a whole stage. Later stages may use it. An emitter may give
    /// a sum two operands, whose product it then adds without rounding it.
    total,
    running,   ///< Operand 0 combined by `op` over its stage so far.
    anchored,  ///< The anchor's result at the current point.
    store,     ///< buffer[index] = operand 0, or combined with it by `op` unless that is copy.
    /// Sorts the first `extent` keys of a local buffer, which is kSortSpace times that long, and
    /// leaves there the old positions of the lowest `index` of them.
    sort,
    /// Transforms the `extent` elements of a local buffer in place, as Op::hadamard does.
    hadamard,
  };

  static constexpr int kNone = -1;
  static constexpr int kSortSpace = 5;

  Kind kind = Kind::literal;
  DType dtype = DType::f32;
  ir::Op op = ir::Op::copy;
  /// An instruction with an `index` lists the lookups that it mentions last.
  std::vector<int> operands{};
  /// Where this bool is false, the instruction touches no memory and reports no fault.
  int guard = kNone;
  int buffer = kNone;
  Sym index{};
  Sym extent{};
  Number number{};
  bool wrap = false;  ///< For a lookup: a negative value counts from the end.
};

/// Whether the instruction can report a Fault.
inline bool can_fault(const Instruction& it) {
  const bool divides = it.op == ir::Op::div || it.op == ir::Op::rem;
  return it.kind == Instruction::Kind::lookup || (divides && !is_float(it.dtype));
}

/// Loops that run once for each point of the kernel's outer space.
struct Stage {
  Shape loops;               ///< Index variables, outermost first.
  std::vector<int> effects;  ///< Its stores, totals and lookups.
};

/// What ruled attention does at each score. Its instructions may use the kernel's buffers and its
/// batch, and the one that is `anchored` is the score.
struct ScoreRule {
  Sym query;  ///< This and the next are index variables.
  Sym key;
  Sym block_queries;  ///< The size of the blocks that the table has a state for.
  Sym block_keys;
  std::vector<Instruction> instructions{};
  int changed = Instruction::kNone;
  int visible = Instruction::kNone;
  int slope = Instruction::kNone;  ///< Of the change, in a backward pass, unless it is 1.
  int gain = Instruction::kNone;   ///< The factor of a weight after the softmax, unless it is 1.
};

/// A matrix product or attention at the head of a kernel. The last two outer loops are then the
/// rows and columns of its result, and the one stage is its epilogue. Several results lie side by
/// side, as more columns, and the graph slices them apart. Attention's log-sum-exp is one such.
struct Anchor {
  struct Matrix {
    int buffer = 0;
    Sym offset;      ///< May depend on the other outer loops, which are the batch.
    Sym row_stride;  ///< For panels, their columns.
    Sym column_stride;
  };

  ir::Op op = ir::Op::matmul;
  DType dtype = DType::f32;
  std::vector<Matrix> operands{};
  Sym depth{};  ///< The columns of the first operand.
  ir::ProductFormat format{};
  /// If a product has these, they say where the rows of its left operand lie.
  std::optional<ir::WindowsLayout> windows{};
  /// If it has this, it says where the elements of its right operand lie.
  std::optional<ir::SeparableLayout> gathered{};
  /// In a routed product, the offset of the right operand depends on this index variable. A third
  /// operand is a column with its value for each row.
  Sym route{};
  Sym keys{};  ///< This and the rest are for attention.
  double scale = 1;
  bool causal = false;
  bool lse = false;
  bool strict = false;
  bool mask_replaces = false;
  /// If it is packed, its rows are those of this many sequences, which have `keys` at most.
  Sym sequences{};
  std::optional<ScoreRule> rule{};
  Sym value_width{};  ///< This and the next are for a backward pass.
  std::int64_t parts = 1;

  bool is_routed() const { return route != 0; }
  bool has_mask() const { return op == ir::Op::attention && operands.size() >= 4; }
  bool is_packed() const { return op == ir::Op::attention && operands.size() == 5; }
};

/// What one launch computes, whatever the target and the tile sizes.
///
/// The points of the outer space are independent, and are called rows. Each row runs the stages in
/// order, and they share its totals and its local buffers: softmax is three stages.
struct Kernel {
  struct Buffer {
    enum class Role : std::uint8_t {
      input,
      output,
      local,   ///< Each row has its own.
      staged,  ///< An emitter's copy of a part of an input.
    };

    Role role = Role::input;
    DType dtype = DType::f32;
    Sym elements;
  };

  /// Inputs and outputs come first, in the order of the launch's arguments.
  std::vector<Buffer> buffers;
  /// The kernel's symbols are size_parameter(0) and on.
  int size_parameters = 0;
  Shape outer;
  std::optional<Anchor> anchor;
  std::vector<Instruction> instructions;
  std::vector<Stage> stages;

  /// The outer loops of a kernel with an anchor.
  Shape batch() const { return {outer.begin(), outer.end() - 2}; }
  const Sym& row() const { return outer.end()[-2]; }
  const Sym& column() const { return outer.back(); }

  bool has(Instruction::Kind kind) const;
  /// Whether an instruction works on a whole row at once, so that rows cannot share vectors or
  /// loops.
  bool transforms_rows() const {
    return has(Instruction::Kind::sort) || has(Instruction::Kind::hadamard);
  }
  int add(Instruction instruction);
  /// Calls `visit` on every expression, loops included.
  void for_each_sym(const std::function<void(Sym&)>& visit);
  /// The instructions that these need, themselves included, in order. A total stands alone unless
  /// it is among `wanted`, as its own stage has computed it.
  std::vector<int> needed_by(const std::vector<int>& wanted) const;
};

Shape extents_of(const Shape& loops);
bool has_inner_loops(const Kernel& kernel);
/// Then a row must run in order, as in another the product could overflow where it should not.
bool has_running_product(const Kernel& kernel);
/// Whether the kernel has an anchor of this operator.
inline bool is_anchored_on(const Kernel& kernel, ir::Op op) {
  return kernel.anchor && kernel.anchor->op == op;
}
/// Of one of the anchor's operands, in memory.
DType operand_dtype(const Kernel& kernel, int operand);
/// What the anchor computes in.
Precision precision_of(const Kernel& kernel);
/// Of attention's values, which is its result without the column for `lse`.
Sym value_width_of(const Kernel& kernel);
/// The keys that attention has for each query. If it is packed, those of the average sequence.
Sym keys_of(const Kernel& kernel);

/// The floating-point operations of the anchor, less those that a causal mask saves.
Sym flops_of(const Kernel& kernel);
/// The least that it must read and write.
Sym traffic_of(const Kernel& kernel);

/// Equal texts are equal kernels, so this is also the kernel's identity in caches.
std::string to_string(const Kernel& kernel);

/// A few words on what the kernel does, such as "matmul [128, 768] depth 768, add erf mul".
std::string summary_of(const Kernel& kernel);

}  // namespace tilestitch::fusion
