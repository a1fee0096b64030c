#include "compiler/fusion/inliner.h"

#include <algorithm>

#include "base/text.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/sources.h"

namespace tilestitch::fusion {

using ir::Op;
using Kind = Instruction::Kind;

int Inliner::read(ir::Value value, const Shape& index, int guard) {
  const std::tuple key(value.id(), to_string(index), guard);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const int result =
      roots_.contains(value) ? read_root_(value, index, guard) : compute(*value.node, index, guard);
  known_.emplace(key, result);
  return result;
}

int Inliner::compute(const ir::Node& node, const Shape& index, int guard) {
  if (node.family() == ir::Family::view) {
    return read(node.operands[0], operand_index(node, index), guard);
  }
  switch (node.op) {
    case Op::literal: return literal(node);
    case Op::iota: return add({.kind = Kind::position, .dtype = DType::i64, .index = index[0]});
    case Op::copy: return read(node.operands[0], index, guard);
    case Op::concat: return concat(node, index, guard);
    case Op::gather: {
      const Place source = place(node, index, guard);
      return read(node.operands[0], source.index, source.guard);
    }
    default: break;
  }
  Instruction instruction{.kind = Kind::apply, .dtype = node.type().dtype, .op = node.op};
  for (const ir::Value& operand : node.operands) {
    instruction.operands.push_back(read(operand, index, guard));
  }
  if (can_fault(instruction)) {
    instruction.guard = guard;
    suspect(node);
  }
  return add(instruction);
}

Inliner::Place Inliner::place(const ir::Node& node, const Shape& index, int guard) {
  const Shape& extents = node.operands[0].shape();
  Place place{{}, guard};
  auto operand = node.operands.end() - std::ssize(extents);
  for (const Sym& extent : extents) {
    const int given = read(*operand++, index, guard);
    if (const Instruction& it = kernel_.instructions[given];
        it.kind == Kind::position && provably_within(it.index, extent)) {
      place.index.push_back(it.index);
      continue;
    }
    // A bad index becomes 0 once it is reported, which is safe to read unless the axis is empty.
    const Sym variable = Sym::index(fmt::format("x{}", lookups_.size()), max(extent, 1));
    const int lookup = kernel_.add({.kind = Kind::lookup,
                                    .dtype = DType::i64,
                                    .operands = {given},
                                    .guard = guard,
                                    .index = variable,
                                    .extent = extent,
                                    .wrap = node.has("wrap")});
    lookups_[variable.name()] = lookup;
    checks_.push_back(lookup);
    place.index.push_back(variable);
    suspect(node);
    if (node.op == Op::scatter) {  // It may be writing to the caller's memory.
      place.guard = is_valid(given, extent, node.has("wrap"), place.guard);
    } else if (!provably_at_most(1, extent)) {
      place.guard = within(0, extent, place.guard);
    }
  }
  return place;
}

int Inliner::add(Instruction instruction) {
  instruction.index.for_each_atom([&](const Atom& atom) {
    const auto lookup = lookups_.find(atom.name);
    if (atom.kind == Atom::Kind::index && lookup != lookups_.end()) {
      instruction.operands.push_back(lookup->second);
    }
  });
  return kernel_.add(std::move(instruction));
}

int Inliner::literal(const ir::Node& node) {
  const DType dtype = node.type().dtype;
  if (const auto number = ops::as_literal(node.value())) {
    return add({.kind = Kind::literal, .dtype = dtype, .number = *number});
  }
  const int size =
      add({.kind = Kind::position, .dtype = DType::i64, .index = node.get<Sym>("value")});
  if (dtype == DType::i64) return size;
  return apply(Op::cast, dtype, {size});
}

int Inliner::concat(const ir::Node& node, const Shape& index, int guard) {
  const std::int64_t axis = node.integer("axis");
  const DType dtype = node.type().dtype;
  // Padding is what remains where no other part is, so it needs no test of its own.
  const auto filler = std::ranges::find(node.operands, Op::literal,
                                        [](ir::Value part) { return base_of(part).op(); });
  const bool has_filler = filler != node.operands.end();
  int result = has_filler ? literal(*base_of(*filler).node) : Instruction::kNone;
  Shape shifted = index;
  for (const ir::Value& part : node.operands) {
    const Sym& length = part.size(axis);
    if (provably_within(shifted[axis], length)) return read(part, shifted, guard);
    if (!provably_at_most(shifted[axis], -1) && !provably_at_most(length, shifted[axis]) &&
        !(has_filler && base_of(part) == base_of(*filler))) {
      const int inside = within(shifted[axis], length, guard);
      const int element = read(part, shifted, inside);
      result = result == Instruction::kNone ? element
                                            : apply(Op::select, dtype, {inside, element, result});
    }
    shifted[axis] = shifted[axis] - length;
  }
  if (result != Instruction::kNone) return result;
  return add(
      {.kind = Kind::literal, .dtype = dtype, .number = convert(0.0, dtype)});  // Never used.
}

int Inliner::within(const Sym& index, const Sym& extent, int guard) {
  const int inside =
      add({.kind = Kind::in_range, .dtype = DType::boolean, .index = index, .extent = extent});
  return guard == Instruction::kNone ? inside : apply(Op::bit_and, DType::boolean, {guard, inside});
}

int Inliner::is_valid(int given, const Sym& extent, bool wrap, int guard) {
  const auto bound = [&](const Sym& size) {
    return add({.kind = Kind::position, .dtype = DType::i64, .index = size});
  };
  const int above = apply(Op::le, DType::boolean, {bound(wrap ? -extent : 0), given});
  const int below = apply(Op::lt, DType::boolean, {given, bound(extent)});
  const int inside = apply(Op::bit_and, DType::boolean, {above, below});
  return guard == Instruction::kNone ? inside : apply(Op::bit_and, DType::boolean, {guard, inside});
}

int Inliner::apply(Op op, DType dtype, std::vector<int> operands) {
  return add({.kind = Kind::apply, .dtype = dtype, .op = op, .operands = std::move(operands)});
}

void Inliner::suspect(const ir::Node& node) {
  if (node.origin && std::ranges::count(suspects_, node.origin) == 0) {
    suspects_.push_back(node.origin);
  }
}

}  // namespace tilestitch::fusion
