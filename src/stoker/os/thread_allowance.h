// How many threads Stoker allows itself where the system limits threads or memory. It leaves about
// half of either to the rest of the process, since other libraries abort where they get none. Any
// thread may call these, and a forked child starts afresh.
#pragma once

namespace stoker {

// ThreadGroup calls this for each thread that begins (1) or ends (-1).
void count_threads(int change);

// Records that the system has refused a thread. For the next minute, Stoker aims at half of the
// threads that run now.
void note_refused_thread();

// Whether a thread that the work can do without may start.
bool may_add_thread();

// Whether threads that the work can do without should end.
bool threads_are_scarce();

}  // namespace stoker
