#include "frontends/onnx/operators/recurrent/gate_functions.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/neural.h"

namespace tilestitch::onnx {
namespace {

using ir::Op;
using ops::unary;

struct Formula {
  std::string_view name;
  Value (*apply)(Value x, double alpha, double beta);
  /// The defaults, of those that it takes.
  std::optional<double> alpha{};
  std::optional<double> beta{};
};

constexpr std::array kFormulas{
    Formula{"Relu", [](Value x, double, double) { return ops::relu(x); }},
    Formula{"Tanh", [](Value x, double, double) { return unary(Op::tanh, x); }},
    Formula{"Sigmoid", [](Value x, double, double) { return ops::sigmoid(x); }},
    Formula{"Softsign", [](Value x, double, double) { return ops::softsign(x); }},
    Formula{"Softplus", [](Value x, double, double) { return ops::softplus(x, 1, 40); }},
    Formula{"Affine", [](Value x, double a, double b) { return x * a + b; }, 1, 0},
    Formula{"ScaledTanh", [](Value x, double a, double b) { return unary(Op::tanh, x * b) * a; }, 1,
            1},
    Formula{"LeakyRelu", [](Value x, double a, double) { return ops::leaky_relu(x, a); }, 0.01},
    Formula{"ThresholdedRelu",
            [](Value x, double a, double) { return ops::thresholded_relu(x, a); }, 1},
    Formula{"Elu", [](Value x, double a, double) { return ops::elu(x, a); }, 1},
    Formula{"HardSigmoid", ops::hard_sigmoid, 0.2, 0.5},
};

/// Exporters differ in their capitals.
const Formula& formula_named(std::string_view name) {
  const auto lower = [](unsigned char it) { return std::tolower(it); };
  for (const Formula& it : kFormulas) {
    if (std::ranges::equal(it.name, name, {}, lower, lower)) return it;
  }
  fail("the activation '{}' must be one of: {}", name, join(kFormulas, ", ", &Formula::name));
}

/// Deals a list out to the functions that take such a parameter.
class Parameters {
 public:
  Parameters(const Call& call, std::string_view name) {
    if (call.has(name)) given_ = call.attribute(name).reals;
  }

  double next(std::optional<double> usual) {
    return usual && taken_ < given_.size() ? given_[taken_++] : usual.value_or(0);
  }

 private:
  std::vector<double> given_;
  std::size_t taken_ = 0;
};

}  // namespace

std::vector<ops::Activation> gate_functions(const Call& call, const std::vector<std::string>& usual,
                                            std::int64_t directions) {
  std::vector<std::string> names = usual;
  names.insert(names.end(), usual.begin(), usual.end());
  if (call.has("activations")) names = call.attribute("activations").texts;
  // The specification's own default has both directions', whether or not there are two.
  if (names.size() != usual.size() * directions && names.size() != usual.size() * 2)
    fail("it needs {} activation(s), but has {}", usual.size() * directions, names.size());
  Parameters alphas(call, "activation_alpha");
  Parameters betas(call, "activation_beta");
  std::vector<ops::Activation> functions;
  for (const std::string& name : names) {
    const Formula& it = formula_named(name);
    functions.emplace_back([apply = it.apply, alpha = alphas.next(it.alpha),
                            beta = betas.next(it.beta)](Value x) { return apply(x, alpha, beta); });
  }
  return functions;
}

}  // namespace tilestitch::onnx
