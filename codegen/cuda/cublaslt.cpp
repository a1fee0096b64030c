// The family of products by cuBLASLt. It writes the result itself if the epilogue only adds a row
// and rounds. Any other epilogue is a pass of ours.
#include <algorithm>

#include <cmath>

#include "base/number.h"
#include "codegen/cuda/anchor_writer.h"
#include "codegen/family.h"
#include "runtime/cuda/gpu.h"

namespace tilestitch::codegen::cuda {
namespace {

using Kind = Instruction::Kind;
using Product = tilestitch::cuda::LibraryProduct<Sym>;
using Matrix = Product::Matrix;

bool is_fixed(const Sym& offset) {
  bool moves = false;
  offset.for_each_atom([&](const Atom& atom) { moves |= atom.kind == Atom::Kind::index; });
  return !moves;
}

bool is_aligned(const Sym& offset, DType dtype) {
  return is_fixed(offset) && mod(offset * bytes_of(dtype), tilestitch::cuda::kAlignment) == 0;
}

/// Nothing if the library cannot describe its layout.
std::optional<Matrix> describe(const Kernel& kernel, const fusion::Anchor::Matrix& it,
                               const Sym& rows, const Sym& columns) {
  const Shape batch = kernel.batch();
  Matrix matrix{it.buffer, kernel.buffers[it.buffer].dtype, it.column_stride == 1};
  if (!batch.empty()) matrix.batch_stride = it.offset.stride_along(batch.back()).value_or(0);
  matrix.offset = it.offset - matrix.batch_stride * flatten_index(batch, fusion::extents_of(batch));
  const Sym& length = matrix.is_row_major ? columns : rows;
  matrix.line_stride = matrix.is_row_major ? it.row_stride : it.column_stride;
  if ((matrix.is_row_major ? rows : columns) == 1) matrix.line_stride = length;
  const bool fits =
      (matrix.is_row_major || it.row_stride == 1) && is_aligned(matrix.offset, matrix.dtype) &&
      provably_at_most(length, matrix.line_stride) && provably_at_most(0, matrix.batch_stride);
  return fits ? std::optional(matrix) : std::nullopt;
}

std::optional<Product> operands_of(const Kernel& kernel) {
  const fusion::Anchor& anchor = kernel.anchor.value();
  const Shape extents = fusion::extents_of(kernel.outer);
  Product product{element_count({extents.begin(), extents.end() - 2}), extents.end()[-2],
                  extents.back(), anchor.depth};
  const auto left = describe(kernel, anchor.operands[0], product.rows, product.depth);
  const auto right = describe(kernel, anchor.operands[1], product.depth, product.columns);
  if (anchor.windows || anchor.gathered || !left || !right || left->dtype != right->dtype ||
      !provably_at_most(1, anchor.depth)) {
    return std::nullopt;
  }
  product.matrices = {*left, *right};
  return product;
}

/// The result and perhaps the bias, if the library can do all of the epilogue.
std::vector<Matrix> direct_results(const Kernel& kernel) {
  const std::vector<int>& effects = kernel.stages.front().effects;
  const Instruction& store = kernel.instructions[effects.front()];
  const DType dtype = operand_dtype(kernel, 0);
  if (effects.size() != 1 || store.kind != Kind::store || store.dtype != dtype) return {};
  const Sym& row = kernel.row();
  const Sym& column = kernel.column();
  const Sym row_stride = store.index.stride_along(row).value_or(0);
  const auto result =
      describe(kernel, {store.buffer, store.index - row * row_stride - column, row_stride, 1},
               row.extent(), column.extent());
  if (!result) return {};

  const auto is = [&](const Instruction& it, ir::Op op) {
    return it.kind == Kind::apply && it.op == op &&
           (it.dtype == dtype || it.dtype == math_type(dtype));
  };
  const auto under_casts = [&](int id) -> const Instruction& {
    while (is(kernel.instructions[id], ir::Op::cast)) id = kernel.instructions[id].operands[0];
    return kernel.instructions[id];
  };
  const Instruction& value = under_casts(store.operands[0]);
  if (value.kind == Kind::anchored) return {*result};
  for (int side = 0; side < 2 && is(value, ir::Op::add); ++side) {
    const Instruction& bias = under_casts(value.operands[side]);
    if (under_casts(value.operands[1 - side]).kind == Kind::anchored && bias.kind == Kind::load &&
        bias.dtype == dtype && bias.guard == Instruction::kNone &&
        is_aligned(bias.index - column, dtype)) {
      return {*result, {bias.buffer, dtype, true, bias.index - column}};
    }
  }
  return {};
}

/// The pass that runs if the library has no algorithm. A thread sums one result, as plainly as can
/// be, since this is compiled for every product and seldom runs.
void write_stand_in(AnchorWriter& writer, const Product& product) {
  constexpr int kThreads = 128;
  const Sym problem = flatten_index(writer.batch(), fusion::extents_of(writer.batch()));
  const Sym step = Sym::index("step", product.depth);
  const auto element = [&](int which, const Sym& row, const Sym& column) {
    const Matrix& it = product.matrices[which];
    const std::string start = it.buffer != Product::kScratch
                                  ? buffer_name(writer.kernel(), it.buffer)
                                  : fmt::format("reinterpret_cast<{}*>(scratch + {})", it.dtype,
                                                Product::kWorkspaceBytes);
    const Sym within =
        it.is_row_major ? row * it.line_stride + column : column * it.line_stride + row;
    return fmt::format("{}[{}]", start, index_text(it.offset + problem * it.batch_stride + within));
  };
  writer.write_map(writer.kernel().outer, kThreads, 1, [&](int /*vector*/) {
    Writer& out = writer.out();
    const bool has_bias = product.matrices.size() > 3;
    out.line("{} sum = 0;", writer.anchor().dtype);
    out.line("for (Index {0} = 0; {0} < {1}; ++{0})", variable_name(step),
             index_text(product.depth));
    out.line("  sum = ::fma(widen({}), widen({}), sum);", element(0, writer.row(), step),
             element(1, step, writer.column()));
    if (has_bias) out.line("sum += widen({});", element(3, 0, writer.column()));
    out.line("{} = narrow<{}>(sum);", element(2, writer.row(), writer.column()),
             product.matrices[2].dtype);
  });
}

struct LibraryCall {};

std::string name_of(const LibraryCall& /*call*/) { return "cublaslt"; }
Knobs knobs_of(const LibraryCall& /*call*/) { return {}; }
double cycles_of(const Problem& /*problem*/, const LibraryCall& /*call*/) { return HUGE_VAL; }

Source source_of(const Kernel& kernel, const LibraryCall& call, const Target& target) {
  constexpr int kVector = 4;  // Of our own epilogue.
  AnchorWriter writer(kernel, name_of(call), "matmul");
  Product product = operands_of(writer.kernel()).value();
  product.rounds_to_tf32 = product.matrices[0].dtype == DType::f32 && target.has("+tf32");
  writer.reserve("char", Product::kWorkspaceBytes);
  std::vector<Matrix> results = direct_results(writer.kernel());
  const bool is_direct = !results.empty();
  if (!is_direct) {
    results = {{Product::kScratch, writer.anchor().dtype, true, 0, product.columns,
                product.rows * product.columns}};
  }
  std::ranges::copy(results, std::back_inserter(product.matrices));
  write_stand_in(writer, product);
  if (!is_direct) {
    const std::string first = writer.reserve_slabs(1, product.columns).first;
    writer.write_second_pass(kVector, [&](int taken) {
      return fmt::format("Pack<{}, {}>::load({} + {})", writer.anchor().dtype, taken, first,
                         variable_name(writer.column()));
    });
  }
  writer.add(std::move(product));
  return writer.finish();
}

bool suits_library(const Problem& problem) {
  return problem.may_use_library && is_anchored_on(problem.kernel(), ir::Op::matmul) &&
         !problem.anchor().is_routed() && operands_of(problem.kernel()).has_value();
}

}  // namespace

extern constexpr Family kCublasLt{
    .accepts = suits_library,
    .space = [](const Problem&) { return std::vector{Config(LibraryCall{})}; },
    .is_library = true};

}  // namespace tilestitch::codegen::cuda
