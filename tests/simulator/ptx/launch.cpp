#include "ptx/launch.h"

#include <utility>

#include "ptx/warp.h"

namespace simulator {
namespace {

constexpr double kLaunchNanoseconds = 2000;
constexpr size_t kPerLaneSpecials = 4;

u32 last_block_number = 0;

/// Kept between launches, because fresh pages would cost more than most test kernels do.
std::byte* register_space(size_t bytes) {
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  static auto& lines = *new std::vector<Line>;
  lines.resize(std::max(lines.size(), bytes / sizeof(Line) + 1));
  return lines.data()->bytes.data();
}

void broadcast(const Warp& warp, const Preset& preset, u64 value) {
  if (preset.bytes == 8) {
    std::fill_n(warp.row<u64>(preset.slot), kLanes, value);
  } else {
    std::fill_n(warp.row<u32>(preset.slot), kLanes, u32(value));
  }
}

/// Visits 0 to count - 1 from a seeded start, upwards or downwards.
class Order {
 public:
  explicit Order(u64 count)
      : count_(count),
        start_(machine().random() % count),
        is_rising_(machine().random() % 2 == 0) {}
  u64 operator[](u64 i) const { return (start_ + (is_rising_ ? i : count_ - i)) % count_; }

 private:
  u64 count_;
  u64 start_;
  bool is_rising_;
};

class Grid {
 public:
  Grid(const Kernel& kernel, const Launch& launch, const Gpu& gpu)
      : kernel_(kernel),
        launch_(launch),
        block_{kernel, gpu, launch.arguments,
               SharedMemory(kernel, launch.dynamic_shared_bytes, u32(launch.block.count()))},
        warps_((launch.block.count() + kLanes - 1) / kLanes) {
    // Without barriers each warp ends before the next begins, and one file of registers serves all.
    const size_t files = kernel.has_barrier || kernel.has_signals ? warps_.size() : 1;
    std::byte* registers = register_space(files * kernel.register_bytes);
    for (size_t i = 0; i < warps_.size(); ++i) {
      warps_[i] = {&block_, registers + i % files * kernel.register_bytes, u32(i * kLanes)};
      warps_[i].local.resize(size_t{kLanes} * kernel.local_bytes);
      if (i < files) fill_uniform_registers(warps_[i]);
    }
    for (u32 thread = 0; thread < warps_.size() * kLanes; ++thread) {
      const auto [x, y, z] = launch.block.at(thread);
      const std::array<u32, kPerLaneSpecials> values = {x, y, z, thread % kLanes};
      for (size_t i = 0; i < kPerLaneSpecials; ++i) per_lane_[i].push_back(values[i]);
    }
    block_.order.first = last_block_number + 1;
  }

  /// Returns how many instructions the warps executed.
  u64 run() {
    u64 instructions = 0;
    const Order order(launch_.grid.count());
    for (u64 i = 0; i < launch_.grid.count(); ++i) {
      index_ = launch_.grid.at(order[i]);
      run_block();
      instructions += std::exchange(block_.instructions, 0);
    }
    return instructions;
  }

  std::string whereabouts(const Program& program) const {
    return join("\n  in block (", index_.x, ", ", index_.y, ", ", index_.z, "), warp ",
                running_->first_thread / kLanes, ", at ", program.quote(running_->current->line));
  }

 private:
  void fill_uniform_registers(const Warp& warp) const {
    for (const Preset& constant : kernel_.constants) broadcast(warp, constant, constant.value);
    for (const Preset& argument : kernel_.arguments) {
      u64 value = 0;
      std::memcpy(&value, &launch_.arguments[argument.value], argument.bytes);
      broadcast(warp, argument, value);
    }
  }

  void begin_warp(Warp& warp) const {
    const u64 threads = launch_.block.count() - warp.first_thread;
    warp.live = threads >= kLanes ? kAllLanes : (1U << threads) - 1;
    warp.paths = {{0, warp.live, false}};
    warp.copies.clear();
    if (kernel_.needs_sm_90a) warp.member = GroupMember(kernel_, launch_.registers);
    poison(warp.local.data(), warp.local.size());
    const auto& [grid, block, shared_bytes, arguments, registers] = launch_;
    const std::array uniform = {block.x,  block.y, block.z, index_.x, index_.y,
                                index_.z, grid.x,  grid.y,  grid.z,   shared_bytes};
    for (const Preset& special : kernel_.specials) {
      if (special.value < kPerLaneSpecials) {
        std::copy_n(&per_lane_[special.value][warp.first_thread], kLanes,
                    warp.row<u32>(special.slot));
      } else {
        broadcast(warp, special, uniform[special.value - kPerLaneSpecials]);
      }
    }
  }

  void run_block() {
    block_.shared.begin_block();
    block_.order.current = ++last_block_number;
    block_.order.has_used_atomic = false;
    block_.order.has_fenced.push_back(false);
    block_.signals = {};
    for (bool is_first = true; run_to_barrier(is_first); is_first = false) {
      block_.shared.sync_block();
      block_.counted = std::exchange(block_.counting, {});
    }
    block_.signals.check_at_end();
    if (kernel_.needs_sm_90a) check_groups_at_end(warps_);
  }

  /// Returns false when all warps have ended instead.
  bool run_to_barrier(bool is_first) {
    const Instruction* barrier = nullptr;
    for (bool is_fresh = true;; is_fresh = false) {
      const u64 events = block_.signals.events;
      const Order order(warps_.size());
      for (size_t i = 0; i < warps_.size(); ++i) {
        if (!is_fresh && warps_[order[i]].awaited.empty()) continue;
        running_ = &warps_[order[i]];
        if (is_first && is_fresh) begin_warp(*running_);
        run_warp(*running_);
        if (running_->live == 0 || !running_->awaited.empty()) continue;
        if (barrier && barrier != running_->current) {
          fail(CUDA_ERROR_LAUNCH_FAILED, "divergent synchronisation: another warp is at the ",
               "barrier of PTX line ", barrier->line);
        }
        barrier = running_->current;
      }
      const auto is_held = [](const Warp& warp) { return !warp.awaited.empty(); };
      if (std::ranges::none_of(warps_, is_held)) return barrier != nullptr;
      if (block_.signals.events == events) report_hang();
    }
  }

  [[noreturn]] void report_hang() {
    std::string waits;
    for (Warp& warp : warps_) {
      if (warp.awaited.empty() || waits.find(warp.awaited) != std::string::npos) continue;
      waits += join("\n  warp ", warp.first_thread / kLanes, " waits for ", warp.awaited);
      running_ = &warp;
    }
    fail(CUDA_ERROR_LAUNCH_TIMEOUT, "the block hangs:", waits);
  }

  const Kernel& kernel_;
  const Launch& launch_;
  Block block_;
  std::vector<Warp> warps_;
  std::array<std::vector<u32>, kPerLaneSpecials> per_lane_;
  Extent index_ = {};
  Warp* running_ = nullptr;
};

}  // namespace

double run_kernel(const Program& program, const Kernel& kernel, const Launch& launch,
                  const Gpu& gpu) {
  Grid grid(kernel, launch, gpu);
  try {
    const u64 instructions = grid.run();
    machine().instructions += instructions;
    const u64 busy = std::min<u64>(launch.grid.count(), kMultiprocessors);
    return kLaunchNanoseconds + double(instructions) / double(busy);
  } catch (Violation& violation) {
    violation.text += grid.whereabouts(program);
    throw;
  }
}

}  // namespace simulator
