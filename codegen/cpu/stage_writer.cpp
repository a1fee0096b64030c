#include "codegen/cpu/stage_writer.h"

#include <algorithm>

#include "codegen/cpu/exponentials.h"

namespace tilestitch::codegen::cpu {
namespace {

using fusion::Stage;
using ir::Op;
using Kind = Instruction::Kind;

/// An f32 sum of more terms than this in each lane would lose digits that eager PyTorch keeps.
constexpr std::int64_t kLongestF32Sum = 256;

bool accumulates(const Instruction& it) {
  return it.kind == Kind::total || it.kind == Kind::running;
}

std::vector<bool> find_varying(const Kernel& kernel, bool across_rows) {
  if (across_rows) {
    return find_dependents(kernel, {kernel.outer.back()}, [&](const Instruction& it) {
      return accumulates(it) || is_local(kernel, it) || it.kind == Kind::anchored ||
             it.kind == Kind::store;
    });
  }
  Shape vector_loops;
  for (const Stage& stage : kernel.stages) {
    if (!stage.loops.empty()) vector_loops.push_back(stage.loops.back());
  }
  return find_dependents(kernel, vector_loops,
                         [](const Instruction& it) { return it.kind == Kind::running; });
}

}  // namespace

StageWriter::StageWriter(Writer& out, const Kernel& kernel, bool across_rows, int lanes)
    : out_(out),
      kernel_(kernel),
      across_rows_(across_rows),
      lanes_(lanes),
      inner_(find_inner(kernel)),
      varying_(find_varying(kernel, across_rows)),
      stand_ins_(find_cheaper_exponentials(kernel)),
      written_(kernel.instructions.size()) {}

void StageWriter::write_row() {
  for (const Stage& stage : kernel_.stages) write_stage(stage);
}

void StageWriter::write_rows(std::string_view begin, std::string_view end, const RowsAhead& ahead) {
  for (int id = 0; id < std::ssize(written_); ++id) {
    if (!varying_[id] && !inner_[id]) write(id);
  }
  open_vector_loop(kernel_.outer.back(), begin, end);
  if (ahead.rows > 0) write_tile_prefetches(out_, kernel_, ahead);
  write_row();
  out_.close();
}

void StageWriter::write_stage(const Stage& stage) {
  std::vector<int> pending = kernel_.needed_by(stage.effects);
  std::erase_if(pending, [&](int id) { return written_[id]; });
  for (const int id : pending) {
    if (accumulates(kernel_.instructions[id])) {
      declare_accumulator(id, stage);
    } else if (!inner_[id]) {
      write(id);
    }
  }

  const std::size_t depth = out_.depth();
  open_loops(stage.loops);
  if (!stage.loops.empty()) write_row_prefetches(out_, kernel_, stage, across_rows_ ? lanes_ : 1);
  for (const int id : pending) {
    if (inner_[id] || accumulates(kernel_.instructions[id])) write(id);
  }
  out_.close_to(depth);
  if (!across_rows_) vector_loop_ = 0;

  for (const int id : pending) {
    const Instruction& it = kernel_.instructions[id];
    if (it.kind != Kind::total) continue;
    out_.line("const {} {} = sum{}.{}();", value_type(it.dtype), value_name(id), id,
              across_rows_ ? "by_lane" : "overall");
  }
}

void StageWriter::open_loops(const Shape& loops) {
  for (const Sym& loop : loops) {
    const std::string extent = index_text(loop.extent());
    if (!across_rows_ && &loop == &loops.back()) {
      open_vector_loop(loop, "0", extent);
    } else {
      out_.open(fmt::format("for (i64 {0} = 0; {0} < {1}; ++{0})", variable_name(loop), extent));
    }
  }
}

void StageWriter::open_vector_loop(const Sym& loop, std::string_view begin, std::string_view end) {
  const Sym rest = mod(loop.extent(), lanes_);
  const std::string tail = rest.is_constant() ? to_string(rest) : "kAnyTail";
  out_.open(fmt::format("for_vectors<{}>({}, {}, [&](i64 {}, auto lanes) TS_LAMBDA", tail, begin,
                        end, variable_name(loop)),
            "});");
  vector_loop_ = loop;
}

void StageWriter::declare_accumulator(int id, const Stage& stage) {
  const Instruction& it = kernel_.instructions[id];
  const Sym terms = element_count(fusion::extents_of(stage.loops));
  if (it.kind == Kind::total && it.op == Op::add && it.dtype == DType::f32 &&
      !provably_at_most(terms, kLongestF32Sum * (across_rows_ ? 1 : lanes_))) {
    out_.line("LongSum sum{};", id);
    return;
  }
  const Instruction& term = kernel_.instructions[it.operands[0]];
  if (it.kind == Kind::total && it.op == Op::max && it.dtype == DType::f32 &&
      term.kind == Kind::apply && term.op == Op::abs && provably_at_most(1, terms)) {
    out_.line("HighestMagnitude sum{};", id);
    return;
  }
  if (it.kind == Kind::total && (it.op == Op::max || it.op == Op::min) && is_float(it.dtype)) {
    out_.line("Extreme<{}, {}> sum{};", it.op == Op::max, value_type(it.dtype), id);
    return;
  }
  out_.line("Accumulator sum{}({}, {});", id, identity_text(it), combiner_text(it.op));
}

void StageWriter::write(int id) {
  written_[id] = true;
  const Instruction& it = kernel_.instructions[id];
  if (it.kind == Kind::store || it.kind == Kind::total || it.kind == Kind::sort ||
      it.kind == Kind::hadamard) {
    out_.line("{};", expression(id));
  } else if (it.kind == Kind::in_range || (it.kind == Kind::apply && it.op == Op::bit_and)) {
    out_.line("const auto {} = {};", value_name(id), expression(id));  // It may be a Span.
  } else if (it.kind != Kind::lookup) {
    out_.line("const {} {} = {};", value_type(it.dtype), value_name(id), expression(id));
  } else {
    out_.line("const auto {} = {};", variable_name(it.index), expression(id));
  }
}

std::string StageWriter::expression(int id) const {
  const Instruction& it = kernel_.instructions[id];
  switch (it.kind) {
    case Kind::literal: return literal_text(it.number, it.dtype);
    case Kind::position: return vector_index(it.index);
    case Kind::in_range: return in_range_text(it);
    case Kind::lookup:
      return fmt::format("lookup<{}>({}{}, {}, {}, fault)", it.wrap, value_name(it.operands[0]),
                         varying_[id] ? "" : "[0]", index_text(it.extent), lanes_text(it));
    case Kind::load: return load_text(it);
    case Kind::apply:
      if (!stand_ins_[id].empty())
        return fmt::format("{}({})", stand_ins_[id], value_name(it.operands[0]));
      return apply_text(kernel_, it, lanes_text(it) + ", fault");
    case Kind::anchored:
      return fmt::format("tile.at({}, {})", variable_name(kernel_.row()),
                         variable_name(kernel_.column()));
    case Kind::store: return store_text(it);
    case Kind::sort:
      return fmt::format("sort({}, {}, {})", buffer_name(kernel_, it.buffer), index_text(it.extent),
                         index_text(it.index));
    case Kind::hadamard:
      return fmt::format("hadamard<{}>({}, {})", ir::kHadamardBlock,
                         buffer_name(kernel_, it.buffer), index_text(it.extent));
    case Kind::total:
    case Kind::running: break;
  }
  if (it.operands.size() == 2) {
    return fmt::format("sum{}.add_product({}, {})", id, value_name(it.operands[0]),
                       value_name(it.operands[1]));
  }
  const bool scans = it.kind == Kind::running && !across_rows_;
  return fmt::format("sum{}.{}({}, {})", id, scans ? "scan" : "add", value_name(it.operands[0]),
                     lanes_text(it));
}

std::string StageWriter::in_range_text(const Instruction& it) const {
  if (!varies(it.index))
    return fmt::format("all_within({}, {})", index_text(it.index), index_text(it.extent));
  const Sym step = vector_loop_ == 0 ? 0 : it.index.stride_along(vector_loop_).value_or(0);
  if (!provably_at_most(1, step) || varies(it.index - vector_loop_ * step))
    return fmt::format("in_range({}, {})", vector_index(it.index), index_text(it.extent));
  const Sym first = floor_div(it.index, step);
  return fmt::format("lanes_within({}, {})", index_text(first),
                     index_text(first + ceil_div(it.extent - it.index, step)));
}

std::string StageWriter::lanes_text(const Instruction& it) const {
  std::string lanes = vector_loop_ == 0 ? "AllLanes{}" : "lanes";
  if (it.guard == Instruction::kNone) return lanes;
  return fmt::format("guarded({}, {})", lanes, value_name(it.guard));
}

bool StageWriter::varies(const Atom& variable) const {
  if (vector_loop_ != 0 && variable.name == vector_loop_.name()) return true;
  for (std::size_t id = 0; id < varying_.size(); ++id) {
    const Instruction& it = kernel_.instructions[id];
    if (it.kind == Kind::lookup && it.index.name() == variable.name) return varying_[id];
  }
  return false;
}

bool StageWriter::varies(const Sym& index) const {
  bool found = false;
  index.for_each_atom([&](const Atom& atom) { found |= atom.is_variable() && varies(atom); });
  return found;
}

std::string StageWriter::vector_index(const Sym& index) const {
  if (!varies(index)) return fmt::format("splat<i64>({})", index_text(index));
  return index_text(index, [&](const Atom& variable) {
    const std::string name = variable_name(variable);
    const bool counts_lanes = vector_loop_ != 0 && variable.name == vector_loop_.name();
    return counts_lanes ? fmt::format("({} + lane_numbers())", name) : name;
  });
}

StageWriter::Address StageWriter::address_of(const Instruction& it) const {
  using Form = Address::Form;
  const std::string buffer = buffer_name(kernel_, it.buffer);
  const auto at = [&](const Sym& offset) {
    return fmt::format("&{}[{}]", buffer, index_text(offset));
  };
  if (across_rows_ && is_local(kernel_, it)) {  // Each element is a vector of rows.
    const Sym offset = it.index * lanes_;
    if (!varies(offset)) return {Form::consecutive, at(offset), ""};
    return {Form::scattered, buffer, vector_index(offset) + " + lane_numbers()"};
  }
  if (!varies(it.index)) return {Form::single, at(it.index), vector_index(it.index)};
  if (!varies(it.index - vector_loop_)) return {Form::consecutive, at(it.index), ""};
  const Sym stride = vector_loop_ == 0 ? 0 : it.index.stride_along(vector_loop_).value_or(0);
  // Lanes that combine into memory at once must not meet there.
  const bool is_apart = it.op == Op::copy || (stride.is_constant() && stride != 0);
  if (is_apart && !varies(it.index - vector_loop_ * stride)) {
    return {Form::spaced, at(it.index), "", index_text(stride)};
  }
  return {Form::scattered, buffer, vector_index(it.index)};
}

std::string StageWriter::load_text(const Instruction& it) const {
  const auto [form, pointer, offsets, stride] = address_of(it);
  const std::string lanes = lanes_text(it);
  for (const int times : {2, 4}) {
    if (form != Address::Form::scattered || is_local(kernel_, it) || lanes_ % times != 0 ||
        varies(it.index - floor_div(vector_loop_, times)))
      continue;
    return fmt::format("load_repeated<{}>(&{}[{}], {}, {})", times, pointer, index_text(it.index),
                       variable_name(vector_loop_), lanes);
  }
  if (form == Address::Form::scattered)
    return fmt::format("gather({}, {}, {})", pointer, offsets, lanes);
  if (form == Address::Form::spaced)
    return fmt::format("load_spaced({}, {}, {})", pointer, stride, lanes);
  if (form == Address::Form::consecutive) return fmt::format("load({}, {})", pointer, lanes);
  if (it.guard == Instruction::kNone) return fmt::format("load_one({})", pointer);
  return fmt::format("load_one({}, {})", pointer, lanes);
}

std::string StageWriter::store_text(const Instruction& it) const {
  const auto [form, pointer, offsets, stride] = address_of(it);
  const std::string lanes = lanes_text(it);
  std::string value = value_name(it.operands[0]);
  const std::string combiner = it.op == Op::copy ? "" : combiner_text(it.op);
  if (form == Address::Form::scattered || (form == Address::Form::single && vector_loop_ != 0)) {
    return fmt::format("scatter({}, {}, {}, {}{})", buffer_name(kernel_, it.buffer), offsets, value,
                       lanes, combiner.empty() ? "" : ", " + combiner);
  }
  const bool is_spaced = form == Address::Form::spaced;
  const std::string_view kind = is_spaced ? "_spaced" : form == Address::Form::single ? "_one" : "";
  const std::string place = is_spaced ? pointer + ", " + stride : pointer;
  if (!combiner.empty()) {
    value = fmt::format("{}(load{}({}, {}), {})", combiner, kind, place, lanes, value);
  }
  return fmt::format("store{}({}, {}, {})", kind, place, value, lanes);
}

}  // namespace tilestitch::codegen::cpu
