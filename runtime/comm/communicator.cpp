#include "runtime/comm/communicator.h"

#include "base/check.h"
#include "runtime/backend.h"
#include "runtime/strided.h"

namespace tilestitch {
namespace {

template <class Action>
auto naming(const std::string& collective, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail<CollectiveError>("{} failed: {}", collective, error.what());
  }
}

Sizes with_ranks(Sizes block, std::int64_t ranks) {
  block.insert(block.begin(), ranks);
  return block;
}

}  // namespace

bool Group::can_reduce(Combiner combiner, DType dtype) const {
  // Engines promise nothing about NaN in a maximum.
  return combiner == Combiner::add && (dtype == DType::f32 || dtype == DType::f64);
}

Communicator::Pending Communicator::start(Exchange exchange, const Tensor& operand,
                                          std::string name) const {
  Group& group = *(!is_host(operand.device()) ? gpu_groups : groups).at(exchange.mesh_axis);
  const Sizes block(operand.shape().begin() + (scatters(exchange.kind) ? 1 : 0),
                    operand.shape().end());
  const Sizes blocks = with_ranks(block, group.size());
  Pending pending;
  pending.name_ = std::move(name);
  pending.timeout_ = timeout;
  pending.combiner_ = exchange.combiner;
  Tensor target = pending.result_ =
      Tensor::empty(gathers(exchange.kind) ? blocks : block, operand.dtype(), operand.device());
  if (operand.numel() == 0) return pending;
  if (reduces(exchange.kind) && !group.can_reduce(exchange.combiner, operand.dtype())) {
    exchange.kind = scatters(exchange.kind) ? Collective::all_to_all : Collective::all_gather;
    target = pending.gathered_ = Tensor::empty(blocks, operand.dtype(), operand.device());
  }
  pending.transfer_ = naming(pending.name_, [&] { return group.start(exchange, operand, target); });
  return pending;
}

void Communicator::Pending::make_progress() const {
  if (transfer_) naming(name_, [&] { transfer_->make_progress(); });
}

void Communicator::Pending::join() {
  if (is_host(result_.device()) || gathered_.raw_data() != nullptr) return wait();
  if (transfer_) naming(name_, [&] { transfer_->join(); });
}

void Communicator::Pending::wait() {
  if (!transfer_) return;
  if (!naming(name_, [&] { return transfer_->wait(Deadline::clock::now() + timeout_); })) {
    fail<CollectiveError>("{} timed out: another rank has not joined it in {} s", name_,
                          timeout_.count());
  }
  transfer_ = nullptr;
  if (gathered_.raw_data() == nullptr) return;
  const Tensor gathered = gathered_.to({});
  std::vector<const void*> blocks(gathered.shape().front());
  for (std::int64_t rank = 0; rank < std::ssize(blocks); ++rank) {
    blocks[rank] = static_cast<const char*>(gathered.raw_data()) + rank * bytes_in(result_);
  }
  if (is_host(result_.device())) return fold(combiner_, blocks, result_);
  const Tensor folded = Tensor::empty(result_.shape(), result_.dtype());
  fold(combiner_, blocks, folded);
  copy_elements(folded, result_);
}

Tensor Communicator::gather_all(Tensor operand, const std::string& purpose) const {
  for (auto axis = std::ssize(groups) - 1; axis >= 0; --axis) {
    Pending pending =
        start({Collective::all_gather, Combiner::add, axis}, operand, "the all_gather " + purpose);
    pending.wait();
    operand = pending.result();
  }
  return operand;
}

}  // namespace tilestitch
