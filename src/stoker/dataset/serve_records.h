// The last step of opening tars, tables, a folder of records or a pack with fields: from what was
// chosen in each shard to one store and its labels.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "stoker/dataset/open_images.h"
#include "stoker/dataset/record/choose_samples.h"

namespace stoker {

struct ChosenShard {
  std::string path;
  uint64_t rows = 0;
  ChosenSamples samples;
  bool is_faulty = false;  // its problems have been reported
};

// Sets the store, the labels and the classes of `images`, going by its `choice`, and adds warnings.
// The shards' rows are the table's. Throws UsageError, and DataError unless options.on_problem is
// set.
void serve_records(std::shared_ptr<const RecordTable> table, const std::vector<ChosenShard>& shards,
                   const OpenOptions& options, OpenedImages& images);

// Chooses the samples of a whole table that has no kept index, and reads their labels. `kind` is
// the word for what lies at the path of `images`. Throws as serve_records() does, and IoError.
ChosenShard choose_in_table(const RecordTable& table, const FieldChoice& choice,
                            const std::string& kind, const OpenOptions& options,
                            const OpenedImages& images);

// -1 for each sample.
Labels no_labels(uint64_t count);

}  // namespace stoker
