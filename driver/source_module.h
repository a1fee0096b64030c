#pragma once

#include <string>
#include <vector>

#include "base/hash.h"
#include "codegen/source.h"
#include "driver/report.h"
#include "runtime/plan.h"

namespace tilestitch {

/// All that compiling makes of a graph, short of machine code.
struct SourceModule {
  /// Its source is empty until its config has been chosen.
  struct Kernel {
    Report::Kernel described{};
    Division<Sym> division{};
    Sym flops{};
    Sym bytes{};

    bool is_chosen() const { return !described.source.empty(); }
    codegen::Source source() const { return {described.source, division}; }
  };

  struct Part {
    Plan plan;
    int first_kernel = 0;     ///< The plan counts its kernels from here.
    std::vector<int> bodies;  ///< Positions in `parts`.
    bool is_preparation = false;
  };

  /// Folds and packs some weights.
  struct Preparation {
    std::vector<int> weights;  ///< Positions among the inputs.
    /// Preparations of any programs that agree in it give the same for the same weights.
    Digest recipe;
    int part = 0;
  };

  std::vector<Kernel> kernels;
  std::vector<Part> parts;  ///< The main one first, and the preparations last.
  std::vector<Preparation> preparations;
  ir::PaddingNote padding;
};

/// It leaves out the preparations, and the breaks.
Report report_on(const SourceModule& module);

}  // namespace tilestitch
