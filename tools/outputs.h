#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "tools/commands.h"

// Where the command's results go.
namespace tilestitch::tools {

/// A path, and the flag or the words that a message calls it by. An empty path was not given.
struct NamedPath {
  std::string name;
  std::string path;
};

/// A program's graph and its weights.
std::vector<NamedPath> files_of_program(const std::string& path);

/// Refuses an output that is one of the inputs, or another output.
void expect_distinct_files(const std::vector<NamedPath>& outputs, std::vector<NamedPath> inputs);

/// Where the text for people goes: standard output, unless one of these files goes there.
std::FILE* stream_for_messages(const Words& outputs);

/// Keeps any file that the command opens from taking the number of a closed standard stream.
void reserve_standard_streams();
/// Throws UserError with the cause unless standard output has taken all that was printed.
void finish_standard_output();

}  // namespace tilestitch::tools
