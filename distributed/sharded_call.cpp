#include "distributed/sharded_call.h"

#include "base/settings.h"
#include "distributed/ranks.h"
#include "tilestitch/error.h"

namespace tilestitch::detail {

ShardedCall::ShardedCall(const Mesh& mesh, Kind kind, std::optional<int> timeout)
    : ranks_(Ranks::of(mesh)),
      lockstep_(ranks_.lockstep()),
      kind_(kind),
      timeout_(timeout),
      comparisons_(lockstep_ == nullptr ? 0 : lockstep_->comparisons.load()),
      failed_calls_(lockstep_ == nullptr ? 0 : lockstep_->failed_calls.load()) {}

void ShardedCall::leave(const Cause& cause) const {
  if (lockstep_ == nullptr) return;
  const bool has_compared = lockstep_->comparisons != comparisons_;
  if (cause.is_interruption || (has_compared && !lockstep_->has_comparison_failed))
    return lockstep_->abandon(cause.text);
  if (has_compared) return;
  if (kind_ == Kind::collective) {
    lockstep_->failed_calls = failed_calls_;  // A nested call has counted the same failure.
    try {
      ranks_.refuse(cause.text, timeout_ ? *timeout_ : resolve({}).timeout);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller's own error matters more.
    }
  }
  lockstep_->failed_calls = failed_calls_ + 1;
}

}  // namespace tilestitch::detail
