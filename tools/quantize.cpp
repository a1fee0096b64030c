#include "serving/quantize/quantize.h"

#include "serving/loaded_program.h"
#include "tools/inputs.h"

namespace tilestitch::tools {

void quantize(const EntryArguments& which, const QuantizeArguments& arguments,
              const Options& options) {
  quantization::Request request{.entry = which.entry, .max_error = arguments.max_error};
  if (!arguments.inputs.empty()) {
    const detail::LoadedProgram program(which.path, {.target = "host"});
    request.samples = samples_for(program.entry(which.entry), arguments.inputs);
  }
  for (const std::string& it : arguments.inputs) {
    expect_distinct_files(files_of_program(arguments.destination),
                          {{"a sample", parse_input(it).path}});
  }
  fmt::print("{}\n", quantization::quantize(which.path, arguments.destination, request, options));
}

}  // namespace tilestitch::tools
