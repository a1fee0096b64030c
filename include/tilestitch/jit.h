#pragma once

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <typeindex>
#include <utility>
#include <vector>

#include "tilestitch/detail/tree.h"
#include "tilestitch/options.h"
#include "tilestitch/tracing.h"

namespace tilestitch {
/// @addtogroup jit
/// @{

/// Steers which parts of a function are compiled. The interpreter runs the others.
struct Lowering {
  /// Gets each operator, and returns whether to compile it.
  std::function<bool(const NodeInfo&)> lower_operator{};
  /// Gets the operators of a subgraph, and returns whether to compile it. It is asked before
  /// `min_ops` is applied.
  std::function<bool(const std::vector<Origin>&)> lower_subgraph{};
  /// Gets the text of each compiled subgraph, and returns its label for the log and the profiler.
  std::function<std::string(const std::string&)> dumper{};
  /// Must call `run`, which runs the subgraph with that label.
  std::function<void(const std::string& label, const std::function<void()>& run)> profiler{};
};

/// An operator that is not compiled, and why.
struct Break {
  /// The operator's name.
  std::string op;
  /// Why it is not compiled.
  std::string reason;
  /// Where the program calls it.
  Origin origin;
};

namespace detail {

/// The compiled versions of one function.
class Specializations {
 public:
  struct Request {
    std::type_index type;
    Data arguments;
    Body body;
  };
  struct Answer {
    Data leaves;
    std::shared_ptr<const void> skeleton;
  };

  Specializations(const Options& options, const TraceOptions& tracing, const Lowering& lowering);
  Answer call(Request request) const;
  void repack() const;
  std::string explain(const Request& request) const;
  std::vector<Break> breaks(const Request& request) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace detail

/// What jit() returns. Copies share their compiled code, and any number of threads may call it.
template <class Function>
class Jitted {
 public:
  /// @cond
  Jitted(Function function, detail::Specializations specializations)
      : function_(std::move(function)), specializations_(std::move(specializations)) {}
  /// @endcond

  /// Traces and compiles if no earlier trace holds for these arguments. Returns what the function
  /// does, with new row-major Tensors for its Values and integers for its Dims.
  ///
  /// Given Values, within another traced function, it becomes a part of that.
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    const auto all = std::tie(arguments...);
    if constexpr (detail::kIsTraceable<decltype(all)>) {
      return function_(arguments...);
    } else {
      using Result = detail::ResultOf<Function, decltype(all)>;
      auto [leaves, skeleton] = specializations_.call(request(all));
      return detail::refill<false>(*static_cast<const Result*>(skeleton.get()), std::move(leaves));
    }
  }

  /// With the option `freeze`, call this after changing a captured tensor, while no call is
  /// running. Later calls trace again, and pack what the tensors then hold.
  void repack() const { specializations_.repack(); }

  /// The kernels and configs that a call with these arguments runs. It compiles, but does not run.
  template <class... Arguments>
  std::string explain(const Arguments&... arguments) const {
    return specializations_.explain(request(std::tie(arguments...)));
  }

  /// The operators that such a call leaves uncompiled.
  template <class... Arguments>
  std::vector<Break> breaks(const Arguments&... arguments) const {
    return specializations_.breaks(request(std::tie(arguments...)));
  }

 private:
  template <class Arguments>
  detail::Specializations::Request request(const Arguments& all) const {
    return {typeid(Arguments), detail::flatten_arguments<detail::Data>(all),
            detail::body_of(function_, all)};
  }

  Function function_;
  detail::Specializations specializations_;
};

/// Wraps a function of Values, so that it can be called with Tensors. Arguments and results may be
/// nested as for trace().
template <class Function>
Jitted<Function> jit(Function function, const Options& options = {},
                     const TraceOptions& tracing = {}, const Lowering& lowering = {}) {
  return {std::move(function), {options, tracing, lowering}};
}

/// @}
}  // namespace tilestitch
