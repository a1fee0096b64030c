// The top level of a PTX module.
#include <cstring>

#include "ptx/outline.h"

namespace simulator {
namespace {

std::vector<Declaration> parse_parameters(Tokens& tokens) {
  std::vector<Declaration> parameters;
  if (!tokens.accept("(")) return parameters;
  while (!tokens.accept(")")) {
    tokens.expect(".param");
    parameters.push_back(parse_declaration(tokens));
    tokens.accept(",");
  }
  return parameters;
}

/// A mere prototype has no body.
FunctionOutline parse_function(Tokens& tokens) {
  FunctionOutline function;
  function.results = parse_parameters(tokens);
  function.name = tokens.next();
  function.parameters = parse_parameters(tokens);
  while (!tokens.accept("{")) {
    if (tokens.accept(";")) return function;
    const std::string_view directive = tokens.next();
    if (directive != ".maxntid" && directive != ".reqntid") continue;
    function.max_threads = tokens.number();
    while (tokens.accept(",")) function.max_threads *= tokens.number();
  }
  function.body = tokens.position;
  tokens.skip_block();
  return function;
}

u64 parse_initial_value(Tokens& tokens, const Outline& outline) {
  if (tokens.at_number()) return tokens.number();
  const bool is_wrapped = tokens.accept("generic") && tokens.accept("(");
  const auto found = outline.global_addresses.find(tokens.next());
  if (found == outline.global_addresses.end()) reject("unknown form of initial value");
  if (is_wrapped) tokens.expect(")");
  return found->second + (tokens.accept("+") ? tokens.number() : 0);
}

void parse_variable(Tokens& tokens, Outline& outline, Program& program, Gpu& gpu) {
  const Declaration variable = parse_declaration(tokens);
  Allocation& memory = reserve(variable.size, &gpu, Origin::module);
  begin_life(memory);
  program.variables.push_back(&memory);
  outline.global_addresses[variable.name] = memory.base;
  std::memset(memory.data, 0, memory.size);
  if (tokens.accept("=")) {
    tokens.accept("{");
    u64 address = memory.base;
    do {
      const u64 value = parse_initial_value(tokens, outline);
      std::memcpy(bytes_at(address, variable.type.bytes, &gpu), &value, variable.type.bytes);
      address += variable.type.bytes;
    } while (tokens.accept(","));
    tokens.accept("}");
  }
  tokens.expect(";");
}

void parse_module(Tokens& tokens, Program& program, Gpu& gpu) {
  Outline outline;
  std::vector<FunctionOutline> entries;
  while (!tokens.at_end()) {
    const std::string_view word = tokens.next();
    if (word == ".version" || word == ".address_size") {
      tokens.next();
    } else if (word == ".target") {
      program.is_for_one_arch = tokens.peek().ends_with('a');
      program.arch = int(std::strtol(std::string(tokens.next().substr(3)).c_str(), nullptr, 10));
      while (tokens.accept(",")) tokens.next();
    } else if (word == ".section") {
      tokens.skip_past("{");
      tokens.skip_block();
    } else if (word == ".entry") {
      entries.push_back(parse_function(tokens));
    } else if (word == ".func") {
      const FunctionOutline function = parse_function(tokens);
      if (function.body != 0) outline.functions[function.name] = function;
    } else if (word == ".global" || word == ".const") {
      parse_variable(tokens, outline, program, gpu);
    } else if (word == ".shared") {
      const Declaration variable = parse_declaration(tokens);
      outline.shared_variables[variable.name] = variable;
      tokens.expect(";");
    } else if (word != ".visible" && word != ".extern" && word != ".weak") {
      reject("unknown directive '", word, "'");
    }
  }
  for (const FunctionOutline& entry : entries) {
    program.kernels.push_back(parse_kernel(tokens, outline, entry));
    if (program.kernels.back().needs_sm_90a && (program.arch != 90 || !program.is_for_one_arch))
      reject("kernel ", entry.name, ": wgmma and setmaxnreg need the target sm_90a");
  }
}

}  // namespace

u32 Declaration::place(u32& used) const {
  const u32 offset = (used + alignment - 1) / alignment * alignment;
  used = offset + size;
  return offset;
}

Declaration parse_declaration(Tokens& tokens) {
  Declaration declaration;
  bool is_pointer = false;  // What follows .ptr describes the memory pointed to.
  while (tokens.peek().starts_with('.')) {
    const std::string_view word = tokens.next().substr(1);
    if (word == "align") {
      const u32 alignment = tokens.number();
      if (!is_pointer) declaration.alignment = alignment;
    } else if (const std::optional<Type> type = type_named(word)) {
      declaration.type = *type;
    } else if (word == "ptr") {
      is_pointer = true;
    } else if (!is_pointer) {
      reject("unknown attribute '.", word, "'");
    }
  }
  declaration.name = tokens.next();
  declaration.size = declaration.type.bytes;
  declaration.alignment = std::max(declaration.alignment, declaration.size);
  while (tokens.accept("[")) {
    declaration.is_unsized = !tokens.at_number();
    declaration.size *= declaration.is_unsized ? 0 : tokens.number();
    tokens.expect("]");
  }
  return declaration;
}

Program::~Program() {
  for (Allocation* variable : variables) end_life(*variable);
}

std::string Program::quote(u32 line) const {
  size_t start = 0;
  for (u32 i = 1; i < line; ++i) start = text.find('\n', start) + 1;
  start = std::min(text.find_first_not_of(" \t", start), text.size());
  return join("PTX line ", line, ": ", text.substr(start, text.find('\n', start) - start));
}

std::shared_ptr<Program> parse_program(std::string text, Gpu& gpu) {
  auto program = std::make_shared<Program>();
  program->text = std::move(text);
  Tokens tokens(program->text);
  try {
    parse_module(tokens, *program, gpu);
  } catch (Violation& violation) {
    violation.text += join("\n  at ", program->quote(tokens.line()));
    throw;
  }
  return program;
}

}  // namespace simulator
