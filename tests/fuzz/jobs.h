// Watched jobs for the harnesses of messages: making them up, and judging them.
#pragma once

#include "input.h"
#include "stoker/watch/rank/snapshot.h"

namespace stoker::fuzz {

// A few ranks, each as a Replay of chosen events describes it.
watch::Snapshot chosen_job(Input& in);

watch::Millis chosen_span(Input& in);

// Takes them, over and over, through the link to the referee, and checks all that comes of it.
void referee_job(const std::vector<watch::Snapshot>& snapshots, uint8_t limits);

}  // namespace stoker::fuzz
