#pragma once

namespace tilestitch {

/// The host's way to stop slow work, as on Ctrl-C: `poll` throws. Any thread may call it.
void set_interruption_poll(void (*poll)());

/// Slow work calls this between its steps, holding no Mutex. It asks the host a few times a second.
void poll_interruption();

}  // namespace tilestitch
