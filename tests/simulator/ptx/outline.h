// What a module declares, before the bodies of its functions are read.
#pragma once

#include <unordered_map>

#include "ptx/statement.h"

namespace simulator {

struct Declaration {
  std::string_view name;
  Type type;
  u32 size = 0;
  u32 alignment = 1;
  bool is_unsized = false;

  /// Appends it to a space that has `used` bytes, and returns its offset.
  u32 place(u32& used) const;
};

/// Reads what follows the name of a space, up to the end of the array's bounds.
Declaration parse_declaration(Tokens& tokens);

struct FunctionOutline {
  std::string_view name;
  std::vector<Declaration> results;
  std::vector<Declaration> parameters;
  u32 max_threads = kMaxBlockThreads;
  size_t body = 0;  ///< The position after its opening brace.
};

struct Outline {
  std::unordered_map<std::string_view, FunctionOutline> functions;
  std::unordered_map<std::string_view, u64> global_addresses;
  std::unordered_map<std::string_view, Declaration> shared_variables;
};

Kernel parse_kernel(Tokens& tokens, const Outline& outline, const FunctionOutline& entry);

}  // namespace simulator
