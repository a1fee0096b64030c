#include "autotune/test_bench.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>
#include <ranges>
#include <utility>

#include "autotune/benchmarker.h"
#include "base/interruption.h"
#include "base/number.h"
#include "runtime/memory.h"
#include "runtime/strided.h"
#include "tilestitch/error.h"

namespace tilestitch::autotune {
namespace {

using Role = fusion::Kernel::Buffer::Role;

std::int64_t byte_count(const Tensor& tensor) { return tensor.numel() * bytes_of(tensor.dtype()); }

/// Floats between -1 and 1. A product's integers span their range, so that saturation would show.
/// Others are 0 and 1, which suit indices and masks.
void fill_with_noise(const Tensor& tensor, unsigned seed, bool is_factor) {
  constexpr std::int64_t kPeriod = 4099;  // A prime, so that no two rows are likely to be equal.
  std::minstd_rand random(seed);
  std::uniform_real_distribution<double> uniform(-1, 1);
  const std::int64_t period = std::min(kPeriod, tensor.numel());
  for (std::int64_t i = 0; i < period; ++i) {
    const double noise = uniform(random);
    const auto whole = static_cast<std::int64_t>(is_factor ? noise * (1 << 15) : std::ceil(noise));
    write_element(tensor.raw_data(), tensor.dtype(), i,
                  is_float(tensor.dtype()) ? Number(noise) : Number(whole));
  }
  auto* bytes = static_cast<char*>(tensor.raw_data());
  const std::int64_t step = period * bytes_of(tensor.dtype());
  for (std::int64_t done = step; done < byte_count(tensor); done += step) {
    std::memcpy(bytes + done, bytes, std::min(step, byte_count(tensor) - done));
  }
}

/// Packed attention trusts its table. These sequences have from half to one and a half times the
/// average length, and no mask.
void fill_with_sequences(const Tensor& table, const Problem& problem) {
  const fusion::Anchor& anchor = problem.anchor();
  const std::int64_t count = problem.typical(anchor.sequences);
  const std::int64_t rows = problem.typical(problem.kernel().row().extent());
  auto* entry = table.data<std::int64_t>();
  for (std::int64_t i = 0, start = 0; i < count; ++i) {
    const std::int64_t length = std::min({ceil_div(rows * (count + 2 * i + 1), 2 * count * count),
                                          problem.typical(anchor.keys), rows - start});
    entry = std::ranges::copy(Sizes{start, length, 0}, entry).out;
    start += length;
  }
}

/// A band along the diagonal, so that a long problem takes no longer to time than it would to run.
void fill_with_band(const Tensor& table, const fusion::ScoreRule& rule, const Problem& problem) {
  constexpr std::array kStates{1, 2, 2, 1};
  const std::int64_t rows =
      problem.typical(max(ceil_div(rule.query.extent(), rule.block_queries), 1));
  const std::int64_t columns =
      problem.typical(max(ceil_div(rule.key.extent(), rule.block_keys), 1));
  for (std::int64_t i = 0; i < table.numel(); ++i) {
    const std::int64_t distance = i / columns % rows - i % columns;
    table.data<std::int32_t>()[i] =
        distance >= 0 && distance < std::ssize(kStates) ? kStates.at(distance) : 0;
  }
}

/// As in a mixture of experts: sorted, and evenly spread.
void fill_with_routes(const Tensor& tensor, std::int64_t matrices) {
  for (std::int64_t i = 0; i < tensor.numel(); ++i)
    write_element(tensor.raw_data(), tensor.dtype(), i, i * matrices / tensor.numel());
}

/// Configs may add in another order, so floats need only be close, on the scale of the buffer.
template <class Read>
bool floats_agree(std::int64_t count, double tolerance, const Read& read) {
  double scale = 0;
  double worst = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto [actual, expected] = read(i);
    if (std::isfinite(actual) && std::isfinite(expected)) {
      scale = std::max(scale, std::fabs(expected));
      worst = std::max(worst, std::fabs(actual - expected));
    } else if (actual != expected && !(std::isnan(actual) && std::isnan(expected))) {
      return false;
    }
  }
  return worst <= tolerance * scale;
}

bool agree(const Tensor& actual, const Tensor& expected, double single_tolerance) {
  const DType dtype = actual.dtype();
  if (std::memcmp(actual.raw_data(), expected.raw_data(), byte_count(actual)) == 0) return true;
  if (dtype == DType::f32) {
    return floats_agree(actual.numel(), single_tolerance,
                        [a = actual.data(), e = expected.data()](auto i) {
                          return std::pair<double, double>(a[i], e[i]);
                        });
  }
  return is_float(dtype) &&
         floats_agree(actual.numel(), is_half(dtype) ? 1e-2 : 1e-10, [&](auto i) {
           return std::pair(as_double(read_element(actual.raw_data(), dtype, i)),
                            as_double(read_element(expected.raw_data(), dtype, i)));
         });
}

/// Where sums differ in their last bits, what is quantised from them may round the other way.
bool are_neighbours(const Tensor& actual, const Tensor& expected) {
  return std::ranges::all_of(std::views::iota(std::int64_t{0}, actual.numel()), [&](auto i) {
    return std::fabs(as_double(read_element(actual.raw_data(), actual.dtype(), i)) -
                     as_double(read_element(expected.raw_data(), expected.dtype(), i))) <= 1;
  });
}

double quartile(std::vector<double> samples, std::size_t which) {
  std::ranges::sort(samples);
  return samples[samples.size() * which / 4];
}

/// A variant counts as faster only if it wins three turns in four.
double typical_ratio(const std::vector<double>& ratios) {
  return quartile(ratios, 3) < 1 ? quartile(ratios, 2) : std::max(quartile(ratios, 2), 1.0);
}

}  // namespace

TestBench::TestBench(const Problem& problem, const ReadyKernel& trusted) : problem_(problem) {
  std::vector<std::size_t> cold;
  std::int64_t cold_bytes = 0;
  for (const auto& [role, dtype, elements] : problem.kernel().buffers) {
    if (role == Role::local) break;
    const std::size_t i = buffers_.size();
    const Tensor tensor =
        Tensor::empty({std::max<std::int64_t>(problem.typical(elements), 0)}, dtype);
    if (role == Role::output) outputs_.push_back(i);
    const auto& anchor = problem.kernel().anchor;
    const bool is_factor =
        anchor && std::ranges::count(anchor->operands, i, &fusion::Anchor::Matrix::buffer) > 0;
    if (role == Role::input) fill_with_noise(tensor, i + 1, is_factor);
    if (anchor && anchor->is_packed() && std::cmp_equal(anchor->operands.back().buffer, i))
      fill_with_sequences(tensor, problem);
    if (anchor && anchor->rule && anchor->rule->block_keys != 0 &&
        std::cmp_equal(anchor->operands.back().buffer, i))
      fill_with_band(tensor, *anchor->rule, problem);
    if (anchor && anchor->is_routed() && std::cmp_equal(anchor->operands[2].buffer, i))
      fill_with_routes(tensor, anchor->route.extent().constant());
    buffers_.push_back({tensor.to(problem.target.device)});
    if (problem.inputs_are_cold && problem.planned.is_plan_input[i]) {
      cold.push_back(i);
      cold_bytes += byte_count(tensor);
    }
  }
  constexpr std::int64_t kMostCopies = 128;
  const std::int64_t copies = std::min(
      std::min(4 * problem.target.l3_bytes, kMostColdBytes) / (cold_bytes + 1) + 1, kMostCopies);
  for (const std::size_t i : cold) {
    while (std::ssize(buffers_[i]) < copies) buffers_[i].push_back(buffers_[i][0].clone());
  }
  compute(trusted);
  for (const std::size_t i : outputs_) expected_.push_back(buffers_[i][0].clone().to({}));
}

std::int64_t TestBench::bytes_needed(const Problem& problem) {
  std::int64_t bytes = 0;
  for (const auto& [role, dtype, elements] : problem.kernel().buffers) {
    bytes += problem.typical(elements) * bytes_of(dtype) * (role == Role::output ? 2 : 1);
  }
  return bytes;
}

bool TestBench::gives_right_answer(const ReadyKernel& variant) {
  try {
    compute(variant);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {
    if (variant.division.on_gpu.products.empty()) throw;
    return false;  // The library has no way to do it.
  }
  // Configs round to TF32, or round attention's weights to 16 bits, each in their own way.
  const auto& anchor = problem_.kernel().anchor;
  const bool has_softmax =
      anchor && (anchor->op == ir::Op::attention || anchor->op == ir::Op::flex_attention);
  const bool rounds = anchor && (has_softmax ? is_half(operand_dtype(problem_.kernel(), 0))
                                             : problem_.target.has("+tf32"));
  const double tolerance = rounds ? 1e-2 : 1e-4;
  return std::ranges::equal(outputs_, expected_, [&](std::size_t i, const Tensor& expected) {
    const Tensor actual = buffers_[i][0].to({});
    return agree(actual, expected, tolerance) ||
           (problem_.kernel().has(fusion::Instruction::Kind::hadamard) &&
            !is_float(actual.dtype()) && are_neighbours(actual, expected));
  });
}

std::vector<double> TestBench::race(const std::vector<ReadyKernel>& variants, double budget) {
  constexpr double kShortestSample = 3e-4;
  constexpr int kFewestRounds = 3;
  constexpr double kHopeless = 1.1;  // A variant that is always this much slower drops out.
  constexpr double kSteady = 1.02;   // Turns that differ by more than this were disturbed.
  Team team(problem_.threads);
  run(team, variants[0], 1);  // Wakes the workers.
  const double once = std::max(run(team, variants[0], 1), 1e-7);
  const Benchmarker& benchmarker = benchmarker_of(problem_.target);
  const auto wanted = static_cast<int>(std::ceil(kShortestSample / once));
  const int launches = std::min(wanted, benchmarker.most_launches);
  const int rounds = std::clamp(static_cast<int>(budget / (wanted * once)), kFewestRounds,
                                benchmarker.most_rounds);

  std::vector<double> incumbent;
  std::vector<std::vector<double>> ratios(variants.size(), {1.0});
  for (int round = 0; round < rounds; ++round) {
    poll_interruption();
    double before = run(team, variants[0], launches);
    incumbent.push_back(before);
    for (std::size_t i = 1; i < variants.size(); ++i) {
      if (round == 0) ratios[i].clear();
      if (round >= 2 && std::ranges::min(ratios[i]) > kHopeless) continue;
      const double seconds = run(team, variants[i], launches);
      const double after = run(team, variants[0], launches);
      // It is timed against the mean of the incumbent's turns before and after it. If one of those
      // was disturbed the other counts, or any variant would seem to win.
      ratios[i].push_back(seconds /
                          std::min((before + after) / 2, kSteady * std::min(before, after)));
      before = after;
    }
  }
  std::vector<double> seconds;
  seconds.reserve(variants.size());
  for (const auto& ratio : ratios) seconds.push_back(typical_ratio(ratio) * quartile(incumbent, 2));
  return seconds;
}

void TestBench::compute(const ReadyKernel& variant) {
  // All bits set is NaN, so an element that is never written shows.
  for (const std::size_t i : outputs_) fill_bytes(buffers_[i][0], 0xFF);
  Team team(problem_.threads);
  run(team, variant, 1);
}

double TestBench::run(Team& team, const ReadyKernel& variant, int launches) {
  const Sizes& sizes = problem_.planned.typical_sizes;
  std::vector<void*> addresses(buffers_.size());
  const auto next_buffers = [&]() -> const std::vector<void*>& {
    for (std::size_t i = 0; i < buffers_.size(); ++i)
      addresses[i] = buffers_[i][turn_ % buffers_[i].size()].raw_data();
    ++turn_;
    return addresses;
  };
  // Noise can be a bad index or a zero divisor, which a kernel survives.
  return benchmarker_of(problem_.target)
      .time(problem_.target.device, team,
            {variant.code, evaluate(variant.division, bind_size_parameters(sizes)), sizes,
             next_buffers, launches});
}

}  // namespace tilestitch::autotune
