#include "tilestitch/jit.h"

#include <map>
#include <mutex>

#include "api/compiled_graph.h"
#include "api/trace.h"

namespace tilestitch::detail {
namespace {

Sizes signature_of(const std::vector<Tensor>& arguments) {
  Sizes signature;
  for (const Tensor& argument : arguments) {
    signature.push_back(static_cast<std::int64_t>(argument.dtype()));
    signature.push_back(std::ssize(argument.shape()));
    signature.insert(signature.end(), argument.shape().begin(), argument.shape().end());
    signature.insert(signature.end(), argument.strides().begin(), argument.strides().end());
  }
  return signature;
}

}  // namespace

class Specializations::State {
 public:
  explicit State(const Options& options) : settings_(resolve(options)) {}

  std::vector<Tensor> call(const Body& body, std::vector<Tensor> arguments) {
    const Version& version = version_for(body, arguments);
    arguments.insert(arguments.end(), version.weights.begin(), version.weights.end());
    Host host;
    return version.compiled->run(std::move(arguments), version.prepared, {}, host,
                                 settings_.threads);
  }

  std::string explain(const Body& body, const std::vector<Tensor>& arguments) {
    return to_string(version_for(body, arguments).compiled->report());
  }

 private:
  struct Version {
    std::mutex compiling;
    std::unique_ptr<CompiledGraph> compiled;
    std::vector<Tensor> weights;
    std::vector<Tensor> prepared;
  };

  /// Callers with other shapes do not wait for a compilation. After a failure the next call
  /// retries.
  const Version& version_for(const Body& body, const std::vector<Tensor>& arguments) {
    std::unique_lock finding(mutex_);
    Version& version = versions_[signature_of(arguments)];
    finding.unlock();
    const std::scoped_lock lock(version.compiling);
    if (version.compiled) return version;

    auto [graph, weights] = Trace::record(body, arguments);
    auto compiled = std::make_unique<CompiledGraph>(graph, settings_);
    std::vector<Tensor> inputs = arguments;
    inputs.insert(inputs.end(), weights.begin(), weights.end());
    version.prepared = compiled->prepare(inputs, settings_.threads);
    version.weights = std::move(weights);
    version.compiled = std::move(compiled);
    return version;
  }

  Settings settings_;
  std::mutex mutex_;
  std::map<Sizes, Version> versions_;
};

Specializations::Specializations(const Options& options)
    : state_(std::make_shared<State>(options)) {}

std::vector<Tensor> Specializations::call(const Body& body, std::vector<Tensor> arguments) const {
  return state_->call(body, std::move(arguments));
}

std::string Specializations::explain(const Body& body, const std::vector<Tensor>& arguments) const {
  return state_->explain(body, arguments);
}

}  // namespace tilestitch::detail
