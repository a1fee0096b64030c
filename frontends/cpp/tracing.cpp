// Values, and what a traced function can ask of its tracer.
#include "tilestitch/tracing.h"

#include <utility>

#include "compiler/ops/views.h"
#include "frontends/cpp/tracer/trace.h"

namespace tilestitch {

using detail::Trace;

Value::Value(const Tensor& weight) : Value(Trace::active().capture(weight)) {}

DType Value::dtype() const { return slot_->type.dtype; }

Dims Value::shape() const {
  Trace& trace = Trace::active();
  return trace.symbols().to_dims(trace.read(*this).shape());
}

Dim Value::size(std::int64_t axis) const {
  Trace& trace = Trace::active();
  const ir::Value value = trace.read(*this);
  axis = ops::checked_axis("size", value, axis);
  return value.rank() == 0 ? Dim(1) : trace.symbols().to_dim(value.size(axis));
}

Dim Value::numel() const {
  Trace& trace = Trace::active();
  return trace.symbols().to_dim(element_count(trace.read(*this).shape()));
}

bool is_tracing() { return Trace::current() != nullptr; }

std::optional<NodeInfo> node_of(const Value& value) {
  if (!is_tracing() || !Trace::active().can_read(value)) return std::nullopt;
  return detail::describe(*Trace::active().read(value).node);
}

Value parameter(const std::string& name, const Tensor& weight) {
  return Trace::active().capture(weight, name);
}

TraceScope TraceScope::named(const std::string& name) {
  if (!is_tracing()) return TraceScope([] {});
  std::vector<std::string>& scopes = Trace::active().context().scopes;
  scopes.push_back(name);
  return TraceScope([&scopes] { scopes.pop_back(); });
}

TraceScope TraceScope::decomposing(Decompositions table) {
  Decompositions& active = Trace::active().context().options.decompositions;
  return TraceScope([&active, outer = std::exchange(active, std::move(table))] { active = outer; });
}

TraceScope TraceScope::without_updates() {
  bool& applies = Trace::active().context().applies_updates;
  return TraceScope([&applies, outer = std::exchange(applies, false)] { applies = outer; });
}

TraceScope TraceScope::paused() {
  return TraceScope([outer = Trace::exchange(nullptr)] { Trace::exchange(outer); });
}

}  // namespace tilestitch
