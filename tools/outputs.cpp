#include "tools/outputs.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/atomic_file.h"
#include "serving/program_file.h"

namespace tilestitch::tools {

std::vector<NamedPath> files_of_program(const std::string& path) {
  std::vector<NamedPath> files{{"the program's graph", path}};
  for (const auto& it : weight_files_of(path)) files.push_back({"the program's weights", it});
  return files;
}

void expect_distinct_files(const std::vector<NamedPath>& outputs, std::vector<NamedPath> inputs) {
  for (const NamedPath& output : outputs) {
    if (output.path.empty()) continue;
    for (const NamedPath& input : inputs) {
      if (is_same_file(output.path, input.path))
        fail("{} {}: that is {}, so choose another path", output.name, output.path, input.name);
    }
    if (!is_stream(output.path)) inputs.push_back({"where " + output.name + " goes", output.path});
  }
}

std::FILE* stream_for_messages(const Words& outputs) {
  const auto is_standard_output = [](const std::string& path) {
    struct stat file{};
    struct stat out{};
    return stat(path.c_str(), &file) == 0 && fstat(STDOUT_FILENO, &out) == 0 &&
           file.st_dev == out.st_dev && file.st_ino == out.st_ino && !S_ISCHR(out.st_mode);
  };
  return std::ranges::any_of(outputs, is_standard_output) ? stderr : stdout;
}

void reserve_standard_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // open() takes the lowest free number. With O_PATH, reads and writes fail as on a closed file.
    if (fcntl(number, F_GETFD) < 0) open("/", O_PATH);
  }
}

void finish_standard_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("{}", last_error());
}

}  // namespace tilestitch::tools
