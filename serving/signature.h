#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/check.h"
#include "compiler/ir/graph.h"
#include "driver/seed.h"

namespace tilestitch {

/// Who brings an input of a saved graph.
enum class Role : std::uint8_t { argument, weight, state, seed };

Role role_of(ir::Value input);
/// Its own, or else one made from its position.
std::string name_of(ir::Value input);
bool is_updated(ir::Value input);

/// What a saved graph asks of its caller.
class Signature {
 public:
  /// Throws UserError if the arguments would leave a symbol open.
  explicit Signature(const ir::Graph& graph);

  const std::vector<ir::Value>& arguments() const { return arguments_; }

  /// The values of the symbols. Throws UserError if the graph does not hold for these tensors.
  Bindings bind(const std::vector<Tensor>& given) const;
  /// The symbols that some of the arguments tell. The others are placeholders, or do not fit.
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

  /// One number that a call brings: a size of an argument, or the value of an integer.
  struct Clue {
    int argument = 0;
    int axis = kItsValue;
    Sym size;
  };
  /// The clue is `factor * symbol + rest`, and `rest` has only earlier symbols.
  struct Solution {
    std::string symbol;
    Clue clue;
    std::int64_t factor = 1;
    Sym rest;
  };

  /// As many of the symbols as these clues tell.
  std::vector<Solution> solve(const std::vector<Clue>& clues) const;
  static std::int64_t read(const Clue& clue, const std::vector<Tensor>& given);
  static Bindings apply(const std::vector<Solution>& solutions, const std::vector<Tensor>& given);
  bool fits(int argument, const Tensor& tensor) const;

  std::set<std::string> symbols_;
  std::vector<std::pair<ir::Value, Role>> inputs_;
  std::vector<ir::Value> arguments_;
  std::vector<Clue> clues_;
  std::vector<Solution> solutions_;
  std::vector<Guard> guards_;
};

}  // namespace tilestitch
