#pragma once

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tilestitch/options.h"
#include "tilestitch/value.h"

namespace tilestitch {

namespace detail {

/// The compiled versions of one function, by the types and strides of its arguments.
class Specializations {
 public:
  using Body = std::function<std::vector<Value>(const std::vector<Value>&)>;

  explicit Specializations(const Options& options);
  std::vector<Tensor> call(const Body& body, std::vector<Tensor> arguments) const;
  std::string explain(const Body& body, const std::vector<Tensor>& arguments) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

/// How a traced function's result is taken apart, and put together again from tensors.
template <class Result>
struct Results {
  static_assert(std::is_same_v<Result, Value>,
                "a traced function returns a Value, a std::vector of them or a std::tuple of them");
  static std::vector<Value> flatten(const Value& value) { return {value}; }
  static Tensor rebuild(std::vector<Tensor> tensors) { return std::move(tensors.front()); }
};

template <>
struct Results<std::vector<Value>> {
  static std::vector<Value> flatten(std::vector<Value> values) { return values; }
  static std::vector<Tensor> rebuild(std::vector<Tensor> tensors) { return tensors; }
};

template <class... Values>
struct Results<std::tuple<Values...>> {
  static std::vector<Value> flatten(const std::tuple<Values...>& values) {
    return std::apply([](const auto&... each) { return std::vector<Value>{each...}; }, values);
  }
  static auto rebuild(std::vector<Tensor> tensors) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return std::make_tuple(std::move(tensors[I])...);
    }(std::index_sequence_for<Values...>{});
  }
};

template <class>
using AsValue = Value;

}  // namespace detail

/// What jit() returns. Copies share their compiled code, and any number of threads may call it.
template <class Function>
class Jitted {
 public:
  Jitted(Function function, const Options& options)
      : function_(std::move(function)), specializations_(options) {}

  /// Traces and compiles on first sight of these dtypes, shapes and strides. Returns new row-major
  /// Tensors, in the form in which the function returns Values.
  template <std::same_as<Tensor>... Tensors>
  auto operator()(const Tensors&... arguments) const {
    return Results<Tensors...>::rebuild(specializations_.call(body<Tensors...>(), {arguments...}));
  }

  /// The kernels and configs that a call with these arguments runs. It compiles, but does not run.
  template <std::same_as<Tensor>... Tensors>
  std::string explain(const Tensors&... arguments) const {
    return specializations_.explain(body<Tensors...>(), {arguments...});
  }

 private:
  template <class... Tensors>
  using Results =
      detail::Results<std::invoke_result_t<const Function&, detail::AsValue<Tensors>...>>;

  template <class... Tensors>
  detail::Specializations::Body body() const {
    return [this](const std::vector<Value>& values) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return Results<Tensors...>::flatten(function_(values[I]...));
      }(std::index_sequence_for<Tensors...>{});
    };
  }

  Function function_;
  detail::Specializations specializations_;
};

/// Wraps a function from Values to Values, so that it can be called with Tensors.
template <class Function>
Jitted<Function> jit(Function function, const Options& options = {}) {
  return {std::move(function), options};
}

}  // namespace tilestitch
