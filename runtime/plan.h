#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "runtime/comm/collective.h"
#include "runtime/launch.h"
#include "tilestitch/tensor.h"

namespace tilestitch {

/// A program ready to run: buffers, and the steps that fill them. It holds no weights.
struct Plan {
  static constexpr int kNone = -1;

  struct Buffer {
    enum class Storage : std::uint8_t {
      input,     ///< The caller brings it.
      constant,  ///< Part of the program.
      arena,     ///< A temporary that only kernels see.
      host,      ///< Memory of its own, because the caller or an action gets to keep it.
      result,    ///< An action returns it.
    };

    Storage storage = Storage::arena;
    DType dtype = DType::f32;
    Shape shape{};
    Shape strides{};
    bool opaque = false;  ///< Not an array that kernels can read: only the host understands it.
    Tensor data{};        ///< For a constant.
  };

  struct Launch {
    int kernel = 0;
    std::vector<int> buffers;
    Shape sizes;  ///< The kernel's size parameters, in terms of the program's symbols.
    /// The calls in the user's program that can make it report a fault.
    std::vector<Origin> suspects;
    /// Whether it may run beside the launch before it, and those that that one joins.
    bool joins_previous = false;
    /// The buffer of weights that it reads once from end to end, and mostly waits for, or kNone.
    int streamed = kNone;
  };

  /// Launches that follow each other. Their kernels are compiled when they are first needed.
  struct Subgraph {
    std::string label;
    std::vector<Launch> launches;
  };

  /// What happens between subgraphs.
  struct Action {
    enum class Kind : std::uint8_t {
      external,  ///< The host runs `callee`.
      measure,   ///< The operand is the value of a symbol.
      check,     ///< Throws `text` unless the operand is true.
      cond,      ///< The first operand chooses between two bodies, which take the others.
      loop,      ///< While the first body is true, the second updates the first operands.
      start,     ///< Starts `exchange`. Nothing but an await may read its result.
      await,     ///< Returns its operand, once the collective has filled that.
    };

    Kind kind = Kind::external;
    std::string text;
    std::vector<int> operands;
    std::vector<int> results;
    std::int64_t callee = 0;
    std::vector<int> bodies{};
    Shape binds{};  ///< The symbols that get their values here.
    std::vector<Origin> suspects{};
    Exchange exchange{};
  };

  /// An input that gets a new value when the steps are done. If `source` is the input's own
  /// buffer, a kernel has written it in place.
  struct Update {
    int input = 0;  ///< A position in `inputs`.
    int source = 0;
  };

  using Step = std::variant<Subgraph, Action>;

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<Update> updates;
  int kernels = 0;
};

/// The positions of the inputs that it reads or returns.
std::vector<int> inputs_in_use(const Plan& plan);

/// Gives each of `wanted` that is a size in `planned` the value that it has in `actual`.
void measure_sizes(const Shape& wanted, const Shape& planned, const Tensor& actual,
                   Bindings& symbols);

/// The name that a kernel knows its size parameter number `position` by.
std::string size_parameter(std::size_t position);
/// The bindings of a kernel's size parameters.
Bindings bind_size_parameters(const std::vector<std::int64_t>& sizes);

std::string to_string(Plan::Action::Kind kind);
std::string to_string(const Plan& plan);

}  // namespace tilestitch
