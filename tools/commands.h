#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tilestitch/options.h"

// The subcommands. Those that can find a fault without throwing return the exit status.
namespace tilestitch::tools {

using Words = std::vector<std::string>;

/// The whole command, with the arguments of main().
int execute(int argc, const char* const* argv);

struct MeshArguments {
  std::string shape;
  Words placed;
};

struct WarmArguments {
  MeshArguments mesh;
  Words paths;
  Words dims;
  Words targets;
  std::string budget;
  bool check = false;
  bool json = false;
};
int warm(const WarmArguments& arguments, const Options& options);

/// One entry point of a graph, at some sizes.
struct EntryArguments {
  std::string path;
  std::string entry;
  Words dims;
};

struct RunArguments {
  Words inputs;
  std::string output;
  int repeat = 0;
  bool profile = false;
  std::string trace;
  std::string json;
};
void run(const EntryArguments& which, const RunArguments& arguments, const Options& options);

struct QuantizeArguments {
  std::string destination;
  Words inputs;
  std::optional<double> max_error;
};
void quantize(const EntryArguments& which, const QuantizeArguments& arguments,
              const Options& options);

void explain(const EntryArguments& which, const MeshArguments& mesh, const std::string& picture,
             const Options& options);

void info(const Options& options);

void list_cache(const Options& options);
int verify_cache(bool removes, const Options& options);
void prune_cache_to(std::optional<int> mebibytes, const Options& options);
void pack_cache(const std::string& path, bool with_weights, const Options& options);
void unpack_cache(const std::string& path, const Options& options);
/// "120 entries, 3.4 MiB"
std::string cache_totals(const std::string& folder);

}  // namespace tilestitch::tools
