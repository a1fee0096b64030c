#include "compiler/fusion/pattern.h"

#include <map>
#include <utility>

#include "base/text.h"

namespace tilestitch::fusion {
namespace {

using Kind = Instruction::Kind;

bool mentions_index(const Term& term) {
  bool found = false;
  Sym(0, {term}).for_each_atom([&](const Atom& it) { found |= it.kind == Atom::Kind::index; });
  return found;
}

/// By instruction: whether it is an integer divisor or an exponent. If that is a literal, Clang
/// finds code that is many times faster.
std::vector<bool> find_folded_operands(const Kernel& kernel) {
  std::vector<bool> found(kernel.instructions.size());
  for (const Instruction& it : kernel.instructions) {
    if (it.kind == Kind::apply && (can_fault(it) || it.op == ir::Op::pow))
      found[it.operands[1]] = true;
  }
  return found;
}

/// Replaces a kernel's integers, always in one order. It simplifies nothing, since what stands in
/// for a negative constant may be a symbol.
class Parameterizer {
 public:
  using Fill = std::function<Sym(std::int64_t)>;

  Parameterizer(Varying varying, Fill fill) : varying_(varying), fill_(std::move(fill)) {}

  Kernel run(Kernel kernel) {
    for (Sym& loop : kernel.outer) loop = atom(*loop.as_atom());
    for (Stage& stage : kernel.stages) {
      for (Sym& loop : stage.loops) loop = atom(*loop.as_atom());
    }
    for (Kernel::Buffer& buffer : kernel.buffers) buffer.elements = polynomial(buffer.elements);
    for (Instruction& it : kernel.instructions) {
      const bool has_offset = it.kind == Kind::position || it.kind == Kind::in_range ||
                              it.kind == Kind::load || it.kind == Kind::store;
      it.index = has_offset || it.kind == Kind::lookup ? polynomial(it.index) : size(it.index);
      it.extent = it.kind == Kind::in_range ? polynomial(it.extent) : size(it.extent);
    }
    if (kernel.anchor) fill_anchor(*kernel.anchor);
    return kernel;
  }

  /// Of the index variables, by name.
  const Sym::Replacements& extents() const { return extents_; }

 private:
  void fill_anchor(Anchor& anchor) {
    anchor.depth = size(anchor.depth);
    anchor.keys = size(anchor.keys);
    if (anchor.windows) anchor.windows->row_offset = polynomial(anchor.windows->row_offset);
    if (anchor.gathered) anchor.gathered->row_offset = polynomial(anchor.gathered->row_offset);
    for (Anchor::Matrix& matrix : anchor.operands) {
      matrix.offset = polynomial(matrix.offset);
      matrix.row_stride = size(matrix.row_stride);
      matrix.column_stride = size(matrix.column_stride);
    }
  }

  Sym parameter(std::int64_t constant) {
    constexpr std::int64_t kLargest = std::int64_t{1} << 40;  // Differences must not overflow.
    return constant > -kLargest && constant < kLargest ? fill_(constant) : constant;
  }

  /// Strides of 0 and 1 stay, because emitters choose their loads by them.
  bool is_open(std::int64_t size) const {
    return varying_ == Varying::sizes && (size < -1 || size > 1);
  }

  Sym size(const Sym& it) {
    const bool changes = it.is_constant() ? is_open(it.constant()) : varying_ == Varying::sizes;
    return changes ? polynomial(it) : it;
  }

  Sym polynomial(const Sym& it) {
    Sym sum = parameter(it.offset());
    for (const Term& term : it.terms()) {
      const bool is_parameter = is_open(term.coefficient) || !mentions_index(term);
      Sym product = is_parameter ? parameter(term.coefficient) : term.coefficient;
      for (const AtomRef& factor : term.factors) product *= atom(*factor);
      sum += product;
    }
    return sum;
  }

  Sym atom(Atom it) {
    if (it.kind == Atom::Kind::index) {
      if (!extents_.contains(it.name)) extents_.emplace(it.name, size(it.left));
      it.left = extents_.at(it.name);
    } else if (it.kind != Atom::Kind::symbol) {
      it.left = polynomial(it.left);
      // A divisor stays, as a division by a constant is many times faster.
      if (it.kind == Atom::Kind::min || it.kind == Atom::Kind::max) it.right = polynomial(it.right);
    }
    return Sym::of(std::move(it));
  }

  Varying varying_;
  Fill fill_;
  Sym::Replacements extents_;
};

}  // namespace

Pattern pattern_of(const Kernel& kernel, Varying varying) {
  Pattern pattern;
  Parameterizer parameterizer(varying, [&](std::int64_t constant) {
    pattern.integers.push_back(constant);
    return Sym::symbol(fmt::format("hole{}", pattern.integers.size()));
  });
  Kernel open = parameterizer.run(kernel);
  const std::vector<bool> stays = find_folded_operands(kernel);
  for (std::size_t id = 0; id < stays.size(); ++id) {
    Number& number = open.instructions[id].number;
    pattern.literals.push_back(stays[id] ? number : std::exchange(number, Number{}));
  }
  pattern.text = to_string(open);
  for (const auto& [name, extent] : parameterizer.extents()) {
    pattern.text += fmt::format("{} < {}\n", name, extent);
  }
  return pattern;
}

Kernel with_parameters(const Kernel& kernel, Varying varying, const Shape& expressions) {
  std::size_t next = 0;
  return Parameterizer(varying, [&](std::int64_t) { return expressions.at(next++); }).run(kernel);
}

}  // namespace tilestitch::fusion
