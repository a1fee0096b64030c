#pragma once

#include <array>

#include "serving/program_file.h"
#include "tilestitch/generator.h"

// A generator is a saved program with certain entry points. docs/generation.md lists them.
namespace tilestitch::generation {

constexpr std::int64_t kFormatVersion = 1;

enum class Entry : std::uint8_t { prefill, decode, decode_batch, encode };
constexpr std::array kEntryNames{"prefill", "decode", "decode_batch", "encode"};

inline std::string entry_name(Entry it) { return kEntryNames.at(static_cast<std::size_t>(it)); }

/// The axes of a cache are [batch, heads, slots, width].
constexpr std::int64_t kHeadsAxis = 1;
constexpr std::int64_t kSlotsAxis = 2;

inline bool is_cache(ir::Value it) { return it.op() == ir::Op::input && it.node->has("cache"); }

/// What it takes to drive the entry points.
struct Description {
  struct Cache {
    DType dtype = DType::f32;
    Sizes shape;                ///< For a batch of one.
    bool is_of_source = false;  ///< Whether `encode` fills it.
  };

  std::int64_t capacity = 0;
  std::int64_t vocabulary = 0;
  Tokens stop;
  Tokens start;
  std::vector<Cache> caches;
  /// What `encode` takes, and how many slots it has to fill, if the model has an encoder.
  std::optional<ir::Type> source;
  std::int64_t source_capacity = 0;

  bool takes_features() const { return source && source->dtype != DType::i64; }
  std::vector<Entry> entries() const;
};

/// A generator's graphs, each parsed only when it is asked for, so that the first token is early.
class GeneratorFile {
 public:
  /// Throws UserError if it is no generator.
  GeneratorFile(std::filesystem::path path, Precision precision);

  const Description& description() const { return description_; }
  /// As load() would compile it. Each can be taken once.
  ir::Entry take(Entry entry);
  /// Those of all entries. Call it before take().
  formats::NamedTensors weights() const { return read_weights(path_, first_); }

 private:
  std::optional<ir::Entry> parse(Entry entry) const;

  std::filesystem::path path_;
  Precision precision_;
  Bytes text_;
  std::vector<ir::Entry> first_;  ///< `prefill`, and `encode` if there is one.
  Description description_;
};

/// A model as a front end has traced it.
struct Traced {
  struct Part {
    const ir::Graph* graph = nullptr;
    std::map<int, Tensor> held;        ///< As in UnsavedEntry.
    std::map<int, std::string> names;  ///< By position, of the inputs.
  };

  /// Takes tokens [batch, length], the first one's position [batch], with an encoder the sources'
  /// lengths [batch], and then the caches, of which it scatters into its own. Their number of
  /// slots is a symbol too. It returns the logits that follow the last token.
  Part step;
  /// Takes one source, and the caches that it scatters into.
  std::optional<Part> encode;
  std::int64_t capacity = 0;
  Tokens stop;
  Tokens start;
};

void write_generator(const std::filesystem::path& path, const Traced& traced);

}  // namespace tilestitch::generation
