#include "runtime/cuda/copy.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/check.h"
#include "base/number.h"
#include "runtime/cpu/copy.h"
#include "runtime/cuda/gpu.h"
#include "runtime/strided.h"

namespace tilestitch::cuda {
namespace {

/// Those that one launch walks. The host walks any others.
constexpr int kAxes = 6;
constexpr unsigned kThreads = 256;

/// The bytes to move, if they are one run on both sides, or else 0.
std::int64_t run_of(const Tensor& from, const Tensor& to) {
  const std::int64_t bytes = bytes_of(from.dtype());
  const std::vector<CopyAxis> axes = copy_axes(from, to);
  if (axes.empty()) return bytes;
  return axes.size() == 1 && axes[0].from == bytes && axes[0].to == bytes ? axes[0].size * bytes
                                                                          : 0;
}

Handle kernel_for(Device device, std::int64_t bytes) {
  struct Loaded {
    std::mutex mutex;
    std::map<std::int64_t, Handle> by_bytes;
  };
  auto& [mutex, kernels] = state_of<Loaded>(device);
  const std::scoped_lock lock(mutex);
  Handle& kernel = kernels[bytes];
  if (kernel != nullptr) return kernel;
  Handle module = nullptr;
  driver::load_module(&module, strided_copy_ptx(bytes).c_str());
  driver::get_function(&kernel, module, "copy");
  return kernel;
}

void copy_within(const Queue& queue, const Tensor& from, const Tensor& to) {
  if (const std::int64_t run = run_of(from, to))
    return driver::copy_async(to.raw_data(), from.raw_data(), run, queue.stream());
  std::vector<CopyAxis> axes = copy_axes(from, to);
  axes.resize(std::max<std::size_t>(axes.size(), kAxes));
  char* source = nullptr;
  char* target = nullptr;
  std::vector<void*> arguments{static_cast<void*>(&source), static_cast<void*>(&target)};
  std::int64_t count = 1;
  Sizes outer;
  for (CopyAxis& axis : axes) {
    if (&axis - axes.data() >= kAxes) {
      outer.push_back(axis.size);
      continue;
    }
    arguments.insert(arguments.end(), {&axis.size, &axis.from, &axis.to});
    count *= axis.size;
  }
  Handle kernel = kernel_for(queue.device(), bytes_of(from.dtype()));
  for_each_index(outer, [&](const Sizes& index) {
    source = static_cast<char*>(from.raw_data());
    target = static_cast<char*>(to.raw_data());
    for (std::size_t i = 0; i < index.size(); ++i) {
      source += index[i] * axes[kAxes + i].from;
      target += index[i] * axes[kAxes + i].to;
    }
    driver::launch_kernel(kernel, ceil_div(count, kThreads), 1, 1, kThreads, 1, 1, 0,
                          queue.stream(), arguments.data(), nullptr);
  });
}

void upload(const Queue& queue, const Tensor& from, const Tensor& to) {
  constexpr std::int64_t kSmall = 1 << 16;
  if (queue.is_capturing())
    fail("a CUDA graph cannot hold a copy of {} from the host: put it on the GPU", describe(from));
  const std::int64_t run = run_of(from, to);
  // The driver has read pageable memory when it returns, but the caller's may be pinned.
  if (run > kSmall) {
    driver::upload_async(to.raw_data(), from.raw_data(), run, queue.stream());
    return driver::synchronize_stream(queue.stream());
  }
  const Tensor packed = from.clone();
  const bool is_direct = run_of(packed, to) > 0;
  const Tensor there = is_direct ? to : Tensor::empty(to.shape(), to.dtype(), to.device());
  driver::upload_async(there.raw_data(), packed.raw_data(), run_of(packed, there), queue.stream());
  if (!is_direct) copy_within(queue, there, to);
}

void download(const Queue& queue, const Tensor& from, const Tensor& to) {
  const std::int64_t run = run_of(from, to);
  if (run == 0) {
    const Tensor packed = Tensor::empty(from.shape(), from.dtype());
    download(queue, run_of(from, packed) > 0 ? from : from.clone(), packed);
    return copy_elements(packed, to);
  }
  driver::download_async(to.raw_data(), from.raw_data(), run, queue.stream());
  driver::synchronize_stream(queue.stream());
}

}  // namespace

std::string strided_copy_ptx(std::int64_t bytes) {
  std::string parameters;
  std::string steps;
  for (int i = 0; i < kAxes; ++i) {
    parameters += fmt::format(", .param .u64 size{0}, .param .u64 from{0}, .param .u64 to{0}", i);
    steps += fmt::format(R"(
  ld.param.u64 %size, [size{0}];
  rem.u64 %index, %rest, %size;
  div.u64 %rest, %rest, %size;
  ld.param.u64 %stride, [from{0}];
  mad.lo.s64 %from, %index, %stride, %from;
  ld.param.u64 %stride, [to{0}];
  mad.lo.s64 %to, %index, %stride, %to;)",
                         i);
  }
  return fmt::format(R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry copy(.param .u64 from, .param .u64 to{0})
{{
  .reg .u32 %block, %thread;
  .reg .b64 %from, %to, %rest, %size, %index, %stride, %element;
  .reg .pred %is_inside;
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %rest, %thread;
  mad.wide.u32 %rest, %block, {1}, %rest;
  ld.param.u64 %from, [from];
  ld.param.u64 %to, [to];{2}
  setp.eq.u64 %is_inside, %rest, 0;
  @%is_inside ld.global.u{3} %element, [%from];
  @%is_inside st.global.u{3} [%to], %element;
  ret;
}}
)",
                     parameters, kThreads, steps, 8 * bytes);
}

void copy(const Tensor& from, const Tensor& to) {
  if (!to.device().is_cuda()) return download(Queue(from.device()), from, to);
  const Queue queue(to.device());
  from.device() == to.device() ? copy_within(queue, from, to) : upload(queue, from.to({}), to);
}

}  // namespace tilestitch::cuda
