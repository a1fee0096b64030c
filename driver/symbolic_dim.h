#pragma once

#include "base/sym.h"
#include "tilestitch/dim.h"

namespace tilestitch::detail {

/// What a Dim holds, unless it is a constant.
struct SymbolicDim {
  Sym expression;
  /// Those of the trace that it belongs to. Null for a Dim that only describes a finished graph.
  std::shared_ptr<Symbols> symbols;

  static Dim describe(const Sym& size, std::shared_ptr<Symbols> symbols = nullptr) {
    Dim dim = size.offset();
    if (!size.is_constant())
      dim.symbolic_ = std::make_shared<SymbolicDim>(SymbolicDim{size, std::move(symbols)});
    return dim;
  }
};

}  // namespace tilestitch::detail
