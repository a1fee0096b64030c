#pragma once

#include <filesystem>
#include <memory>

#include "base/settings.h"
#include "compiler/ir/text.h"
#include "serving/program_file.h"
#include "tools/commands.h"

namespace tilestitch::tools {

/// One entry point of one graph, at one set of sizes, for one target.
struct Job {
  std::filesystem::path path;
  std::shared_ptr<const ProgramFile> file;
  std::shared_ptr<const ir::Entry> entry;
  Bindings sizes;  ///< Those that were asked for. The others are the graph's typical ones.
  Settings settings;
  bool is_recorded = false;      ///< See GraphRequest.
  bool level_was_given = false;  ///< Whether a flag or the manifest asked for a level of tuning.
  std::optional<std::int64_t> rank{};  ///< With a mesh, the rank whose graph `entry` is.
};

/// "model.tsg decode batch=8 for x86-64-v3"
std::string to_string(const Job& job);

/// Reads every file first, so that a mistake shows before any time is spent.
std::vector<Job> jobs_for(const WarmArguments& arguments, const Options& options);

}  // namespace tilestitch::tools
