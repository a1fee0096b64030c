#pragma once

#include <list>

#include "serving/entries_for_calls.h"

namespace tilestitch::detail {

/// What the entry points of a Program share.
class LoadedProgram {
 public:
  LoadedProgram(const std::filesystem::path& path, const Options& options);

  static const LoadedProgram& of(const Program& program) { return *program.loaded_; }

  const std::list<EntryPoint>& entries() const { return entries_; }
  /// An empty name means "main", or the only one.
  const EntryPoint& entry(const std::string& name) const;
  std::vector<Tensor> run(const std::string& name, const std::vector<Tensor>& arguments,
                          const State& state, const std::vector<Tensor>& outputs) const;
  void preload() const;
  State new_state() const;
  /// Of the graph and the weights as they were loaded. It reads every weight.
  Digest content_digest() const;

 private:
  Settings settings_;
  Device device_;
  Digest text_digest_;
  formats::NamedTensors weights_;
  std::map<std::string, ir::Value> state_;
  FrozenWeights frozen_;
  std::list<EntryPoint> entries_;
  std::optional<EntriesForCalls> for_calls_;
  bool has_only_interface_ = false;
};

/// Loaded programs are frozen, unless the caller says otherwise.
Settings settings_for_loading(Options options, Settings defaults = {});

}  // namespace tilestitch::detail
