#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <functional>
#include <string>
#include <vector>

#include "codegen/family.h"
#include "compiler/fusion/lower.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "driver/compiled_graph.h"
#include "tests/support/data.h"
#include "tilestitch/error.h"

namespace tilestitch::test {

void check_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                 double tolerance);

std::vector<Tensor> run(const CompiledGraph& compiled, const std::vector<Tensor>& inputs,
                        Bindings symbols = {});

/// Compiles the graph, runs it on random inputs, and checks it against the interpreter.
Report check_compiled(const Graph& graph, const Settings& settings = plain_settings(),
                      double tolerance = kTolerance);

/// The kernels of the graph, as fusion leaves them.
fusion::Lowered lowered(const Graph& graph, const Target& target = find_target("host"));

/// Like check_compiled(), but with the config that `choose` picks from each kernel's whole space.
using Chooser = std::function<codegen::Config(const std::vector<codegen::Config>&)>;
void check_with_configs(const Graph& graph, const Target& target, const Chooser& choose,
                        const std::vector<Bindings>& sizes = {{}}, double tolerance = kTolerance);

/// Picks configs all over the space.
Chooser at_random(unsigned seed);

/// Checks that `action` throws an Exception whose message has each of the fragments.
template <class Exception = UserError>
void check_throws(const std::function<void()>& action, const std::vector<std::string>& fragments) {
  try {
    action();
    FAIL_CHECK("nothing was thrown");
  } catch (const Exception& error) {
    const std::string message = error.what();
    for (const std::string& fragment : fragments) {
      INFO("'" << message << "' should mention '" << fragment << "'");
      CHECK(message.find(fragment) != std::string::npos);
    }
  }
}

}  // namespace tilestitch::test
