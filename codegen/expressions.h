#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/writer.h"
#include "compiler/fusion/kernel.h"

// The spelling that the CPU and CUDA emitters share. Each target's headers define the names.
namespace tilestitch::codegen {

using fusion::Instruction;
using fusion::Kernel;

/// The type of a value in a kernel. 16-bit floats are held as f32.
std::string value_type(DType dtype);
std::string value_name(int instruction);
std::string buffer_name(const Kernel& kernel, int buffer);
std::string variable_name(const Atom& variable);
std::string variable_name(const Sym& variable);

using SpellVariable = std::function<std::string(const Atom&)>;
std::string index_text(const Sym& index, const SpellVariable& spell = nullptr);

std::string literal_text(Number number, DType dtype);
/// What a total or a running total starts from.
std::string identity_text(const Instruction& it);

/// Vectors have arithmetic that wraps, but C++'s own types need functions for it.
enum class Operators : std::uint8_t { symbols, functions };
/// The expression of an `apply` instruction. `context` is passed on to those that can fault.
std::string apply_text(const Kernel& kernel, const Instruction& it, std::string_view context,
                       Operators operators = Operators::symbols);
/// A lambda that applies a binary operator.
std::string combiner_text(ir::Op op, Operators operators = Operators::symbols);

/// The kernels' SoftmaxOptions for this attention.
std::string softmax_options_text(const fusion::Anchor& attention);
/// Defines `Softmax`, which is that, and `pieces`, which change the scores and limit the keys.
void define_attention_pieces(Writer& out, const fusion::Anchor& attention);

/// Defines the loops' variables from `position`, which counts through them in row-major order.
void define_loop_variables(Writer& out, const Shape& loops, const Sym& position,
                           std::string_view type = "i64");

/// By instruction: whether it depends on one of the variables, or on what `is_source` accepts.
/// A total ends the dependence of its operand.
std::vector<bool> find_dependents(const Kernel& kernel, const Shape& variables,
                                  const std::function<bool(const Instruction&)>& is_source);

/// By instruction: whether it has to be computed inside the loops of its stage.
std::vector<bool> find_inner(const Kernel& kernel);

/// Whether the instruction touches a buffer that belongs to the row.
bool is_local(const Kernel& kernel, const Instruction& it);

}  // namespace tilestitch::codegen
