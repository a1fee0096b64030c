#pragma once

#include <string>
#include <vector>

#include "compiler/ops/sources.h"

// What a program does between its kernels.
namespace tilestitch::ops {

/// Makes an integer of one element the value of a new symbol. It must not be negative.
Sym measure(Value count, const std::string& name, std::int64_t typical);

/// Stops the program with `message` unless the one element of `condition` is true.
void check(Value condition, std::string message);
/// The guard as a bool of rank 0.
Value guard_value(Graph& graph, const Guard& guard);

/// Gives an input a new value when the program ends.
void update(Value input, Value value);

/// Both bodies take the operands, and return the same types.
std::vector<Value> cond(Value condition, ir::Body chosen, ir::Body otherwise,
                        std::vector<Value> operands);
/// Both bodies take the operands. `body` returns new values for the first of them.
std::vector<Value> while_loop(ir::Body test, ir::Body body, std::vector<Value> operands);

/// Whether the one element of x is not zero, as a bool of rank 0.
Value truth_of(Value x);

}  // namespace tilestitch::ops
