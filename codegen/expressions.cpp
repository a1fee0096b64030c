#include "codegen/expressions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "compiler/ir/text.h"

namespace tilestitch::codegen {
namespace {

using ir::Op;
using Kind = Instruction::Kind;

/// All other operators are functions of their own name.
constexpr std::array<std::pair<Op, std::string_view>, 8> kSymbols{{
    {Op::neg, "-"},
    {Op::add, "+"},
    {Op::sub, "-"},
    {Op::mul, "*"},
    {Op::div, "/"},
    {Op::bit_and, "&"},
    {Op::bit_or, "|"},
    {Op::bit_xor, "^"},
}};

std::string operator_text(Op op, const std::vector<std::string>& operands, Operators operators) {
  const auto* entry = std::ranges::find(kSymbols, op, &std::pair<Op, std::string_view>::first);
  if (entry == kSymbols.end() || operators == Operators::functions)
    return fmt::format("{}({})", op, join(operands));
  if (operands.size() == 1) return fmt::format("{}{}", entry->second, operands[0]);
  return fmt::format("{} {} {}", operands[0], entry->second, operands[1]);
}

std::string cast_text(const std::string& operand, DType from, DType to) {
  if (to == DType::boolean) return fmt::format("to_bool({})", operand);
  return fmt::format("{}<{}>({})", from == DType::boolean ? "from_bool" : "cast", math_type(to),
                     operand);
}

std::string number_text(Number number) {
  if (const auto* integer = std::get_if<std::int64_t>(&number)) {
    const bool is_lowest = *integer == std::numeric_limits<std::int64_t>::min();
    return is_lowest ? fmt::format("{} - 1", *integer + 1) : std::to_string(*integer);
  }
  const double value = std::get<double>(number);
  if (std::isnan(value)) return "not_a_number()";
  if (std::isinf(value)) return value > 0 ? "infinity()" : "-infinity()";
  return ir::float_text(value);
}

std::string atom_text(const Atom& atom, const SpellVariable& spell) {
  if (atom.is_variable()) return spell ? spell(atom) : variable_name(atom);
  const bool divides = atom.kind == Atom::Kind::floor_div || atom.kind == Atom::Kind::mod;
  // A symbolic divisor can be zero in the index of an empty tensor, which is then never read.
  const Sym right = divides ? max(atom.right, 1) : atom.right;
  if (!divides || !provably_at_most(0, atom.left)) {
    return fmt::format("index::{}({}, {})", function_name(atom.kind), index_text(atom.left, spell),
                       index_text(right, spell));
  }
  const auto operand = [&](const Sym& part) {
    const std::string text = index_text(part, spell);
    return part.is_constant() || part.as_atom() != nullptr ? text : "(" + text + ")";
  };
  return fmt::format("({} {} {})", operand(atom.left), atom.kind == Atom::Kind::mod ? '%' : '/',
                     operand(right));
}

}  // namespace

std::string value_type(DType dtype) {
  return dtype == DType::boolean ? "Mask" : fmt::format("Vec<{}>", math_type(dtype));
}

std::string value_name(int instruction) { return fmt::format("v{}", instruction); }

std::string buffer_name(const Kernel& kernel, int buffer) {
  constexpr std::array kPrefixes{"in", "out", "local", "staged"};
  const auto role = kernel.buffers[buffer].role;
  const auto first = std::ranges::find(kernel.buffers, role, &Kernel::Buffer::role);
  return fmt::format("{}{}", kPrefixes.at(static_cast<std::size_t>(role)),
                     buffer - (first - kernel.buffers.begin()));
}

std::string variable_name(const Atom& variable) {
  return variable.name.substr(variable.kind == Atom::Kind::index ? 1 : 0);
}

std::string variable_name(const Sym& variable) { return variable_name(*variable.as_atom()); }

std::string index_text(const Sym& index, const SpellVariable& spell) {
  return print(index, [&](const Atom& atom) { return atom_text(atom, spell); });
}

std::string literal_text(Number number, DType dtype) {
  if (dtype == DType::boolean) return as_double(number) != 0 ? "Mask(-1)" : "Mask(0)";
  return fmt::format("splat<{}>({})", math_type(dtype), number_text(number));
}

std::string identity_text(const Instruction& it) {
  return literal_text(identity_of(it.op, it.dtype).value_or(0.0), it.dtype);
}

std::string apply_text(const Kernel& kernel, const Instruction& it, std::string_view context,
                       Operators operators) {
  std::vector<std::string> operands;
  operands.reserve(it.operands.size());
  for (const int operand : it.operands) operands.push_back(value_name(operand));
  if (can_fault(it)) return fmt::format("{}({}, {})", it.op, join(operands), context);
  std::string text =
      it.op == Op::cast
          ? cast_text(operands[0], kernel.instructions[it.operands[0]].dtype, it.dtype)
          : operator_text(it.op, operands, operators);
  if (!is_half(it.dtype) || it.op == Op::select) return text;
  return fmt::format("round_to<{}>({})", it.dtype, text);
}

std::string combiner_text(Op op, Operators operators) {
  return fmt::format("[](auto a, auto b) {{ return decltype(a)({}); }}",
                     operator_text(op, {"a", "b"}, operators));
}

std::string softmax_options_text(const fusion::Anchor& attention) {
  if (attention.rule) return fmt::format("FlexSoftmax<{}>", attention.lse);
  return fmt::format("SoftmaxOptions<{}, {}>", attention.lse, attention.strict);
}

void define_attention_pieces(Writer& out, const fusion::Anchor& attention) {
  const std::string score =
      fmt::format("[](auto score, auto mask) {{ return {}; }}",
                  attention.mask_replaces ? "mask == mask ? mask : score" : "score + mask");
  out.line("using Softmax = {};", softmax_options_text(attention));
  out.line("const auto pieces = attention_pieces({}, {});",
           attention.has_mask() ? score : "Absent{}",
           attention.causal ? "[](auto query) { return query + 1; }" : "Absent{}");
}

void define_loop_variables(Writer& out, const Shape& loops, const Sym& position,
                           std::string_view type) {
  const Shape values = unflatten_index(position, fusion::extents_of(loops));
  for (std::size_t i = 0; i < loops.size(); ++i) {
    out.line("const {} {} = {};", type, variable_name(loops[i]), index_text(values[i]));
  }
}

std::vector<bool> find_dependents(const Kernel& kernel, const Shape& variables,
                                  const std::function<bool(const Instruction&)>& is_source) {
  std::vector<bool> depends;
  const auto of = [&](int id) { return id != Instruction::kNone && depends[id]; };
  for (const Instruction& it : kernel.instructions) {
    const auto in_index = [&](const Sym& variable) { return it.index.depends_on(variable); };
    const bool inherits = std::ranges::any_of(variables, in_index) ||
                          std::ranges::any_of(it.operands, of) || of(it.guard);
    depends.push_back(is_source(it) || (inherits && it.kind != Kind::total));
  }
  return depends;
}

std::vector<bool> find_inner(const Kernel& kernel) {
  Shape loops;
  for (const fusion::Stage& stage : kernel.stages) loops = concatenated(loops, stage.loops);
  return find_dependents(kernel, loops, [](const Instruction& it) {
    return it.kind == Kind::running || it.kind == Kind::store;
  });
}

bool is_local(const Kernel& kernel, const Instruction& it) {
  return it.buffer != Instruction::kNone &&
         kernel.buffers[it.buffer].role == Kernel::Buffer::Role::local;
}

}  // namespace tilestitch::codegen
