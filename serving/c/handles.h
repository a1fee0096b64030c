#pragma once

#include <deque>
#include <optional>

#include "tilestitch/c_api.h"
#include "tilestitch/program.h"

// What the opaque pointers of the C interface hold: a C++ object, and the arrays that show it to C.
namespace tilestitch::c {

/// Strings as an array of pointers. Moving it keeps them valid.
class Strings {
 public:
  explicit Strings(std::vector<std::string> texts);
  Strings(Strings&&) = default;

  const std::vector<const char*>& pointers() const { return pointers_; }

 private:
  std::vector<std::string> texts_;
  std::vector<const char*> pointers_;
};

/// The inputs or the results of an entry point.
class Ports {
 public:
  /// `kind` is "input" or "result".
  Ports(const std::vector<Port>& ports, std::string_view kind);

  const std::vector<TilestitchPort>& views() const { return views_; }
  /// Throws UserError unless `array` can have an element for each port.
  void expect_one_each(const void* array, std::size_t count) const;
  std::vector<Tensor> borrow(const DLTensor* arrays, std::size_t count) const;

 private:
  std::string_view kind_;
  Strings names_;
  std::vector<std::string> roles_;  ///< "the input 'x'", made once so that no call formats it.
  std::deque<Sizes> shapes_;
  std::deque<Strings> shape_texts_;
  std::vector<TilestitchPort> views_;
};

}  // namespace tilestitch::c

struct TilestitchProgram {
  explicit TilestitchProgram(tilestitch::Program loaded);

  /// These throw UserError if the entry point is still to be chosen.
  const tilestitch::c::Ports& inputs() const { return chosen(inputs_); }
  const tilestitch::c::Ports& outputs() const { return chosen(outputs_); }

  const tilestitch::Program program;
  const tilestitch::c::Strings entries;

 private:
  const tilestitch::c::Ports& chosen(const std::optional<tilestitch::c::Ports>& ports) const;

  std::optional<tilestitch::c::Ports> inputs_;
  std::optional<tilestitch::c::Ports> outputs_;
  std::string why_no_ports_;
};

struct TilestitchState {
  explicit TilestitchState(tilestitch::State made);

  const tilestitch::State tensors;
  const tilestitch::c::Strings names;
  const std::vector<DLTensor> views;
};
