#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "compiler/fusion/kernel.h"
#include "compiler/fusion/roots.h"

namespace tilestitch::fusion {

/// Turns graph values into a kernel's instructions, one element at a time. Views become index
/// arithmetic, and the descent stops at roots.
class Inliner {
 public:
  /// Gives the instruction that reads a root's element.
  using ReadRoot = std::function<int(ir::Value root, const Shape& index, int guard)>;

  Inliner(Kernel& kernel, const Roots& roots, ReadRoot read_root)
      : kernel_(kernel), roots_(roots), read_root_(std::move(read_root)) {}

  int read(ir::Value value, const Shape& index, int guard = Instruction::kNone);
  /// Like read(), but computes the value even if it is a root.
  int compute(const ir::Node& node, const Shape& index, int guard = Instruction::kNone);

  /// An element of the first operand of a gather or a scatter, and the guard for touching it.
  struct Place {
    Shape index;
    int guard = Instruction::kNone;
  };
  Place place(const ir::Node& node, const Shape& index, int guard);

  /// Adds an instruction, and makes it depend on the lookups that its index mentions.
  int add(Instruction instruction);

  /// The lookups made since the last call. They must run even if their value goes unused, as it
  /// does when the indexed axis is a broadcast.
  std::vector<int> take_checks() { return std::exchange(checks_, {}); }

  /// The origins of the nodes that can report a fault.
  const std::vector<ir::OriginRef>& suspects() const { return suspects_; }
  void suspect(const ir::Node& node);

  void forget() { known_.clear(); }

 private:
  int literal(const ir::Node& node);
  int concat(const ir::Node& node, const Shape& index, int guard);
  int within(const Sym& index, const Sym& extent, int guard);
  int is_valid(int given, const Sym& extent, bool wrap, int guard);
  int apply(ir::Op op, DType dtype, std::vector<int> operands);

  Kernel& kernel_;
  const Roots& roots_;
  ReadRoot read_root_;
  std::map<std::tuple<int, std::string, int>, int> known_;  ///< By value, index and guard.
  std::map<std::string, int> lookups_;                      ///< By variable.
  std::vector<int> checks_;
  std::vector<ir::OriginRef> suspects_;
};

}  // namespace tilestitch::fusion
