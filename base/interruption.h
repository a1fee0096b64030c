#pragma once

namespace tilestitch {

/// The host's way to stop slow work, as on Ctrl-C: `poll` throws. Any thread may call it.
void set_interruption_poll(void (*poll)());

/// Slow work calls this between its steps, holding no Mutex. It asks the host a few times a second,
/// and otherwise costs a few nanoseconds.
void poll_interruption();

/// The host has just looked for itself, so work that ends soon need not ask it at all.
void postpone_interruption_poll();

}  // namespace tilestitch
