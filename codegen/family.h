#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codegen/problem.h"
#include "codegen/source.h"

namespace tilestitch::codegen {

class Config;

/// One way to run some kernels on one back end, such as a tiled product or flash attention. A
/// family is one file, and its back end's generator.cpp lists it.
struct Family {
  bool (*accepts)(const Problem& problem);
  /// Every config worth considering. Each is correct at any sizes, not only the typical ones.
  std::vector<Config> (*space)(const Problem& problem);
  /// A vendor's library has no cost model. Only a measurement chooses it, but it is the first to
  /// get one.
  bool is_library = false;
};

/// A setting that a search can change by itself.
struct Knob {
  std::string_view name;
  std::int64_t value = 0;
  /// If not, a config that spills registers would spill with any value of it.
  bool affects_registers = true;

  bool operator==(const Knob&) const = default;
};
using Knobs = std::vector<Knob>;

/// The search measures each value of this knob, however slow the cost model takes it to be.
constexpr std::string_view kEngineKnob = "engine";

/// The sides of a tile only change together, so they are the value of one knob.
constexpr std::int64_t sides(std::int64_t rows, std::int64_t columns) {
  return rows << 16 | columns;
}

/// A family's own struct of tile sizes, and the four functions that it defines for it.
template <class T>
concept Tiling = requires(const T& tiling, const Problem& problem) {
  // One word, such as "tile=6x4,block=128x64x768", which tuning records know it by.
  { name_of(tiling) } -> std::convertible_to<std::string>;
  { knobs_of(tiling) } -> std::same_as<Knobs>;
  // Of one launch. Good enough to rank configs and kernels, and for nothing else.
  { cycles_of(problem, tiling) } -> std::same_as<double>;
  { source_of(problem.kernel(), tiling, problem.target) } -> std::same_as<Source>;
};

/// Any family's tiling. It changes the speed of a kernel, and its result only as docs/numerics.md
/// allows.
class Config {
 public:
  template <Tiling T>
  explicit Config(T tiling) : tiling_(std::make_shared<Holder<T>>(std::move(tiling))) {}

  const Family* family = nullptr;  ///< config_space() sets it.

  Knobs knobs() const { return tiling_->knobs(); }
  std::optional<std::int64_t> knob(std::string_view name) const {
    for (const Knob& it : knobs()) {
      if (it.name == name) return it.value;
    }
    return std::nullopt;
  }
  double cycles(const Problem& problem) const { return tiling_->cycles(problem); }
  Source emit(const fusion::Kernel& kernel, const Target& target) const {
    return tiling_->emit(kernel, target);
  }
  friend std::string to_string(const Config& config) { return config.tiling_->name(); }
  /// Configs are equal if they are copies of one.
  bool operator==(const Config&) const = default;

 private:
  struct Erased {
    virtual ~Erased() = default;
    virtual std::string name() const = 0;
    virtual Knobs knobs() const = 0;
    virtual double cycles(const Problem& problem) const = 0;
    virtual Source emit(const fusion::Kernel& kernel, const Target& target) const = 0;
  };

  template <class T>
  struct Holder final : Erased {
    explicit Holder(T given) : tiling(std::move(given)) {}
    std::string name() const override { return name_of(tiling); }
    Knobs knobs() const override { return knobs_of(tiling); }
    double cycles(const Problem& problem) const override { return cycles_of(problem, tiling); }
    Source emit(const fusion::Kernel& kernel, const Target& target) const override {
      return source_of(kernel, tiling, target);
    }
    T tiling;
  };

  std::shared_ptr<const Erased> tiling_;
};

/// A part of a tiling's name, or nothing if the setting has its plain value.
inline std::string unless_plain(std::string_view name, int value, int plain) {
  return value == plain ? "" : "," + std::string(name) + "=" + std::to_string(value);
}

}  // namespace tilestitch::codegen
