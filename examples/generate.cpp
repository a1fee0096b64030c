// Continues a text with a saved generator. Token ids go in and come out.
#include <tilestitch/generator.h>

#include <chrono>
#include <iostream>
#include <string>

namespace ts = tilestitch;

namespace {

void generate(const std::string& path, int count, const ts::Tokens& prompt) {
  using Clock = std::chrono::steady_clock;
  const ts::Generator generator = ts::load_generator(path);
  int made = 0;
  Clock::time_point second;  // The first two tokens wait for their kernels to load.
  for (const auto& step : generator.generate({prompt}, {.max_new_tokens = count})) {
    std::cout << (made > 0 ? " " : "") << *step[0] << std::flush;
    if (++made == 2) second = Clock::now();
  }
  const std::chrono::duration<double> time = Clock::now() - second;
  std::cout << '\n';
  if (made > 2) std::cerr << (made - 2) / time.count() << " tokens a second\n";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: generate MODEL.tsg COUNT ID...\n";
    return 2;
  }
  try {
    ts::Tokens prompt;
    for (int i = 3; i < argc; ++i) prompt.push_back(std::stoll(argv[i]));
    generate(argv[1], std::stoi(argv[2]), prompt);
  } catch (const std::exception& error) {
    std::cerr << "generate: " << error.what() << '\n';
    return 1;
  }
}
