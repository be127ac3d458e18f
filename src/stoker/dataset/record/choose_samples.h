// Which rows are samples, and what their labels are. That decides users' batches: it never changes
// (docs/reference/datasets.md).
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "stoker/dataset/record/field_choice.h"
#include "stoker/dataset/record/label_member.h"
#include "stoker/dataset/store/name_table.h"

namespace stoker {

// What the labels of one shard are. Whether a dataset's labels are numbers depends on all shards.
struct FoundLabels {
  enum class Kind : uint8_t {
    kNone,      // the samples are bare images, or no labels are wanted
    kUnchosen,  // the user has chosen no field, and the samples lack the usual one
    kPlain,     // each is a number, a text or a gap
    kOther,     // some are no table of numbers, whatever the other shards have
  };

  Kind kind = Kind::kNone;
  // Those that are numbers. With problems or doubts, they may be fewer than the samples.
  std::optional<Labels> numbers = {};
  uint64_t texts = 0;
  // The first few of the texts and gaps, as the problems that they are among numbers.
  NameTable doubts = {};
};

struct ChosenSamples {
  std::vector<uint64_t> skipped = {};  // rows that are no samples
  NameTable left_out = {};             // the paths of members that belong to no sample
  FoundLabels labels = {};
};

// What choosing needs to know beyond the index.
struct SampleSource {
  std::string place;  // printable: the shard or the folder
  std::string kind;   // "tar", "folder" and so on

  // Reads a label. It is called on `readers` threads at once.
  std::function<ParsedLabel(uint64_t row, const Member& member)> label;
  int readers = 1;
  // Whether labels take so long to read that it stops once they have proved to be no numbers.
  bool labels_are_costly = true;
  // If set: the problem that keeps a member from being read, or nothing.
  std::function<std::string(const Member& member)> obstacle = {};
  // Whether the source ends at a fault, so that what a sample lacks may lie past it.
  bool is_cut = false;
  // Whether an image under another field's name may be a sample that was taken for a field.
  bool keys_are_inferred = false;
  // Called now and then. It may throw anything but a DataError to cancel.
  std::function<void()> poll = [] {};
};

// Adds to `problems` a printable sentence and a next step for each. Throws what `source` throws.
ChosenSamples choose_samples(const RecordIndex& index, const FieldChoice& choice,
                             const SampleSource& source, std::vector<std::string>& problems);

}  // namespace stoker
