// Watched jobs for the harnesses of messages: making them up, and judging them.
#pragma once

#include "input.h"
#include "stoker/watch/rank/snapshot.h"

namespace stoker::fuzz {

// A few ranks, each as a RankTracker of chosen events describes it.
watch::Snapshot chosen_job(Input& in);

watch::Millis chosen_span(Input& in);

// Takes them, over and over, through the link to the verdict policy, and checks all that comes of
// it.
void judge_job(const std::vector<watch::Snapshot>& snapshots, uint8_t limits);

}  // namespace stoker::fuzz
