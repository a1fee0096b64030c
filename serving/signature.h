#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/check.h"
#include "compiler/ir/graph.h"
#include "driver/seed.h"

namespace tilestitch {

/// Where an input of a saved graph comes from.
enum class Role : std::uint8_t { argument, weight, state, seed };

Role role_of(ir::Value input);
/// The name that the graph gives the input, or else "input_0" and so on.
std::string name_of(ir::Value input);
bool is_updated(ir::Value input);

/// What a saved graph asks of its caller.
class Signature {
 public:
  /// Throws UserError if there is a symbol whose value does not follow from the arguments.
  explicit Signature(const ir::Graph& graph);

  const std::vector<ir::Value>& arguments() const { return arguments_; }

  /// The values of the symbols. Throws UserError if the graph does not hold for these tensors.
  Bindings bind(const std::vector<Tensor>& given) const;
  /// Whether bind() would take them.
  bool accepts(const std::vector<Tensor>& given) const;
  /// The symbols whose values follow from `given`. It skips placeholders, and tensors of the wrong
  /// dtype or rank.
  Bindings infer(const std::vector<Tensor>& given) const;
  /// Throws UserError if the graph does not hold for these sizes.
  void expect_allowed(const Bindings& symbols) const;

  /// Completes the inputs of a call, of which `inputs` has the weights in their positions.
  template <class Input, class StateTensor>
  std::vector<Input> all_inputs(std::vector<Input> inputs, const std::vector<Input>& arguments,
                                const std::map<std::string, StateTensor>& state) const {
    auto argument = arguments.begin();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto& [input, role] = inputs_[i];
      if (role == Role::argument) inputs[i] = *argument++;
      if (role == Role::seed) inputs[i] = detail::draw_seed();
      if (role != Role::state) continue;
      const auto found = state.find(name_of(input));
      if (found == state.end())
        fail("the program needs the state '{}': pass it what new_state() makes", name_of(input));
      const ir::Type given{found->second.dtype(), to_shape(found->second.shape())};
      if (given != input.type())
        fail("the state '{}' is {}, but must be {}", found->first, given, input.type());
      inputs[i] = found->second;
    }
    return inputs;
  }

 private:
  static constexpr int kItsValue = -1;

  /// `size` equals the size of an argument along an axis, or the value of an integer argument.
  struct Equation {
    int argument = 0;
    int axis = kItsValue;
    Sym size;
  };
  /// The equation's size is `factor * symbol + rest`, and `rest` has only symbols solved earlier.
  struct Solution {
    std::string symbol;
    Equation equation;
    std::int64_t factor = 1;
    Sym rest;
  };

  /// Solves for as many symbols as these equations determine.
  std::vector<Solution> solve(const std::vector<Equation>& equations) const;
  static std::int64_t read(const Equation& equation, const std::vector<Tensor>& given);
  static Bindings apply(const std::vector<Solution>& solutions, const std::vector<Tensor>& given);
  bool fits(int argument, const Tensor& tensor) const;

  std::set<std::string> symbols_;
  std::vector<std::pair<ir::Value, Role>> inputs_;
  std::vector<ir::Value> arguments_;
  std::vector<Equation> equations_;
  std::vector<Solution> solutions_;
  std::vector<Guard> guards_;
};

}  // namespace tilestitch
