#include "python/bindings/process_group.h"

#include <nanobind/stl/string.h>

#include "base/check.h"
#include "python/bindings/gil.h"
#include "python/bindings/tensors.h"
#include "runtime/comm/waiting.h"

namespace nb = nanobind;

namespace tilestitch::python {
namespace {

/// Holds the GIL, and gives the engine's failures to the communicator to name.
template <class Action>
auto in_python(const Action& action) {
  const WithGil gil;
  try {
    return action();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    fail<Error>("{}", nb::str(error.value()).c_str());
  }
}

class ProcessTransfer : public Transfer {
 public:
  ProcessTransfer(Tensor engine, Tensor work)
      : engine_(std::move(engine)), work_(std::move(work)) {}

  bool wait(Deadline deadline) override {
    const auto finish = [&] {
      const std::chrono::duration<double> slice = kBetweenLooks;
      return nb::cast<bool>(object_of(engine_).attr("finish")(object_of(work_), slice.count()));
    };
    while (!in_python(finish)) {
      if (Deadline::clock::now() > deadline) return false;
      poll_interruption();
    }
    return true;
  }

 private:
  Tensor engine_;  ///< Opaque, as is the other.
  Tensor work_;
};

class ProcessGroup : public Group {
 public:
  ProcessGroup(nb::handle engine, std::int64_t size)
      : engine_(hold_tensor(engine, true)), size_(size) {}

  std::int64_t size() const override { return size_; }

  void abandon(const std::string& notice) override {
    in_python([&] { object_of(engine_).attr("abandon")(nb::bytes(notice.data(), notice.size())); });
  }

  void expect_no_notice() override {
    in_python([&] { object_of(engine_).attr("expect_no_notice")(); });
  }

  std::unique_ptr<Transfer> start(const Exchange& exchange, const Tensor& operand,
                                  const Tensor& result) override {
    // What is only moved goes as bytes, as engines lack some dtypes.
    const auto flat = [&](const Tensor& it) {
      return export_array(
          reduces(exchange.kind)
              ? Tensor::borrow(it.raw_data(), it.dtype(), {it.numel()}, {}, it.owner())
              : Tensor::borrow(it.raw_data(), DType::u8, {bytes_in(it)}, {}, it.owner()));
    };
    return in_python([&] {
      const nb::object work =
          object_of(engine_).attr("start")(to_string(exchange.kind), flat(operand), flat(result));
      return std::make_unique<ProcessTransfer>(engine_, hold_tensor(work, true));
    });
  }

 private:
  Tensor engine_;
  std::int64_t size_;
};

}  // namespace

std::shared_ptr<Group> process_group(nb::handle engine, std::int64_t size) {
  return std::make_shared<ProcessGroup>(engine, size);
}

}  // namespace tilestitch::python
