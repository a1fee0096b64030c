/* The C interface of libtilestitch.so, in C99. It loads programs and runs them. */
#ifndef TILESTITCH_C_API_H
#define TILESTITCH_C_API_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

/** A new minor version only adds functions and statuses. The major one is in the soname. */
#define TILESTITCH_ABI_MAJOR 1
#define TILESTITCH_ABI_MINOR 0
#define TILESTITCH_ABI_VERSION (1000 * TILESTITCH_ABI_MAJOR + TILESTITCH_ABI_MINOR)

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* NOLINTBEGIN(modernize-use-using, performance-enum-size) */

/** After a failure, the pointers that the call would have given are null, and the counts 0. */
typedef enum TilestitchStatus {
  TILESTITCH_OK = 0,
  /** Any failure that has no status of its own. */
  TILESTITCH_ERROR = 1,
  /** The caller's mistake: a null pointer, a bad file or option, shapes that do not fit. */
  TILESTITCH_USER_ERROR = 2,
  /** An index in a tensor's data lies outside the dimension that it selects from. */
  TILESTITCH_INDEX_ERROR = 3,
  TILESTITCH_OUT_OF_MEMORY = 4,
  /** A fault in Tilestitch itself. */
  TILESTITCH_INTERNAL_ERROR = 5
} TilestitchStatus;

/** One entry point of a loaded program. Any number of threads may use it. */
typedef struct TilestitchProgram TilestitchProgram;

/** The tensors that a program updates, such as a KV cache. It serves one call at a time. */
typedef struct TilestitchState TilestitchState;

/** Such as {"threads", "2"}. A value is spelled as in its TILESTITCH_<NAME> variable. */
typedef struct TilestitchOption {
  const char* name;
  const char* value;
} TilestitchOption;

/** An input or a result of a program. */
typedef struct TilestitchPort {
  const char* name;
  DLDataType dtype;
  int32_t ndim;
  /** The size of each axis, or -1 if it is symbolic. */
  const int64_t* shape;
  /** The same as text, such as "768", "batch" or "2*length + 1". */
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

/** Gives the entry point "main", or the only one. Without either, use tilestitch_entry() on it. */
TilestitchStatus tilestitch_load(const char* path, const TilestitchOption* options,
                                 size_t option_count, TilestitchProgram** program);

/** Gives another entry point, which shares the weights and the code. Free each, in any order. */
TilestitchStatus tilestitch_entry(const TilestitchProgram* program, const char* name,
                                  TilestitchProgram** entry);

/** Its states and results stay valid. Null is ignored. */
void tilestitch_free_program(TilestitchProgram* program);

/* The arrays that these three give belong to `program`, and last as long. */
TilestitchStatus tilestitch_entries(const TilestitchProgram* program, const char* const** names,
                                    size_t* count);
TilestitchStatus tilestitch_inputs(const TilestitchProgram* program, const TilestitchPort** ports,
                                   size_t* count);
TilestitchStatus tilestitch_outputs(const TilestitchProgram* program, const TilestitchPort** ports,
                                    size_t* count);

/** Does now, for every entry point, what first calls would: it loads kernels and weights. */
TilestitchStatus tilestitch_preload(const TilestitchProgram* program);

/** As it was when the program was saved. It serves every entry point. */
TilestitchStatus tilestitch_new_state(const TilestitchProgram* program, TilestitchState** state);

/** The arrays belong to `state`. Between calls, the elements may be read and written. */
TilestitchStatus tilestitch_state_tensors(TilestitchState* state, const char* const** names,
                                          const DLTensor** tensors, size_t* count);

/** Null is ignored. */
void tilestitch_free_state(TilestitchState* state);

/**
 * Runs the program. The inputs are in the order of tilestitch_inputs(), and are borrowed for the
 * call. `state` may be null if the program has none. Each element of `results` gets a new row-major
 * tensor, which the caller frees with `result->deleter(result)`.
 */
TilestitchStatus tilestitch_run(const TilestitchProgram* program, TilestitchState* state,
                                const DLTensor* inputs, size_t input_count,
                                DLManagedTensor** results, size_t result_count);

/** The same, but writes the results into the caller's tensors, which must have their shapes. */
TilestitchStatus tilestitch_run_into(const TilestitchProgram* program, TilestitchState* state,
                                     const DLTensor* inputs, size_t input_count,
                                     const DLTensor* results, size_t result_count);

/* NOLINTEND(modernize-use-using, performance-enum-size) */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
