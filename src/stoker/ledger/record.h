// What a ledger holds. docs/formats/ledger.md specifies how it is stored.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stoker::ledger {

// The set-up, such as "torch.threads" and "8". Facts explain a difference and never are one.
using Facts = std::map<std::string, std::string, std::less<>>;

// Tensors' names in order. Steps share one list for as long as it stays the same.
class Names {
 public:
  explicit Names(std::vector<std::string> list);

  const std::vector<std::string>& list() const { return list_; }
  uint64_t hash() const { return hash_; }
  std::optional<size_t> find(std::string_view name) const;

  static uint64_t hash_of(const std::vector<std::string>& list);

 private:
  std::vector<std::string> list_;
  std::vector<uint32_t> sorted_;  // places in list_
  uint64_t hash_;
};

// A fingerprint for each name.
struct Section {
  std::shared_ptr<const Names> names;  // null if the step has no such section
  std::vector<uint64_t> values;

  std::optional<uint64_t> find(std::string_view name) const;
  // Whether both have the same names and values, in the same order.
  bool is_same_as(const Section& other) const;
};

enum class Kind : uint8_t {
  kInitial,         // parameters, before their first step
  kGenerators,      // the RNG states, after backward
  kLocalGradients,  // under DDP, before the reduction
  kGradients,       // as the optimizer gets them
  kParameters,      // these three after the step
  kBuffers,
  kOptimizerState,
  kUntrained,  // the parameters of modules that no optimizer trains, before the step
  kUntrainedBuffers,
  kDraws,  // each change of an RNG state since the step before, as draws.h describes
};
constexpr size_t kKinds = 10;

// The dtype of a field that holds strings.
constexpr std::string_view kText = "text";

struct Field {
  std::string name;
  std::string dtype;
  std::vector<uint64_t> shape;
  std::vector<uint64_t> rows;  // one for each sample, or one for the whole

  bool operator==(const Field&) const = default;
};

struct Batch {
  uint32_t loader = 0;           // the N of the facts "loaderN.*"
  bool background = false;       // fetched by another thread, so perhaps for a later step
  std::vector<int64_t> indices;  // empty if unknown
  std::vector<Field> fields;     // sorted by name
  // If the batch is this rank's slice of a global batch: how many of its rows precede the padding.
  std::optional<uint32_t> own_rows{};
};

// All that happened up to the end of one call of an optimizer's step().
struct Step {
  static constexpr size_t kMostBatches = 256;

  uint64_t number = 0;
  uint32_t optimizer = 0;           // the N of the facts "optimizerN.*"
  bool full = true;                 // false if --every has left most tensors out
  uint64_t evaluation_batches = 0;  // fetched with gradients off, and only counted
  uint64_t earlier_batches = 0;     // those before the last kMostBatches
  uint64_t earlier_digest = 0;      // of their content
  std::vector<Batch> batches;
  std::array<Section, kKinds> sections;
  bool has_draws =
      true;  // false where an absent section of draws does not mean that none were made

  Section& operator[](Kind kind) { return sections[static_cast<size_t>(kind)]; }
  const Section& operator[](Kind kind) const { return sections[static_cast<size_t>(kind)]; }
};

enum class Ending : uint8_t {
  kExited,   // the process ended by itself
  kStopped,  // at the limit on steps
  kFailed,   // the recorder gave up, and the job went on
};

// The SHA-256 of each module that no optimizer trains, in hex; empty if it could not be read.
using ModuleHashes = std::map<std::string, std::string>;
// Ends the name of such an entry that has no hash, and stands for what a class of modules adds to
// state_dict() beside parameters and buffers.
constexpr std::string_view kExtraState = "._extra_state";

struct End {
  Ending ending = Ending::kExited;
  std::string weights_sha256;  // in hex; empty if unknown
  std::string problem;         // for kFailed
  ModuleHashes untrained{};
};

// Version 1 lacks the last three kinds of section, Batch::own_rows and End::untrained.
constexpr uint32_t kFormatVersion = 2;

struct Header {
  uint32_t rank = 0;
  uint32_t world_size = 1;
  uint32_t version = kFormatVersion;  // as read; a writer ignores it
};

}  // namespace stoker::ledger
