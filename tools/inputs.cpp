#include "tools/inputs.h"

#include <algorithm>
#include <random>

#include "base/check.h"
#include "base/file_formats.h"
#include "formats/npy.h"
#include "tools/dims.h"

namespace tilestitch::tools {
namespace {

/// Adds what one --input holds.
void read_input(const std::string& flag, const Words& names, formats::NamedTensors& given) {
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    if (std::ranges::count(names, name) == 0)
      fail("there is no input '{}'; the inputs are: {}", name, join(names));
    if (!given.emplace(name, tensor).second)
      fail("the input '{}' is given twice; the inputs are: {}", name, join(names));
  };
  const auto [input, file] = parse_input(flag);
  if (!input.empty()) {
    add(input, formats::read_npy(file));
  } else if (file.ends_with(".safetensors") ||
             looks_like(load_file(file).view, FileFormat::safetensors)) {
    for (const auto& [name, tensor] : formats::read_safetensors(file)) add(name, tensor.clone());
  } else {
    const auto next = std::ranges::find_if(names, [&](auto& it) { return !given.contains(it); });
    if (next == names.end()) fail("'{}' is one too many for the inputs: {}", file, join(names));
    add(*next, formats::read_npy(file));
  }
}

Words argument_names(const EntryPoint& entry) {
  Words names;
  for (const ir::Value& it : entry.signature().arguments()) names.push_back(name_of(it));
  return names;
}

/// Integers are 0 or 1, which suits indices and masks alike.
Tensor random_tensor(const Sizes& shape, DType dtype, std::mt19937& generator) {
  Tensor tensor = Tensor::empty(shape, dtype);
  std::normal_distribution<double> normal;
  for (std::int64_t i = 0; i < tensor.numel(); ++i) {
    const double number = normal(generator);
    write_element(tensor.raw_data(), dtype, i, is_float(dtype) ? number : number > 0 ? 1.0 : 0.0);
  }
  return tensor;
}

}  // namespace

NamedPath parse_input(const std::string& flag) {
  const std::size_t equals = flag.find('=');
  if (equals == std::string::npos || std::filesystem::exists(flag)) return {"", flag};
  return {flag.substr(0, equals), flag.substr(equals + 1)};
}

std::vector<Tensor> inputs_for(const EntryPoint& entry, const Words& files, const Words& dims) {
  const std::vector<ir::Value>& arguments = entry.signature().arguments();
  const Words names = argument_names(entry);
  formats::NamedTensors given;
  for (const std::string& flag : files) read_input(flag, names, given);

  Bindings symbols = single_sizes(dims, entry.graph());
  std::vector<Tensor> known;
  known.reserve(names.size());
  for (const std::string& name : names)
    known.push_back(given.contains(name) ? given.at(name) : Tensor());
  for (const auto& [name, size] : entry.signature().infer(known)) {
    if (parse_dims(dims).contains(name) && symbols[name] != size)
      fail("--dim says {}={}, but the inputs have {}", name, symbols[name], size);
    symbols[name] = size;
  }
  if (given.size() < arguments.size()) entry.signature().expect_allowed(symbols);
  std::mt19937 generator(0);
  std::vector<Tensor> inputs;
  for (const ir::Value& it : arguments) {
    if (given.contains(name_of(it))) {
      inputs.push_back(given.at(name_of(it)));
    } else if (it.node->has("size")) {
      inputs.push_back(Tensor::from({}, Sizes{it.node->get<Sym>("size").evaluate(symbols)}));
    } else {
      inputs.push_back(random_tensor(evaluate(it.shape(), symbols), it.dtype(), generator));
    }
  }
  return inputs;
}

std::vector<std::vector<Tensor>> samples_for(const EntryPoint& entry, const Words& files) {
  Words names = argument_names(entry);
  std::vector<std::vector<Tensor>> samples;
  formats::NamedTensors given;
  for (const std::string& flag : files) {
    read_input(flag, names, given);
    if (given.size() < names.size()) continue;
    samples.emplace_back();
    for (const std::string& name : names) samples.back().push_back(given.at(name));
    given.clear();
  }
  if (given.empty()) return samples;
  std::erase_if(names, [&](const std::string& it) { return given.contains(it); });
  fail("sample {} needs an --input for: {}", samples.size() + 1, join(names));
}

}  // namespace tilestitch::tools
