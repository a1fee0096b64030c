#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "tilestitch/detail/tree.h"
#include "tilestitch/tracing.h"

namespace tilestitch {
/// @addtogroup tracing
/// @{

namespace detail {
struct Recording;
struct Saver;
}  // namespace detail

/// The operators that a function ran, in order. It never changes, and copies share it.
class TracedGraph {
 public:
  /// The graph in its text form.
  std::string text() const;
  /// Its nodes, in order.
  std::vector<NodeInfo> nodes() const;
  /// The symbolic sizes of the arguments, with their example values.
  std::map<std::string, std::int64_t> symbols() const;
  /// The conditions on the symbols under which the graph holds, such as "s0 <= 19".
  std::vector<std::string> guards() const;
  /// The captured tensors, by name.
  std::map<std::string, Tensor> captures() const;

  /// Whether the graph holds for these Tensors and other arguments.
  template <class... Arguments>
  bool admits(const Arguments&... arguments) const {
    return fits(detail::flatten_arguments<detail::Data>(std::tie(arguments...)));
  }

 protected:
  /// @cond
  using Selector = std::function<bool(const NodeInfo&)>;

  TracedGraph(const detail::Body& body, const detail::Data& examples, const TraceOptions& options);
  TracedGraph(const detail::Body& body, const detail::Traceable& examples,
              const TraceOptions& options);

  void decompose_in_place(const Decompositions& table, const Selector& selects);
  detail::Traceable replay(const detail::Traceable& arguments) const;
  const void* skeleton() const;
  /// @endcond

 private:
  friend struct detail::Saver;

  bool fits(const detail::Data& arguments) const;

  std::shared_ptr<const detail::Recording> recording_;
};

/// What trace() returns. It is a function of Values again, so jit() compiles it, and another traced
/// function may call it.
template <class Result>
class Traced : public TracedGraph {
 public:
  /// @cond
  template <class Examples>
  Traced(const detail::Body& body, const Examples& examples, const TraceOptions& options)
      : TracedGraph(body, examples, options) {}
  /// @endcond

  /// Adds the graph's operators to the current trace, for these arguments.
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    return detail::refill<false>(
        *static_cast<const Result*>(skeleton()),
        replay(detail::flatten_arguments<detail::Traceable>(std::tie(arguments...))));
  }

  /// The graph traced again, with `table` applied to the nodes that `selects` accepts, or to all.
  /// Within a cond or a loop that it does not accept, it is asked about each node.
  Traced decomposed(const Decompositions& table, const Selector& selects = nullptr) const {
    Traced copy = *this;
    copy.decompose_in_place(table, selects);
    return copy;
  }
};

/// Runs `function` once, on Values in place of the example Tensors and Dims in place of the
/// integers. Examples and results may be nested in vectors, tuples, pairs, maps and optionals.
///
/// A trace within a trace adds nothing to the outer one. Its examples may be the outer one's
/// Values.
template <class Function, class... Examples>
auto trace(const Function& function, const TraceOptions& options, const Examples&... examples) {
  const auto all = std::tie(examples...);
  using Result = detail::ResultOf<Function, decltype(all)>;
  using Flat =
      std::conditional_t<detail::kIsTraceable<decltype(all)>, detail::Traceable, detail::Data>;
  return Traced<Result>(detail::body_of(function, all), detail::flatten_arguments<Flat>(all),
                        options);
}

/// @}
}  // namespace tilestitch
