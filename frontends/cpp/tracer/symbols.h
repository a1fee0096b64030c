#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"
#include "driver/symbolic_dim.h"

namespace tilestitch::detail {

/// The symbols of one trace and of the bodies within it, and what the trace assumes about them.
class Symbols : public std::enable_shared_from_this<Symbols> {
 public:
  /// The first graph holds the guards, and the last one is being recorded into.
  void open(ir::Graph& graph);
  void close() { graphs_.pop_back(); }

  Sym fresh(std::int64_t example);
  std::string name_to_measure();

  Dim to_dim(const Sym& size);
  Dims to_dims(const Shape& sizes);
  Sym to_sym(const Dim& dim) const;
  Shape to_syms(const Dims& dims) const;

  /// The outcome for the examples, which from now on is a guard.
  bool decide(const Guard& question);
  /// Like decide(), but it must hold. If it depends on data, the program checks it when it runs.
  void require(const Guard& condition);

  /// The value for the examples, which from now on is a guard.
  std::int64_t pin(const Sym& size);

  /// Expresses some symbols by others, in all that has been recorded.
  void tie(const Sym::Replacements& replacements);
  const Sym::Replacements& ties() const { return ties_; }

  // For Dim's own operators, and for Dims that need no open trace.
  static Sym expression_of(const Dim& dim);
  /// Null if both are constants.
  static Symbols* shared_by(const Dim& a, const Dim& b);

 private:
  std::vector<ir::Graph*> graphs_;
  Sym::Replacements ties_;
  int measured_ = 0;
};

}  // namespace tilestitch::detail
