#pragma once

#include <cstdint>
#include <memory>

#include "stoker/dataset/pack/pack_encoder.h"
#include "stoker/dataset/pack/pack_receipt.h"
#include "stoker/dataset/store/labels.h"
#include "stoker/storage/tar_writer.h"

namespace stoker {

// Writes one shard of a pack. For one thread.
class ShardWriter {
 public:
  // `labels` and `fields` are the whole pack's, and `first` is the index of the shard's first
  // sample.
  ShardWriter(std::unique_ptr<WritableFile> file, Labels labels, Fields fields, uint64_t first);

  // Returns what the sample adds to the shard's counters.
  PackCounters add(const EncodedSample& sample);

  // Waits until the shard is on the disk. The receipt lacks the signature and the stamps.
  PackReceipt finish();

 private:
  TarWriter tar_;
  Labels labels_;
  Fields fields_;
  uint64_t next_;
  PackReceipt receipt_;
};

}  // namespace stoker
