#pragma once

#include "serving/quantize/feedback.h"
#include "serving/quantize/jit.h"
#include "serving/quantize/model.h"

namespace tilestitch::quantization {

/// A layer's weights at one precision.
struct Stored {
  Precision precision = Precision::full;
  Tensor elements;  ///< Floats in the weights' own shape, or the codes of Op::dequantize.
  Tensor scales{};

  std::int64_t bytes() const;
};

/// By layer.
using Mix = std::vector<Stored>;

/// What a layer gets if this is asked for: a higher precision if this one does not suit it.
Precision precision_for(const Layer& layer, Precision wanted);

/// Only int4 looks at the Hessian, which may be null.
Stored store(const Layer& layer, Precision wanted, Jit& jit, const Hessian* hessian = nullptr);

/// Adds inputs for what is stored, and returns a view of them that has the original's type.
Value add_stored(ir::Graph& graph, formats::NamedTensors& weights, const Layer& layer,
                 const Stored& stored);

/// Adds the node of a use, with what add_stored() gave in the place of the original weights.
Value add_use(const Use& use, std::vector<Value> operands, Value weights, Precision precision);

/// One of the model's graphs, with the mix in the place of its layers' weights.
Draft with_mix(const Model& model, const ir::Graph& graph, const Mix& mix);

}  // namespace tilestitch::quantization
