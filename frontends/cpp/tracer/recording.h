#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"
#include "runtime/host.h"
#include "tilestitch/detail/tree.h"
#include "tilestitch/tracing.h"

namespace tilestitch::detail {

/// What an extern node of a C++ program runs.
using Extern = std::function<std::vector<Tensor>(const std::vector<Tensor>&, const Bindings&)>;

struct Capture {
  std::string name;
  /// Nothing for the seed of the random numbers, which each call draws anew.
  std::optional<Tensor> tensor;
};

/// A finished trace.
struct Recording {
  /// Its inputs are the tensor arguments, and then the captures.
  ir::Graph graph;
  std::vector<Capture> captures;
  std::vector<Extern> externs;

  std::string structure;
  Shape integer_arguments;
  Shape integer_results;
  std::shared_ptr<const void> skeleton;
  /// The symbols that operators forced to equal something else, and that are gone from the graph.
  Sym::Replacements ties;

  std::size_t tensor_arguments() const { return graph.inputs().size() - captures.size(); }

  /// Pairs each size in the arguments with what it is in the graph. Gives nothing if they differ
  /// in nesting, dtype or rank.
  std::optional<std::vector<std::pair<Sym, Sym>>> match(const std::string& nesting,
                                                        const std::vector<ir::Type>& tensors,
                                                        const Shape& integers) const;
  /// The values of the symbols, if the graph holds for these arguments.
  std::optional<Bindings> bind(const Data& arguments) const;
};

/// The symbols that appear alone in `match`'s pairs, in terms of the other side.
Sym::Replacements solve(const std::vector<std::pair<Sym, Sym>>& pairs);

std::vector<Tensor> tensors_of(const std::vector<Capture>& captures);

NodeInfo describe(const ir::Node& node);

/// Runs extern nodes by calling functions.
class FunctionHost : public Host {
 public:
  explicit FunctionHost(const std::vector<Extern>& externs) : externs_(externs) {}

  std::vector<Tensor> call(std::int64_t callee, const std::vector<Tensor>& operands,
                           const Bindings& symbols) override {
    return externs_[callee](operands, symbols);
  }

 private:
  const std::vector<Extern>& externs_;
};

}  // namespace tilestitch::detail
