#include "codegen/cuda/points.h"

#include <algorithm>

#include "base/check.h"
#include "runtime/cuda/gpu.h"

namespace tilestitch::codegen::cuda {
namespace {

using ir::Op;
using Kind = Instruction::Kind;
using StoreMode = Point::StoreMode;

constexpr int kNone = Instruction::kNone;

/// By instruction: whether it differs among the elements of a vector.
std::vector<bool> find_varying(Kernel kernel, const Sym& loop, int vector) {
  for (Instruction& it : kernel.instructions) {
    // Its bounds fall between vectors.
    if (it.kind == Kind::in_range && it.index.stride_along(loop) == Sym(1) &&
        mod(it.index - loop, vector) == 0 && mod(it.extent, vector) == 0)
      it.index = 0;
  }
  return find_dependents(kernel, {loop}, [](const Instruction& it) {
    return it.kind == Kind::anchored || it.kind == Kind::running || it.kind == Kind::store;
  });
}

class PointWriter {
 public:
  PointWriter(Writer& out, const Kernel& kernel, const Point& point)
      : out_(out), kernel_(kernel), point_(point), packed_(kernel.instructions.size()) {}

  void write(const fusion::Stage& stage) {
    std::vector<int> ids = kernel_.needed_by(stage.effects);
    std::erase_if(ids, [&](int id) {
      return at(id).kind == Kind::total && std::ranges::count(stage.effects, id) == 0;
    });
    if (point_.vector > 1) return write_vector(ids);
    for (const int id : ids) write(id);
  }

 private:
  const Instruction& at(int id) const { return kernel_.instructions[id]; }

  /// All wide loads come first and all wide stores last, so that none waits for another.
  void write_vector(const std::vector<int>& ids) {
    packed_ = find_packed(kernel_, point_.loop, point_.vector);
    const std::vector<bool> varying = find_varying(kernel_, point_.loop, point_.vector);
    const auto varies = [&](int id) { return varying[id] || at(id).kind == Kind::total; };
    for (const int id : ids) {
      packed_[id] = packed_[id] && !is_in_registers(at(id));
      if (!varies(id)) write(id);
      if (packed_[id]) declare_pack(id);
    }
    const std::string variable = variable_name(point_.loop);
    out_.line("const Index first = {};", variable);
    out_.line("#pragma unroll");
    out_.open(fmt::format("for (int e = 0; e < {}; ++e)", point_.vector));
    out_.line("const Index {} = first + e;", variable);
    for (const int id : ids) {
      if (varies(id)) write(id);
    }
    out_.close();
    for (const int id : ids) {
      if (packed_[id] && at(id).kind == Kind::store)
        write_if_active(at(id), fmt::format("pack{}.store(&{})", id, place_of(at(id))));
    }
  }

  void declare_pack(int id) {
    const Instruction& it = at(id);
    const std::string type = fmt::format("Pack<{}, {}>", it.dtype, point_.vector);
    if (it.kind == Kind::store) return out_.line("{} pack{};", type, id);
    out_.line("const auto pack{} = {}::load(&{}, {});", id, type, place_of(it), activity_of(it));
  }

  void write(int id) {
    const Instruction& it = at(id);
    if (it.kind == Kind::store) return write_store(id);
    if (it.kind == Kind::total) {
      return write_if_active(
          it, fmt::format("sum{0} = {1}(sum{0}, {2})", id, it.op, value_name(it.operands[0])));
    }
    if (it.kind == Kind::lookup) {
      return out_.line("const Index {} = lookup<{}>({}, {}, {}, fault);", variable_name(it.index),
                       it.wrap, value_name(it.operands[0]), index_text(it.extent), activity_of(it));
    }
    out_.line("const {} {} = {};", math_type(it.dtype), value_name(id), expression(id));
  }

  std::string expression(int id) const {
    const Instruction& it = at(id);
    switch (it.kind) {
      case Kind::literal: return literal_text(it.number, it.dtype);
      case Kind::position: return index_text(it.index);
      case Kind::in_range:
        return fmt::format("in_range({}, {})", index_text(it.index), index_text(it.extent));
      case Kind::apply:
        return apply_text(kernel_, it, activity_of(it) + ", fault", Operators::functions);
      case Kind::anchored: return fmt::format("result.at[{}]", element());
      case Kind::running:
        return fmt::format("Row::scan(sum{}, {} ? {} : {}, {})", id, activity_of(it),
                           value_name(it.operands[0]), identity_text(it),
                           combiner_text(it.op, Operators::functions));
      case Kind::load:
        if (packed_[id]) return fmt::format("widen(pack{}.at[e])", id);
        if (activity_of(it) == "true") return fmt::format("widen({})", place_of(it));
        return fmt::format("{} ? widen({}) : 0", activity_of(it), place_of(it));
      default: internal_error("the instruction has no value");
    }
  }

  void write_store(int id) {
    const Instruction& it = at(id);
    if (packed_[id])
      return out_.line("pack{}.at[e] = narrow<{}>({});", id, it.dtype, value_name(it.operands[0]));
    write_if_active(it, store_text(it));
  }

  std::string store_text(const Instruction& it) const {
    const std::string place = place_of(it);
    const std::string winner = fmt::format("winners[{}]", index_text(it.index));
    const std::string position = index_text(point_.position);
    std::string value = value_name(it.operands[0]);
    if (point_.storing == StoreMode::clear) return winner + " = 0";
    if (point_.storing == StoreMode::bid)
      return fmt::format("atomicMax(&{}, Index({}))", winner, position);
    if (point_.storing == StoreMode::atomic) {
      if (it.op == Op::add && bytes_of(it.dtype) >= 4)
        return fmt::format("add_atomically(&{}, {})", place, value);
      return fmt::format("combine_atomically(&{}, {}, {})", place, value,
                         combiner_text(it.op, Operators::functions));
    }
    if (it.op != Op::copy) value = fmt::format("{}(widen({}), {})", it.op, place, value);
    const std::string condition =
        point_.storing == StoreMode::if_won ? fmt::format("if ({} == {}) ", winner, position) : "";
    return fmt::format("{}{} = narrow<{}>({})", condition, place, it.dtype, value);
  }

  void write_if_active(const Instruction& it, const std::string& statement) {
    const std::string activity = activity_of(it);
    out_.line("{}{};", activity == "true" ? "" : "if (" + activity + ") ", statement);
  }

  std::string activity_of(const Instruction& it) const {
    if (it.guard == kNone) return point_.is_predicated ? "is_active" : "true";
    return (point_.is_predicated ? "is_active && " : "") + value_name(it.guard);
  }

  bool is_in_registers(const Instruction& it) const {
    return is_local(kernel_, it) && point_.spaces.at(it.buffer) == MemorySpace::registers;
  }

  std::string place_of(const Instruction& it) const {
    return fmt::format("{}[{}]", buffer_name(kernel_, it.buffer),
                       is_in_registers(it) ? fmt::format("step * {} + {}", point_.vector, element())
                                           : index_text(it.index));
  }

  const char* element() const { return point_.vector > 1 ? "e" : "0"; }

  Writer& out_;
  const Kernel& kernel_;
  const Point& point_;
  std::vector<bool> packed_;
};

}  // namespace

int fitting_vector(const Sym& extent, int wanted) {
  return wanted == 1 || mod(extent, wanted) == 0 ? wanted : fitting_vector(extent, wanted / 2);
}

std::set<int> fitting_vectors(const Shape& extents, std::initializer_list<int> wanted) {
  std::set<int> vectors;
  for (int vector : wanted) {
    for (const Sym& extent : extents) vector = fitting_vector(extent, vector);
    vectors.insert(vector);
  }
  return vectors;
}

std::vector<bool> find_packed(const Kernel& kernel, const Sym& loop, int vector) {
  const std::vector<bool> varying = find_varying(kernel, loop, vector);
  const auto varies = [&](int id) { return id != kNone && varying[id]; };
  std::vector<bool> packed;
  packed.reserve(varying.size());
  for (const Instruction& it : kernel.instructions) {
    const bool stores = it.kind == Kind::store && it.op == Op::copy;
    const std::int64_t word =
        std::min<std::int64_t>(vector, tilestitch::cuda::kAlignment / bytes_of(it.dtype));
    packed.push_back(
        (stores || it.kind == Kind::load) && it.index.stride_along(loop) == Sym(1) &&
        mod(it.index - loop, word) == 0 && !varies(it.guard) &&
        std::none_of(it.operands.begin() + (stores ? 1 : 0), it.operands.end(), varies));
  }
  return packed;
}

void write_point(Writer& out, const Kernel& kernel, const fusion::Stage& stage,
                 const Point& point) {
  PointWriter(out, kernel, point).write(stage);
}

}  // namespace tilestitch::codegen::cuda
