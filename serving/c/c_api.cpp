#include "tilestitch/c_api.h"

#include <algorithm>
#include <exception>

#include "base/check.h"
#include "base/settings.h"
#include "formats/dlpack.h"
#include "runtime/cuda/gpu.h"
#include "runtime/memory.h"
#include "runtime/strided.h"
#include "serving/c/handles.h"

namespace tilestitch::c {
namespace {

/// It keeps the exception alive, as copying the message could throw again.
thread_local std::exception_ptr last_exception;
thread_local const char* last_message = "";

template <class... Kinds>
bool is_a(const std::exception& error) {
  return ((dynamic_cast<const Kinds*>(&error) != nullptr) || ...);
}

TilestitchStatus status_of(const std::exception& error) {
  if (is_a<IndexError>(error)) return TILESTITCH_INDEX_ERROR;
  if (is_a<UserError>(error)) return TILESTITCH_USER_ERROR;
  if (is_a<OutOfMemory, std::bad_alloc>(error)) return TILESTITCH_OUT_OF_MEMORY;
  return is_a<InternalError>(error) ? TILESTITCH_INTERNAL_ERROR : TILESTITCH_ERROR;
}

/// A call begins with this, so that a failure leaves its caller nothing to use or to free.
template <class... Given>
void clear(Given*... given) {
  ((given != nullptr ? void(*given = Given{}) : void()), ...);
}

template <class Body>
TilestitchStatus guarded(const Body& body) noexcept {
  try {
    body();
    return TILESTITCH_OK;
  } catch (const std::exception& error) {
    last_exception = std::current_exception();
    last_message = error.what();
    return status_of(error);
  } catch (...) {
    last_message = "an exception of an unknown type";
    return TILESTITCH_INTERNAL_ERROR;
  }
}

template <class T>
T* required(T* argument, std::string_view name) {
  if (argument == nullptr) fail("the argument '{}' is null", name);
  return argument;
}

template <class T>
void show(const std::vector<T>& items, const T** array, std::string_view name, std::size_t* count) {
  required(array, name);
  *required(count, "count") = items.size();
  *array = items.data();
}

Options options_of(const TilestitchOption* given, std::size_t count) {
  Options options;
  for (std::size_t i = 0; i < count; ++i) {
    const auto [name, value] = required(given, "options")[i];
    if (name == nullptr) fail("the name of option {} is null", i);
    if (value == nullptr) fail("the value of the option '{}' is null", name);
    set_option(options, name, value);
  }
  return options;
}

/// The caller knows nothing of our stream, and may read or free its tensors at once.
void finish(const State& state) {
  for (const auto& [name, tensor] : state) cuda::finish(tensor.device());
}

std::vector<Tensor> run(const Program& program, const TilestitchState* state,
                        const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  const State none;
  const State& tensors = state != nullptr ? state->tensors : none;
  std::vector<Tensor> results = program.run(inputs, tensors, outputs);
  cuda::finish(device_of(inputs));
  cuda::finish(device_of(results));
  finish(tensors);
  return results;
}

struct Result {
  explicit Result(Tensor made) : tensor(std::move(made)) {}

  Tensor tensor;
  DLManagedTensor managed{formats::dlpack_view(tensor), this, [](DLManagedTensor* self) {
                            if (self != nullptr) delete static_cast<Result*>(self->manager_ctx);
                          }};
};

/// The caller gets all of them, or none.
void hand_over(const std::vector<Tensor>& tensors, DLManagedTensor** results) {
  std::vector<std::unique_ptr<Result>> owned;
  owned.reserve(tensors.size());
  for (const Tensor& it : tensors) owned.push_back(std::make_unique<Result>(it));
  for (auto& it : owned) *results++ = &it.release()->managed;
}

}  // namespace
}  // namespace tilestitch::c

using namespace tilestitch::c;

int32_t tilestitch_abi_version() { return TILESTITCH_ABI_VERSION; }
const char* tilestitch_version() { return TILESTITCH_VERSION; }
const char* tilestitch_last_error() { return last_message; }

TilestitchStatus tilestitch_load(const char* path, const TilestitchOption* options,
                                 size_t option_count, TilestitchProgram** program) {
  clear(program);
  return guarded([&] {
    required(program, "program");
    *program = new TilestitchProgram(
        tilestitch::load(required(path, "path"), options_of(options, option_count)));
  });
}

TilestitchStatus tilestitch_entry(const TilestitchProgram* program, const char* name,
                                  TilestitchProgram** entry) {
  clear(entry);
  return guarded([&] {
    required(entry, "entry");
    *entry =
        new TilestitchProgram(required(program, "program")->program.entry(required(name, "name")));
  });
}

void tilestitch_free_program(TilestitchProgram* program) { delete program; }

TilestitchStatus tilestitch_entries(const TilestitchProgram* program, const char* const** names,
                                    size_t* count) {
  clear(names, count);
  return guarded(
      [&] { show(required(program, "program")->entries.pointers(), names, "names", count); });
}

TilestitchStatus tilestitch_inputs(const TilestitchProgram* program, const TilestitchPort** ports,
                                   size_t* count) {
  clear(ports, count);
  return guarded(
      [&] { show(required(program, "program")->inputs().views(), ports, "ports", count); });
}

TilestitchStatus tilestitch_outputs(const TilestitchProgram* program, const TilestitchPort** ports,
                                    size_t* count) {
  clear(ports, count);
  return guarded(
      [&] { show(required(program, "program")->outputs().views(), ports, "ports", count); });
}

TilestitchStatus tilestitch_preload(const TilestitchProgram* program) {
  return guarded([&] { required(program, "program")->program.preload(); });
}

TilestitchStatus tilestitch_new_state(const TilestitchProgram* program, TilestitchState** state) {
  clear(state);
  return guarded([&] {
    required(state, "state");
    tilestitch::State tensors = required(program, "program")->program.new_state();
    finish(tensors);
    *state = new TilestitchState(std::move(tensors));
  });
}

TilestitchStatus tilestitch_state_tensors(TilestitchState* state, const char* const** names,
                                          const DLTensor** tensors, size_t* count) {
  clear(names, tensors, count);
  return guarded([&] {
    required(names, "names");
    show(required(state, "state")->views, tensors, "tensors", count);
    *names = state->names.pointers().data();
  });
}

void tilestitch_free_state(TilestitchState* state) { delete state; }

TilestitchStatus tilestitch_run(const TilestitchProgram* program, TilestitchState* state,
                                const DLTensor* inputs, size_t input_count,
                                DLManagedTensor** results, size_t result_count) {
  if (results != nullptr) std::fill_n(results, result_count, nullptr);
  return guarded([&] {
    const auto borrowed = required(program, "program")->inputs().borrow(inputs, input_count);
    program->outputs().expect_one_each(static_cast<const void*>(results), result_count);
    hand_over(run(program->program, state, borrowed, {}), results);
  });
}

TilestitchStatus tilestitch_run_into(const TilestitchProgram* program, TilestitchState* state,
                                     const DLTensor* inputs, size_t input_count,
                                     const DLTensor* results, size_t result_count) {
  return guarded([&] {
    const auto borrowed = required(program, "program")->inputs().borrow(inputs, input_count);
    run(program->program, state, borrowed, program->outputs().borrow(results, result_count));
  });
}
