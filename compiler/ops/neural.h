#pragma once

#include <optional>

#include "compiler/ops/sources.h"

// Activations and normalisations. Each computes 16-bit floats in f32, and rounds once at the end.
namespace tilestitch::ops {

Value relu(Value x);
Value sigmoid(Value x);
Value silu(Value x);
/// x * sigmoid(alpha * x)
Value swish(Value x, double alpha);
Value leaky_relu(Value x, double slope);
/// x where it exceeds the threshold, and 0 elsewhere.
Value thresholded_relu(Value x, double threshold);
Value elu(Value x, double alpha);
Value softsign(Value x);
/// slope * x + offset, kept from 0 to 1.
Value hard_sigmoid(Value x, double slope, double offset);
Value gelu(Value x, bool tanh_approximation);
/// log(1 + exp(beta * x)) / beta, or x itself where beta * x exceeds the threshold.
Value softplus(Value x, double beta, double threshold);

Value softmax(Value x, std::int64_t axis);
Value log_softmax(Value x, std::int64_t axis);

/// A normalised tensor, and the statistics that a backward pass needs.
struct Normalized {
  Value output;
  Value mean;
  Value inverse_deviation;
};

/// Over the last `axes` axes, which is the shape of the weight and of the bias.
Normalized layer_norm(Value x, std::int64_t axes, std::optional<Value> weight,
                      std::optional<Value> bias, double epsilon);
/// Over the last axis.
Value rms_norm(Value x, std::optional<Value> weight, double epsilon);

// These take an x of [batch, channels, ...], and vectors with an element for each channel.

/// With statistics that are given, as in inference.
Normalized batch_norm(Value x, Value mean, Value variance, std::optional<Value> weight,
                      std::optional<Value> bias, double epsilon);
/// The statistics are [batch, groups]. With a group for each channel, it is instance norm.
Normalized group_norm(Value x, std::int64_t groups, std::optional<Value> weight,
                      std::optional<Value> bias, double epsilon);

}  // namespace tilestitch::ops
