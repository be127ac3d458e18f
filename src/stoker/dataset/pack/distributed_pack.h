#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "stoker/dataset/pack/pack_encoder.h"
#include "stoker/dataset/pack/pack_folder.h"
#include "stoker/dataset/pack/pack_writer.h"

namespace stoker {

// An encoder with as many threads as the options ask for and the store can keep busy.
PackEncoder encoder_for(std::shared_ptr<const PackSource> source, const PackOptions& options);

// Makes sure that every shard of a pack is finished. It writes this rank's shards, then those that
// no living rank has claimed, and waits for the rest. A shard from an earlier run is kept if its
// source files are unchanged. Returns the receipts, or nothing if another rank completes the pack
// meanwhile. Keeps `report` up to date, and throws as write_pack() does.
std::optional<std::vector<PackReceipt>> finish_shards(std::shared_ptr<const PackSource> source,
                                                      const Labels& labels,
                                                      const PackOptions& options,
                                                      PackFolder& folder, PackReport& report);

}  // namespace stoker
