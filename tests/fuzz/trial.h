#pragma once

#include "tests/support/data.h"

namespace tilestitch::test {

/// One comparison of a compiled graph with the interpreter. A seed chooses all but the graph.
class Trial {
 public:
  explicit Trial(unsigned seed);

  Graph graph() const;
  /// What went wrong, if anything. A stray access crashes, as the buffers have guard pages. Throws
  /// UserError if the interpreter refuses the graph's inputs.
  std::optional<std::string> run(const Graph& graph, const Settings& settings) const;
  std::string describe() const;

 private:
  std::vector<Tensor> inputs_for(const Graph& graph, const Bindings& sizes) const;

  unsigned seed_;
  Target target_;
  int threads_;
  bool is_symbolic_;
  bool freezes_;
  bool guards_ends_;
  int special_in_thousand_;  ///< Of the floats, so many are NaN, infinite or -0.
};

}  // namespace tilestitch::test
