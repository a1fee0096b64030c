// PTX, decoded: what the parser makes and the interpreter runs.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "device/memory.h"

namespace simulator {

constexpr int kLanes = 32;
using Mask = u32;
constexpr Mask kAllLanes = ~Mask{0};

/// A register's offset in a warp's file. It has 4 or 8 bytes for each lane, or is one Mask.
/// Constants have registers too, so that instructions know only one kind of operand.
using Slot = u32;
/// Holds all ones: the guard of unguarded instructions, and the members of whole-warp ones.
constexpr Slot kOnes = 0;

enum class Space : u8 { generic, global, shared, local, parameter };

// Where the spaces lie among generic addresses. Constant tables are ordinary global memory.
constexpr int kWindowShift = 32;
constexpr u64 kSharedWindow = u64{0x2000'0001} << kWindowShift;
constexpr u64 kLocalWindow = u64{0x2000'0002} << kWindowShift;
constexpr u64 kParameterWindow = u64{0x2000'0003} << kWindowShift;
// The two parts of shared memory lie apart, so that overrunning either is seen.
constexpr u32 kStaticShared = 0x400;
constexpr u32 kDynamicShared = 0x100000;

enum class Flow : u8 {
  next,
  branch,
  exit,
  converge,  ///< Waits for the lanes in `members`.
  barrier,
  await,  ///< Its handler may hold the lanes up, and then runs again.
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Mask);

struct Instruction {
  Handler run = nullptr;
  Slot guard = kOnes;
  Mask guard_flip = 0;
  Flow flow = Flow::next;
  Space space = Space::generic;
  bool is_coherent = false;  ///< A volatile or scoped access, which does not race.
  bool is_watched = false;   ///< It touches a register that some wgmma has too.
  Slot members = kOnes;
  u32 line = 0;
  i32 immediate = 0;  ///< A branch's target, an address's offset, or a count.
  std::array<Slot, 14> slots = {};
};

/// A register that holds a value before the first instruction.
struct Preset {
  Slot slot;
  int bytes;
  u64 value;  ///< A constant, an offset among the parameters, or a special register's number.
};

struct Parameter {
  u32 offset;
  u32 size;
};

/// The operands of a wgmma that do not fit an Instruction.
struct GroupProduct {
  std::vector<Slot> sums;
  std::vector<Slot> left;  ///< Empty if A lies in shared memory.
  std::array<bool, 2> is_transposed = {};
  float sign = 1;
};

struct Kernel {
  std::string name;
  std::vector<Instruction> code;
  std::vector<Parameter> parameters;
  std::vector<Preset> constants;
  std::vector<Preset> arguments;
  std::vector<Preset> specials;
  std::vector<GroupProduct> products;
  u32 parameter_bytes = 0;
  u32 register_bytes = 0;
  u32 local_bytes = 0;
  u32 shared_bytes = 0;
  u32 dynamic_shared_start = kDynamicShared;  ///< Aligned no better than it is declared to be.
  u32 shared_grain = 16;  ///< The size of its narrowest access that may be to shared memory.
  u32 max_threads = kMaxBlockThreads;
  bool has_barrier = false;
  bool has_signals = false;  ///< Mbarriers, named barriers, or what needs them.
  bool needs_sm_90a = false;
};

constexpr std::array<std::string_view, 14> kSpecialRegisters = {
    "%tid.x",    "%tid.y",    "%tid.z",    "%laneid",           "%ntid.x",
    "%ntid.y",   "%ntid.z",   "%ctaid.x",  "%ctaid.y",          "%ctaid.z",
    "%nctaid.x", "%nctaid.y", "%nctaid.z", "%dynamic_smem_size"};

struct Program {
  std::string text;
  int arch = 0;
  bool is_for_one_arch = false;  ///< As with sm_90a.
  std::vector<Kernel> kernels;
  std::vector<Allocation*> variables;

  Program() = default;
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// The line's number and text, for a report.
  std::string quote(u32 line) const;
};

/// Puts the program's variables on the GPU. Fails on anything that it does not know.
std::shared_ptr<Program> parse_program(std::string text, Gpu& gpu);

}  // namespace simulator
