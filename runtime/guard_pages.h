#pragma once

#include <cstdint>
#include <memory>

// A test mode, in which a kernel that strays from a buffer crashes at once. No buffer then shares
// an arena, and each is unmapped after its last use.
namespace tilestitch {

/// The end of each buffer that touches an unreadable page.
enum class GuardPages : std::uint8_t { off, before, after };

/// It starts as the variable TILESTITCH_GUARD_PAGES says.
GuardPages guard_pages();
void set_guard_pages(GuardPages side);

/// All its bits are set, so that a float which is read before it is written is NaN.
std::shared_ptr<void> allocate_guarded(std::int64_t bytes);

}  // namespace tilestitch
