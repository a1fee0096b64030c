// Continues a text with the program that export_smollm2.py saves. Token ids go in and come out.
#include <tilestitch/tilestitch.h>

#include <chrono>
#include <iostream>
#include <string>
#include <vector>

namespace ts = tilestitch;

namespace {

void generate(const std::string& path, int count, const std::vector<std::int64_t>& prompt) {
  const ts::Program model = ts::load(path);
  const ts::Program prefill = model.entry("prefill");
  const ts::Program decode = model.entry("decode");
  model.preload();

  const ts::State text = model.new_state();  // A service makes one for each conversation.
  std::int64_t id = 0;
  const ts::Tensor token = ts::Tensor::borrow(&id, ts::DType::i64, {1, 1});
  prefill.run({ts::Tensor::from({1, std::ssize(prompt)}, prompt)}, text, {token});
  std::cout << id << std::flush;

  const auto start = std::chrono::steady_clock::now();
  for (int made = 1; made < count; ++made) {
    decode.run({token}, text, {token});
    std::cout << ' ' << id << std::flush;
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << '\n';
  std::cerr << (count - 1) / time.count() << " tokens a second\n";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: generate MODEL.tsg COUNT ID...\n";
    return 2;
  }
  try {
    std::vector<std::int64_t> prompt;
    for (int i = 3; i < argc; ++i) prompt.push_back(std::stoll(argv[i]));
    generate(argv[1], std::stoi(argv[2]), prompt);
  } catch (const std::exception& error) {
    std::cerr << "generate: " << error.what() << '\n';
    return 1;
  }
}
