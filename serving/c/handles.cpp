#include "serving/c/handles.h"

#include "base/check.h"
#include "formats/dlpack.h"
#include "serving/ports.h"

namespace tilestitch::c {
namespace {

template <class Range, class Function>
auto mapped(const Range& items, Function function) {
  std::vector<decltype(function(*items.begin()))> results;
  results.reserve(items.size());
  for (const auto& item : items) results.push_back(function(item));
  return results;
}

std::int64_t constant_or_minus_one(const Dim& size) {
  return size.is_constant() ? static_cast<std::int64_t>(size) : -1;
}

}  // namespace

Strings::Strings(std::vector<std::string> texts)
    : texts_(std::move(texts)),
      pointers_(mapped(texts_, [](const std::string& it) { return it.c_str(); })) {}

Ports::Ports(const std::vector<Port>& ports, std::string_view kind)
    : kind_(kind), names_(names_of(ports)) {
  for (const auto& [name, type, is_written] : ports) {
    roles_.push_back(fmt::format("the {} '{}'", kind, name));
    shapes_.push_back(mapped(type.shape, constant_or_minus_one));
    shape_texts_.emplace_back(mapped(type.shape, [](const Dim& it) { return to_string(it); }));
    views_.push_back({.name = names_.pointers()[views_.size()],
                      .dtype = formats::dlpack_dtype(type.dtype),
                      .ndim = static_cast<std::int32_t>(type.shape.size()),
                      .shape = shapes_.back().data(),
                      .shape_text = shape_texts_.back().pointers().data(),
                      .is_written = is_written ? 1 : 0});
  }
}

void Ports::expect_one_each(const void* array, std::size_t count) const {
  if (count != views_.size()) {
    fail("the program has {0} {1}(s) ({2}), but '{1}_count' is {3}", views_.size(), kind_,
         join(names_.pointers()), count);
  }
  if (array == nullptr && count > 0) fail("the argument '{}s' is null", kind_);
}

std::vector<Tensor> Ports::borrow(const DLTensor* arrays, std::size_t count) const {
  expect_one_each(arrays, count);
  return mapped(roles_, [&](const auto& role) { return formats::borrow_dlpack(*arrays++, role); });
}

}  // namespace tilestitch::c

namespace ts = tilestitch;

TilestitchProgram::TilestitchProgram(ts::Program loaded)
    : program(std::move(loaded)), entries(program.entries()) {
  try {
    inputs_.emplace(program.inputs(), "input");
    outputs_.emplace(program.outputs(), "result");
  } catch (const ts::UserError& error) {
    why_no_ports_ = error.what();
  }
}

const ts::c::Ports& TilestitchProgram::chosen(const std::optional<ts::c::Ports>& ports) const {
  if (!ports) throw ts::UserError(why_no_ports_);
  return *ports;
}

TilestitchState::TilestitchState(ts::State made)
    : tensors(std::move(made)),
      names(ts::c::mapped(tensors, [](const auto& it) { return it.first; })),
      views(ts::c::mapped(tensors,
                          [](const auto& it) { return ts::formats::dlpack_view(it.second); })) {}
