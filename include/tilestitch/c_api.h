/* The C interface of libtilestitch.so, in C99. It loads programs and runs them. */
#ifndef TILESTITCH_C_API_H
#define TILESTITCH_C_API_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

/** The ABI's major version, which is also in the soname. */
#define TILESTITCH_ABI_MAJOR 1
/** The ABI's minor version. A new one only adds functions and statuses. */
#define TILESTITCH_ABI_MINOR 0
/** Both versions as one number, to compare with tilestitch_abi_version(). */
#define TILESTITCH_ABI_VERSION (1000 * TILESTITCH_ABI_MAJOR + TILESTITCH_ABI_MINOR)

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* NOLINTBEGIN(modernize-use-using, performance-enum-size) */

/** The outcome of a call. After a failure, its output pointers are null and its counts are 0. */
typedef enum TilestitchStatus {
  /** The call succeeded. */
  TILESTITCH_OK = 0,
  /** Any failure that has no status of its own. */
  TILESTITCH_ERROR = 1,
  /** The caller's mistake: a null pointer, a bad file or option, shapes that do not fit. */
  TILESTITCH_USER_ERROR = 2,
  /** An index in a tensor's data lies outside the dimension that it selects from. */
  TILESTITCH_INDEX_ERROR = 3,
  /** The host or the GPU lacks memory. */
  TILESTITCH_OUT_OF_MEMORY = 4,
  /** A fault in Tilestitch itself. */
  TILESTITCH_INTERNAL_ERROR = 5
} TilestitchStatus;

/** One entry point of a loaded program. Any number of threads may use it. */
typedef struct TilestitchProgram TilestitchProgram;

/** The tensors that a program updates, such as a KV cache. It serves one call at a time. */
typedef struct TilestitchState TilestitchState;

/** An option for tilestitch_load(), such as {"threads", "2"}. */
typedef struct TilestitchOption {
  /** The option's name, in lower case. */
  const char* name;
  /** Its value, spelled as in the environment variable `TILESTITCH_<NAME>`. */
  const char* value;
} TilestitchOption;

/** An input or a result of a program. */
typedef struct TilestitchPort {
  /** The name of the input or result. */
  const char* name;
  /** The type of its elements. */
  DLDataType dtype;
  /** The number of axes. */
  int32_t ndim;
  /** The size of each axis, or -1 if it is symbolic. */
  const int64_t* shape;
  /** The size of each axis as text, such as "768", "batch" or "2*length + 1". */
  const char* const* shape_text;
  /** 1 for the results, and for inputs that are updated in place. Otherwise 0. */
  int32_t is_written;
} TilestitchPort;

/** The TILESTITCH_ABI_VERSION of the library. */
int32_t tilestitch_abi_version(void);

/** The release, such as "0.1.0". */
const char* tilestitch_version(void);

/** The message of this thread's last failure, or "". It lasts until the thread's next failure. */
const char* tilestitch_last_error(void);

/**
 * Loads a saved program or an ONNX file. It gives the entry point "main", or the only one. If there
 * is neither, choose one with tilestitch_entry().
 */
TilestitchStatus tilestitch_load(const char* path, const TilestitchOption* options,
                                 size_t option_count, TilestitchProgram** program);

/** Gives another entry point, which shares the weights and the code. Free each, in any order. */
TilestitchStatus tilestitch_entry(const TilestitchProgram* program, const char* name,
                                  TilestitchProgram** entry);

/** Frees a program. Its states and results stay valid. Null is ignored. */
void tilestitch_free_program(TilestitchProgram* program);

/** Lists the names of the entry points. The array belongs to `program`. */
TilestitchStatus tilestitch_entries(const TilestitchProgram* program, const char* const** names,
                                    size_t* count);
/** Lists the inputs, in order. The array belongs to `program`. */
TilestitchStatus tilestitch_inputs(const TilestitchProgram* program, const TilestitchPort** ports,
                                   size_t* count);
/** Lists the results, in order. The array belongs to `program`. */
TilestitchStatus tilestitch_outputs(const TilestitchProgram* program, const TilestitchPort** ports,
                                    size_t* count);

/** Loads the kernels and weights of every entry point now, instead of at their first calls. */
TilestitchStatus tilestitch_preload(const TilestitchProgram* program);

/** Makes a state with the values that were saved. It serves every entry point. */
TilestitchStatus tilestitch_new_state(const TilestitchProgram* program, TilestitchState** state);

/**
 * Lists a state's names and tensors. The arrays belong to `state`. Between calls, the elements may
 * be read and written.
 */
TilestitchStatus tilestitch_state_tensors(TilestitchState* state, const char* const** names,
                                          const DLTensor** tensors, size_t* count);

/** Frees a state. Null is ignored. */
void tilestitch_free_state(TilestitchState* state);

/**
 * Runs the program. The inputs are in the order of tilestitch_inputs(), and are borrowed for the
 * call. `state` may be null if the program has none. Each element of `results` gets a new row-major
 * tensor, which the caller frees with `result->deleter(result)`.
 */
TilestitchStatus tilestitch_run(const TilestitchProgram* program, TilestitchState* state,
                                const DLTensor* inputs, size_t input_count,
                                DLManagedTensor** results, size_t result_count);

/** Like tilestitch_run(), but writes into the caller's tensors, which have the results' shapes. */
TilestitchStatus tilestitch_run_into(const TilestitchProgram* program, TilestitchState* state,
                                     const DLTensor* inputs, size_t input_count,
                                     const DLTensor* results, size_t result_count);

/* NOLINTEND(modernize-use-using, performance-enum-size) */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
