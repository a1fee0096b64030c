#include "codegen/generator.h"

#include "base/check.h"
#include "kernels/embedded.h"

namespace tilestitch::codegen {

const Generator& generator_of(const Target& target) {
  static constexpr ByBackend<Generator> kGenerators{TILESTITCH_BACKENDS};
  return kGenerators[static_cast<int>(target.backend)];
}

std::vector<Config> config_space(const Problem& problem) {
  std::vector<Config> space;
  for (const Family& family : generator_of(problem.target).families) {
    if (!family.accepts(problem)) continue;
    for (Config& config : family.space(problem))
      space.emplace_back(std::move(config)).family = &family;
  }
  ensure(!space.empty(), "no family of kernels accepts this one");
  return space;
}

Digest toolchain_digest(const Target& target) {
  static const Digest of_headers = digest({join(embedded_headers(), "", &EmbeddedHeader::text)});
  return digest({generator_of(target).compiler_identity(target), to_string(of_headers)});
}

}  // namespace tilestitch::codegen
