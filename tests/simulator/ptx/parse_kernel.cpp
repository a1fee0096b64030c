// The body of a kernel. Calls are inlined, which leaves the interpreter nothing but branches.
#include <charconv>
#include <deque>
#include <utility>

#include "instructions/decode.h"
#include "ptx/outline.h"

namespace simulator {
namespace {

constexpr size_t kDeepestScope = 64;
constexpr std::string_view kReturnLabel = "<return>";

template <class T>
using Named = std::unordered_map<std::string_view, T>;

struct Scope {
  struct Family {
    int bytes;
    u64 count;
  };
  struct Jump {
    size_t instruction;
    std::string_view label;
  };

  Named<Operand> symbols;
  Named<Family> families;  ///< Like %r<9>. Only the members that are used get a register.
  Named<i32> labels;
  Named<std::vector<std::string_view>> jump_tables;
  std::vector<Jump> jumps;
};

Operand address_in(Space space, u64 address) { return {.value = address, .space = space}; }

class KernelParser {
 public:
  KernelParser(Tokens& tokens, const Outline& outline) : tokens_(tokens), outline_(outline) {}

  Kernel parse(const FunctionOutline& entry) {
    kernel_.name = entry.name;
    kernel_.max_threads = entry.max_threads;
    Scope scope;
    for (const Declaration& parameter : entry.parameters) {
      const u32 offset = parameter.place(kernel_.parameter_bytes);
      kernel_.parameters.push_back({offset, parameter.size});
      scope.symbols[parameter.name] = address_in(Space::parameter, kParameterWindow + offset);
    }
    u32 alignment = 16;
    for (const auto& [name, variable] : outline_.shared_variables) {
      if (variable.is_unsized) alignment = std::max(alignment, variable.alignment);
    }
    kernel_.dynamic_shared_start += alignment;
    tokens_.position = entry.body;
    parse_block(std::move(scope), true);
    kernel_.code.push_back({.flow = Flow::exit, .line = tokens_.line()});
    watch_product_registers(kernel_);
    return std::move(kernel_);
  }

 private:
  void parse_block(Scope opened, bool is_function) {
    if (scopes_.size() == kDeepestScope) reject("recursion is not simulated");
    const u32 local_bytes = local_bytes_;
    Scope& scope = scopes_.emplace_front(std::move(opened));
    while (!tokens_.accept("}")) parse_item(scope);
    if (is_function) scope.labels[kReturnLabel] = i32(kernel_.code.size());
    for (const Scope::Jump& jump : scope.jumps) {
      if (const auto label = scope.labels.find(jump.label); label != scope.labels.end()) {
        kernel_.code[jump.instruction].immediate = label->second;
      } else if (is_function) {
        reject("unknown label '", jump.label, "'");
      } else {
        scopes_[1].jumps.push_back(jump);
      }
    }
    scopes_.pop_front();
    local_bytes_ = local_bytes;
  }

  void parse_item(Scope& scope) {
    if (tokens_.accept("{")) {
      parse_block({}, false);
    } else if (tokens_.peek(1) == ":") {
      parse_label(scope);
    } else if (tokens_.accept(".reg")) {
      parse_registers(scope);
    } else if (tokens_.accept(".local") || tokens_.accept(".param")) {
      const Declaration variable = parse_declaration(tokens_);
      scope.symbols[variable.name] = address_in(Space::local, variable.place(local_bytes_));
      kernel_.local_bytes = std::max(kernel_.local_bytes, local_bytes_);
    } else if (tokens_.accept(".shared")) {
      place_shared(parse_declaration(tokens_));
    } else if (tokens_.accept(".pragma")) {
      tokens_.skip_past(";");
    } else if (!tokens_.accept(";")) {
      parse_statement();
    }
  }

  void parse_label(Scope& scope) {
    const std::string_view name = tokens_.next();
    tokens_.expect(":");
    scope.labels[name] = i32(kernel_.code.size());
    if (!tokens_.accept(".branchtargets")) return;
    do {
      scope.jump_tables[name].push_back(tokens_.next());
    } while (tokens_.accept(","));
  }

  void parse_registers(Scope& scope) {
    const std::optional<Type> type = type_named(tokens_.next().substr(1));
    if (!type) reject("unknown type of register");
    do {
      const std::string_view name = tokens_.next();
      if (tokens_.accept("<")) {
        scope.families[name] = {type->bytes, tokens_.number()};
        tokens_.expect(">");
      } else {
        scope.symbols[name] = registers_.fresh(type->bytes);
      }
    } while (tokens_.accept(","));
  }

  Operand place_shared(const Declaration& variable) {
    const auto [place, is_new] =
        shared_addresses_.try_emplace(variable.name, kernel_.dynamic_shared_start);
    if (is_new && !variable.is_unsized) {
      place->second = kStaticShared + variable.place(kernel_.shared_bytes);
    }
    return address_in(Space::shared, place->second);
  }

  Operand look_up(std::string_view name) {
    const size_t stem = name.find_last_not_of("0123456789") + 1;
    u64 number = ~u64{0};
    std::from_chars(name.data() + stem, name.data() + name.size(), number);
    for (Scope& scope : scopes_) {
      if (const auto found = scope.symbols.find(name); found != scope.symbols.end()) {
        return found->second;
      }
      const auto family = scope.families.find(name.substr(0, stem));
      if (family != scope.families.end() && number < family->second.count) {
        return scope.symbols[name] = registers_.fresh(family->second.bytes);
      }
    }
    if (shared_addresses_.contains(name)) return address_in(Space::shared, shared_addresses_[name]);
    if (outline_.shared_variables.contains(name)) {
      return place_shared(outline_.shared_variables.at(name));
    }
    if (outline_.global_addresses.contains(name)) {
      return address_in(Space::global, outline_.global_addresses.at(name));
    }
    if (name == "WARP_SZ") return {.value = kLanes};
    const auto* special = std::ranges::find(kSpecialRegisters, name);
    if (special == kSpecialRegisters.end()) reject("unknown name '", name, "'");
    return registers_.special(special - kSpecialRegisters.begin());
  }

  std::vector<Operand> parse_list(std::string_view closing) {
    std::vector<Operand> operands;
    while (!tokens_.accept(closing)) {
      operands.push_back(parse_operand());
      tokens_.accept(",");
    }
    return operands;
  }

  Operand parse_operand() {
    if (tokens_.at_number()) return {.value = tokens_.number()};
    if (tokens_.accept("_")) return {.kind = Operand::Kind::sink};
    if (tokens_.accept("{")) return {.kind = Operand::Kind::list, .parts = parse_list("}")};
    const bool is_address = tokens_.accept("[");
    const bool is_negated = tokens_.accept("!");
    Operand operand = tokens_.at_number() ? parse_operand() : look_up(tokens_.next());
    operand.is_negated = is_negated;
    if (tokens_.accept("+") || tokens_.peek() == "-") {
      const u64 offset = tokens_.number();
      if (operand.kind == Operand::Kind::constant) {
        operand.value += offset;
      } else {
        operand.offset = i32(offset);
      }
    }
    if (is_address && tokens_.accept(",")) {  // A tensor map, and coordinates.
      operand = {.kind = Operand::Kind::list, .parts = {operand, parse_operand()}};
    }
    if (is_address) tokens_.expect("]");
    if (!tokens_.accept("|")) return operand;
    return {.kind = Operand::Kind::list, .parts = {operand, parse_operand()}};
  }

  void jump(Instruction guarded, std::string_view label) {
    guarded.flow = Flow::branch;
    scopes_.front().jumps.push_back({kernel_.code.size(), label});
    kernel_.code.push_back(guarded);
  }

  void parse_statement() {
    Instruction common;
    if (tokens_.accept("@")) {
      common.guard_flip = tokens_.accept("!") ? kAllLanes : 0;
      common.guard = look_up(tokens_.next()).slot;
    }
    const std::string_view mnemonic = tokens_.next();
    common.line = tokens_.line();
    Statement statement(registers_, mnemonic, common);
    if (statement.opcode() == "bra") {
      jump(common, tokens_.next());
    } else if (statement.opcode() == "ret") {
      jump(common, kReturnLabel);
    } else if (statement.opcode() == "call") {
      parse_call(common);
    } else if (statement.opcode() == "brx") {
      parse_indexed_branch(common);
    } else {
      statement.operands = parse_list(";");
      decode(statement);
    }
  }

  void parse_indexed_branch(const Instruction& common) {
    const Operand index = parse_operand();
    tokens_.expect(",");
    const std::vector<std::string_view>& labels = scopes_.front().jump_tables[tokens_.next()];
    if (labels.empty() || common.guard != kOnes) reject("unknown form of 'brx'");
    for (u64 i = 0; i < labels.size(); ++i) {
      Statement compare(registers_, "setp.eq.u32", common);
      compare.operands = {compare.temporary(kType<bool>), index, {.value = i}};
      decode(compare);
      jump({.guard = compare.operand(0).slot, .line = common.line}, labels[i]);
    }
  }

  void parse_call(Instruction common) {
    const auto list = [&] {
      return tokens_.accept("(") ? parse_list(")") : std::vector<Operand>{};
    };
    const std::vector<Operand> results = list();
    tokens_.accept(",");
    const std::string_view name = tokens_.next();
    tokens_.accept(",");
    const std::vector<Operand> arguments = list();
    if (!outline_.functions.contains(name)) reject("unknown function '", name, "'");
    const FunctionOutline& callee = outline_.functions.at(name);
    if (results.size() > callee.results.size() || arguments.size() != callee.parameters.size()) {
      reject("the call does not match '", name, "'");
    }
    Scope scope;
    for (size_t i = 0; i < results.size(); ++i) scope.symbols[callee.results[i].name] = results[i];
    for (size_t i = 0; i < arguments.size(); ++i) {
      scope.symbols[callee.parameters[i].name] = arguments[i];
    }
    // Lanes whose guard is false skip the body.
    common.guard_flip = ~common.guard_flip;
    scope.jumps.push_back({kernel_.code.size(), kReturnLabel});
    common.flow = Flow::branch;
    kernel_.code.push_back(common);
    const size_t resume = std::exchange(tokens_.position, callee.body);
    parse_block(std::move(scope), true);
    tokens_.position = resume;
  }

  Tokens& tokens_;
  const Outline& outline_;
  Kernel kernel_;
  Registers registers_{kernel_};
  std::deque<Scope> scopes_;  ///< The innermost comes first.
  Named<u32> shared_addresses_;
  u32 local_bytes_ = 0;
};

}  // namespace

Kernel parse_kernel(Tokens& tokens, const Outline& outline, const FunctionOutline& entry) {
  try {
    return KernelParser(tokens, outline).parse(entry);
  } catch (Violation& violation) {
    violation.text = join("kernel ", entry.name, ": ", violation.text);
    throw;
  }
}

}  // namespace simulator
