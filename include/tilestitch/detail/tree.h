#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tilestitch/value.h"

// Nested arguments and results, taken apart into their leaves and put together again.
namespace tilestitch::detail {

template <class T, template <class...> class Template>
constexpr bool kIsA = false;
template <template <class...> class Template, class... Arguments>
constexpr bool kIsA<Template<Arguments...>, Template> = true;

template <class T>
concept TensorLeaf = std::same_as<T, Tensor> || std::same_as<T, Value>;
template <class T>
concept IntegerLeaf = DimLike<T> && !std::same_as<T, bool>;

/// Whether a Value or a Dim is anywhere in T.
template <class T>
constexpr bool kIsTraceable = std::same_as<T, Value> || std::same_as<T, Dim>;
template <class T>
constexpr bool kIsTraceable<const T> = kIsTraceable<T>;
template <template <class...> class Template, class... Parts>
constexpr bool kIsTraceable<Template<Parts...>> = (kIsTraceable<std::decay_t<Parts>> || ...);

/// Rebuilds vectors, tuples, pairs, maps and optionals around `leaf` of each of their leaves, in
/// order. `note` gets what tells one nesting from another: the lengths and the keys.
template <class T, class Leaf, class Note>
auto map_tree(const T& node, const Leaf& leaf, const Note& note) {
  const auto map = [&](const auto& child) { return map_tree(child, leaf, note); };
  if constexpr (kIsA<T, std::vector>) {
    note(node.size());
    std::vector<decltype(map(node.front()))> mapped;
    mapped.reserve(node.size());
    for (const auto& child : node) mapped.push_back(map(child));
    return mapped;
  } else if constexpr (kIsA<T, std::map>) {
    note(node.size());
    std::map<typename T::key_type, decltype(map(node.begin()->second))> mapped;
    for (const auto& [key, child] : node) {
      note(key);
      mapped.emplace(key, map(child));
    }
    return mapped;
  } else if constexpr (kIsA<T, std::optional>) {
    note(node.has_value());
    return node ? std::optional(map(*node)) : std::nullopt;
  } else if constexpr (kIsA<T, std::pair>) {
    return std::pair{map(node.first), map(node.second)};
  } else if constexpr (kIsA<T, std::tuple>) {
    return std::apply(
        [&](const auto&... children) {
          return std::tuple<decltype(map(children))...>{map(children)...};
        },
        node);
  } else {
    return leaf(node);
  }
}

template <class Tensors, class Integers>
struct Leaves {
  std::vector<Tensors> tensors;
  std::vector<Integers> integers;
  /// The nesting, and the plain arguments, which a trace depends on.
  std::string structure;
};

using Data = Leaves<Tensor, std::int64_t>;
using Traceable = Leaves<Value, Dim>;

template <class Flat, class Tree>
Flat flatten_arguments(const Tree& arguments) {
  Flat flat;
  flat.tensors.reserve(std::tuple_size_v<Tree>);
  const auto note = [&]<class T>(const T& plain) {
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      flat.structure += std::to_string(std::string_view(plain).size()) + ':' + std::string(plain);
    } else {
      static_assert(std::is_arithmetic_v<T> || std::is_enum_v<T>,
                    "an argument is made of tensors, numbers, enums and strings");
      flat.structure.append(reinterpret_cast<const char*>(&plain), sizeof plain);
    }
  };
  const auto leaf = [&]<class T>(const T& node) {
    if constexpr (TensorLeaf<T>) {
      flat.tensors.emplace_back(node);
    } else if constexpr (IntegerLeaf<T>) {
      flat.integers.emplace_back(node);
    } else {
      note(node);
    }
    return 0;
  };
  map_tree(arguments, leaf, note);
  return flat;
}

/// `skeleton` with its tensors and its Dims replaced by those of `flat`. Among arguments, plain
/// integers are replaced too.
template <bool IsArguments, class Tree, class Flat>
auto refill(const Tree& skeleton, Flat flat) {
  auto tensor = flat.tensors.begin();
  auto integer = flat.integers.begin();
  const auto leaf = [&]<class T>(const T& node) {
    if constexpr (TensorLeaf<T>) {
      return std::move(*tensor++);
    } else if constexpr (IsArguments ? IntegerLeaf<T> : std::same_as<T, Dim>) {
      return *integer++;
    } else {
      return node;
    }
  };
  return map_tree(skeleton, leaf, [](const auto& /*key*/) {});
}

/// What a traced function returned.
struct Returned {
  Traceable leaves;
  std::shared_ptr<const void> skeleton;
};

using Body = std::function<Returned(const Traceable&)>;

/// Calls `function` with traceable leaves in place of those of `arguments`.
template <class Function, class Arguments>
auto call_with(const Function& function, const Arguments& arguments, const Traceable& leaves) {
  auto filled = refill<true>(arguments, leaves);
  if constexpr (std::is_void_v<decltype(std::apply(function, filled))>) {
    std::apply(function, filled);
    return std::tuple<>();
  } else {
    return std::apply(function, filled);
  }
}

template <class Function, class Arguments>
using ResultOf =
    decltype(call_with(std::declval<Function>(), std::declval<Arguments>(), Traceable{}));

/// The result refers to both.
template <class Function, class Arguments>
Body body_of(const Function& function, const Arguments& arguments) {
  return [&](const Traceable& leaves) {
    const auto result =
        std::make_shared<ResultOf<Function, Arguments>>(call_with(function, arguments, leaves));
    Returned returned{{}, result};
    const auto leaf = [&]<class T>(const T& node) {
      if constexpr (TensorLeaf<T>) returned.leaves.tensors.emplace_back(node);
      if constexpr (std::same_as<T, Dim>) returned.leaves.integers.push_back(node);
      return 0;
    };
    map_tree(*result, leaf, [](const auto& /*key*/) {});
    return returned;
  };
}

}  // namespace tilestitch::detail
