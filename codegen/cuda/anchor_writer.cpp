#include "codegen/cuda/anchor_writer.h"

#include "base/check.h"
#include "base/number.h"
#include "runtime/cuda/gpu.h"

namespace tilestitch::codegen::cuda {

void AnchorWriter::open_blocks(const Sym& parts, int splits, int threads,
                               std::int64_t shared_bytes) {
  open_pass_over(concatenated(batch(), {Sym::index("split", splits), Sym::index("part", parts)}),
                 threads, shared_bytes);
}

void AnchorWriter::write_source(std::string_view name, int operand, DType dtype, Shape sizes,
                                bool transposed) {
  const auto& [buffer, offset, row_stride, column_stride] = anchor().operands[operand];
  if (transposed) std::swap(sizes[0], sizes[1]);
  Sym line = Sym::index("line", sizes[0]);
  const Sym place = Sym::index("place", sizes[1]);
  Sym line_offset = line * (transposed ? column_stride : row_stride);
  Sym place_offset = place * (transposed ? row_stride : column_stride);
  const std::int64_t chunk = tilestitch::cuda::kAlignment / bytes_of(dtype);
  const auto is_aligned = [&](const Sym& it) { return mod(it, chunk) == 0; };
  ensure(!(anchor().windows && anchor().windows->is_interleaved),
         "a kernel was fused for another back end");
  bool has_chunks = place_offset == place;
  if (const auto& windows = anchor().windows; windows && operand == 0) {
    line = row();
    line_offset = windows->row_offset;
    place_offset = mod(place, windows->run_length) +
                   windows->run_offset.substitute(
                       {{windows->run.name(), floor_div(place, windows->run_length)}});
    has_chunks = is_aligned(windows->run_length) && is_aligned(windows->run_offset);
  }
  if (const auto& gathered = anchor().gathered; gathered && operand == 1) {
    const auto column_offset = [&](const Sym& column) {
      return recombine(gathered->column_offset.substitute({{gathered->column.name(), column}}));
    };
    line = gathered->row;
    line_offset = gathered->row_offset;
    place_offset = column_offset(place);
    const Sym first = Sym::index("chunk", ceil_div(sizes[1], chunk)) * chunk;
    const Sym within = Sym::index("within", chunk);
    has_chunks = column_offset(first + within) == column_offset(first) + within &&
                 is_aligned(column_offset(first));
  }
  out().line("const auto {} = source<{}>(&{}[{}], {}, {},", name,
             has_chunks && operand_dtype(kernel(), operand) == dtype && is_aligned(offset) &&
                 is_aligned(line_offset),
             buffer_name(kernel(), buffer), index_text(offset), index_text(sizes[0]),
             index_text(sizes[1]));
  out().line("    [&](Index {}) -> Index {{ return {}; }},", variable_name(line),
             index_text(line_offset));
  out().line("    [&](Index place) -> Index {{ return {}; }});", index_text(place_offset));
}

void AnchorWriter::write_attention_problem() {
  const fusion::Anchor& attention = anchor();
  const Sym& queries = row().extent();
  const DType dtype = operand_dtype(kernel(), 0);
  const bool has_mask = attention.has_mask();
  define_attention_pieces(out(), attention);
  write_source("query", 0, dtype, {queries, attention.depth});
  write_source("key", 1, dtype, {attention.keys, attention.depth});
  write_source("value", 2, dtype, {attention.keys, value_width_of(kernel())});
  if (has_mask) write_source("mask", 3, dtype, {queries, attention.keys});
  out().line("const auto problem = attention_of({}, pieces, query, key, value, {});",
             literal_text(attention.scale, attention.dtype), has_mask ? "mask" : "NoMask{}");
}

void AnchorWriter::open_lambda(const std::string& call, int vector) {
  out().open(fmt::format("{}, [&](Index {}, Index {}, Pack<{}, {}> result)", call,
                         variable_name(row()), variable_name(column()), anchor().dtype, vector),
             "});");
}

void AnchorWriter::write_epilogue(const std::string& call, int vector) {
  open_lambda(call, vector);
  write_point(out(), kernel(), kernel().stages.front(), {column(), vector});
}

AnchorWriter::Slabs AnchorWriter::reserve_slabs(int count, const Sym& width) {
  const Shape rows = concatenated(batch(), {row()});
  const Sym apart = element_count(fusion::extents_of(rows)) * width;
  return {fmt::format("{} + i64{{{}}} * ({})",
                      reserve(to_string(anchor().dtype), apart * count * bytes_of(anchor().dtype)),
                      index_text(flatten_index(rows, fusion::extents_of(rows))), index_text(width)),
          fmt::format("i64{{{}}}", index_text(apart))};
}

void AnchorWriter::write_to_slabs(const std::string& call, int vector, const Slabs& slabs) {
  open_lambda(call, vector);
  out().line("result.store({} + split * {} + {});", slabs.first, slabs.apart,
             variable_name(column()));
}

void AnchorWriter::write_second_pass(int vector, const std::function<std::string(int)>& result) {
  constexpr int kThreads = 128;
  write_map(kernel().outer, kThreads, vector, [&](int taken) {
    out().line("const auto result = {};", result(taken));
    write_point(out(), kernel(), kernel().stages.front(), {column(), taken});
  });
}

std::string AnchorWriter::size_text() const {
  return fmt::format("{{{}, {}, {}}}", index_text(row().extent()), index_text(column().extent()),
                     index_text(anchor().depth));
}

void AnchorWriter::write_results(const std::string& call, int splits, int vector) {
  if (splits == 1) return write_epilogue(call, vector);
  const Slabs slabs = reserve_slabs(splits, column().extent());
  write_to_slabs(call, vector, slabs);
  write_second_pass(vector, [&](int taken) {
    return fmt::format("sum_of_slabs<{}, {}>({} + {}, {})", splits, taken, slabs.first,
                       variable_name(column()), slabs.apart);
  });
}

std::int64_t results_bytes(std::int64_t rows, std::int64_t columns, DType dtype) {
  constexpr std::int64_t kPadding = 8;  // It spreads a column over the banks.
  return rows * (round_up(columns, kPadding) + kPadding) * bytes_of(dtype);
}

}  // namespace tilestitch::codegen::cuda
