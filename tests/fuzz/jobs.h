// Watched jobs for the harnesses of messages: making them up, and judging them.
#pragma once

#include "input.h"
#include "stoker/watch/rank/snapshot.h"

namespace stoker::fuzz {

// A few ranks, each as a Replay of chosen events describes it.
Snapshot chosen_job(Input& in);

Millis chosen_span(Input& in);

// Takes them, over and over, through the link to the referee, and checks all that comes of it.
void referee_job(const std::vector<Snapshot>& snapshots, uint8_t limits);

}  // namespace stoker::fuzz
