#include "tests/fuzz/readers.h"

#include <sys/mman.h>
#include <unistd.h>

#include "autotune/record.h"
#include "base/check.h"
#include "driver/archive.h"
#include "driver/pipeline.h"
#include "driver/plan_cache.h"
#include "formats/npy.h"
#include "frontends/onnx/import.h"
#include "runtime/cache/bundle.h"
#include "serving/program_file.h"
#include "serving/signature.h"
#include "tests/fuzz/onnx_examples.h"
#include "tests/support/data.h"
#include "tests/support/random_graph.h"
#include "tools/manifest.h"

namespace tilestitch::test {
namespace {

using Files = std::vector<std::string>;

constexpr const char* kSteps = R"(tilestitch graph 1
entry "steps"
symbol n = 4
symbol k = 2 measured
guard n <= 19
%x = input() name="x\22" strides=[1] : f32[n]
%c = constant() data={1, 0} : i64[2]
%s = reduce(%c) axes=[0] with="add" : i64[1]
%r = reshape(%s) : i64[]
measure(%r) binds=[k]
%t = cast(%r) : bool[] @ "cast" "cast_1" "scope" "file:1"
check(%t) message="no"
%y = cond(%t, %x) else=(
  symbol n = 4
  %a = input() strides=[1] : f32[n]
  return(%a)
) then=(
  symbol n = 4
  %a = input() strides=[1] : f32[n]
  %b = neg(%a) : f32[n]
  return(%b)
) : f32[n]
%i = iota() : i64[min(k, floor_div(n + 1, 2))]
update(%x, %y)
return(%i)

entry "other"
%x = input() strides=[2, 1] : bf16[2, 2]
%y = strided(%x) offset=1 strides=[1] : bf16[3]
return(%y)
)";

/// The path of a file in memory that holds the bytes, until the next call.
std::string as_file(std::string_view bytes) {
  static const int file = memfd_create("input", MFD_CLOEXEC);
  ensure(
      ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
      "cannot write");
  return fmt::format("/proc/self/fd/{}", file);
}

template <class Write>
std::string written_by(const Write& write) {
  const TemporaryFolder folder;
  write(folder.path() + "/file");
  return read_file(folder.path() + "/file");
}

template <class Refusal = UserError, class Read>
bool is_accepted(const Read& read) {
  try {
    read();
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

Planned planned(const Graph& graph) {
  Dump none("");
  return run_pipeline(graph, {.freezes = true}, find_target("x86-64-v3"), none, nullptr);
}

bool accepts_graph(std::string_view bytes) {
  std::vector<ir::Entry> entries;
  if (!is_accepted([&] { entries = ir::parse_entries(bytes); })) return false;
  const std::string text = ir::print_entries(entries);
  ensure(ir::print_entries(ir::parse_entries(text)) == text, "a graph does not read back");
  // What is read goes on through the passes, which may refuse it but must survive it.
  is_accepted<Error>([&] {
    for (const ir::Entry& entry : ProgramFile(as_file(bytes), Precision::bf16).entries) {
      const Signature signature(entry.graph);
      planned(entry.graph);
    }
  });
  return true;
}

Files graphs() {
  Files all{kSteps};
  for (unsigned seed = 0; seed < 200; ++seed) {
    const std::string text = to_string(random_graph(seed, seed % 2 == 0, true));
    if (text.size() < 2000) all.push_back(text);
  }
  return all;
}

bool accepts_onnx(std::string_view bytes) {
  std::optional<onnx::Imported> imported;
  const auto import = [&] {
    imported = onnx::import_model(onnx::read_model(as_file(bytes), {bytes, nullptr}));
  };
  if (!is_accepted(import)) return false;
  // The passes take far longer than the import, so only a share of the inputs goes on to them.
  if (digest({bytes}).bytes[0] % 32 == 0)
    is_accepted<Error>([&] { planned(as_loaded(std::move(imported->graph))); });
  return true;
}

Tensor counting(const Sizes& shape, DType dtype) {
  Tensor tensor = Tensor::empty(shape, dtype);
  for (std::int64_t i = 0; i < tensor.numel(); ++i) write_element(tensor.raw_data(), dtype, i, i);
  return tensor;
}

bool accepts_safetensors(std::string_view bytes) {
  return is_accepted([&] {
    for (const auto& [name, tensor] : formats::read_safetensors(as_file(bytes)))
      elements_of(tensor);
  });
}

Files safetensors_files() {
  return {written_by([](const std::string& path) {
    AtomicFile file(path);
    formats::write_safetensors(file, {{"a", counting({2, 3}, DType::bf16)},
                                      {"b", counting({}, DType::f64)},
                                      {"c", counting({0, 5}, DType::boolean)}});
    file.publish();
  })};
}

bool accepts_npy(std::string_view bytes) {
  return is_accepted([&] { elements_of(formats::read_npy(as_file(bytes))); });
}

Files npy_files() {
  Files all;
  for (const Tensor& it :
       {counting({2, 3}, DType::f32), counting({}, DType::u8), counting({0, 2}, DType::i64)}) {
    all.push_back(written_by([&](const std::string& path) { formats::write_npy(path, it); }));
  }
  all.push_back(all[0]);
  all.back().replace(all[0].find("False"), 5, "True ");
  return all;
}

bool accepts_manifest(std::string_view bytes) {
  return is_accepted([&] { tools::read_manifest(as_file(bytes)); });
}

Files manifests() {
  return {R"(version = 1
[[graph]]
path = "a.tsg"
dims = { batch = [1, "2..64", "3..9:2"], length = "1,8" }
targets = ["host", "x86-64-v3"]
tune = "full"
[[graph]]
path = "b.tsg"
freeze = false
recorded = true
dims.n = 4
)"};
}

/// A fuzzer cannot forge a checksum, so the contents are read without one too.
bool accepts_entry(std::string_view bytes) {
  parse_entry_name(bytes);
  describe_plan_entry(bytes);
  const bool is_whole = content_of({}, {bytes, nullptr}).has_value();
  const bool is_record = autotune::parse_record(std::string(bytes)).has_value();
  const std::vector<Origin> origins{{"cast", "cast_1", "scope", "file:1"}};
  return is_accepted<Error>([&] { unarchive_module(bytes, origins); }) || is_whole || is_record;
}

Files entries() {
  const PlanMetadata metadata{find_target("x86-64-v3"), "cpu", 2, Tune::quick, {{"n", 4}}};
  const autotune::TuningRecord record{"cpu", 2, Tune::quick, "a", {{"a", 0.5}, {"b", 2}}};
  const Graph steps = std::move(ir::parse_entries(kSteps)[0].graph);
  return {header_for({}, "code") + "code", to_string(record),
          archive(metadata, planned(steps).module, ir::outline_of(steps).origins),
          archive(metadata, planned(random_graph(3, true)).module, {})};
}

bool accepts_bundle(std::string_view bytes) {
  return is_accepted([&] {
    for (const auto& [name, file] : read_bundle(as_file(bytes))) content_of(name.key, file);
  });
}

Files bundles() {
  const std::string entry = header_for({}, "code") + "code";
  const Bundle bundle{{{{}, EntryKind::object}, {entry, nullptr}},
                      {{digest({"other"}), EntryKind::plan}, {entry, nullptr}}};
  return {written_by([&](const std::string& path) { write_bundle(path, bundle); })};
}

}  // namespace

std::vector<Reader> readers() {
  return {
      {"graph", accepts_graph, graphs},     {"safetensors", accepts_safetensors, safetensors_files},
      {"npy", accepts_npy, npy_files},      {"manifest", accepts_manifest, manifests},
      {"entry", accepts_entry, entries},    {"bundle", accepts_bundle, bundles},
      {"onnx", accepts_onnx, onnx_examples}};
}

}  // namespace tilestitch::test
