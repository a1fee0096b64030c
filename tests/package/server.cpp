// Serves a saved program, without a compiler.
#include <tilestitch/tilestitch.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const tilestitch::Program program = tilestitch::load(argv[1]);
  const tilestitch::Tensor result = program(tilestitch::Tensor::from({1, 2}, {1, 2}))[0];
  for (const float value : result.to_vector()) std::cout << value << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
