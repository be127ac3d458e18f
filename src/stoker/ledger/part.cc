#include "stoker/ledger/part.h"

#include <algorithm>
#include <map>

#include "stoker/base/error.h"

namespace stoker::ledger {
namespace {

bool is_split_by_row(const Field& field, const Batch& batch) {
  const size_t rows = batch.indices.size();
  return !field.shape.empty() && field.shape[0] == rows && field.rows.size() == rows;
}

// The step's slices of global batches, with only their fields that have rows, and no padding.
std::vector<Batch> slices_of(Step& step) {
  std::vector<Batch> slices;
  for (Batch& batch : step.batches) {
    if (batch.background || !batch.own_rows || *batch.own_rows > batch.indices.size()) continue;
    std::erase_if(batch.fields, [&](const Field& field) { return !is_split_by_row(field, batch); });
    batch.indices.resize(*batch.own_rows);
    for (Field& field : batch.fields) field.rows.resize(field.shape[0] = *batch.own_rows);
    slices.push_back(std::move(batch));
  }
  return slices;
}

void append_slice(const Batch& slice, Batch& whole) {
  whole.indices.insert(whole.indices.end(), slice.indices.begin(), slice.indices.end());
  for (Field& field : whole.fields) {
    const auto more = std::ranges::find(slice.fields, field.name, &Field::name);
    if (more == slice.fields.end()) continue;
    field.rows.insert(field.rows.end(), more->rows.begin(), more->rows.end());
    field.shape[0] = field.rows.size();
  }
}

// One rank alone may have peeked at a batch, so the slices are matched from the last.
void append_slices(const std::vector<Batch>& slices, std::vector<Batch>& batches) {
  const size_t count = std::min(slices.size(), batches.size());
  batches.erase(batches.begin(), batches.end() - static_cast<ptrdiff_t>(count));
  for (size_t i = 0; i < count; ++i) append_slice(slices[slices.size() - count + i], batches[i]);
}

bool is_trained(Kind kind) { return kind == Kind::kGradients || kind == Kind::kParameters; }

}  // namespace

std::vector<Launch> launches_of(const Listing& listing) {
  std::vector<Launch> launches;
  if (!listing.contains(0)) return launches;
  std::map<uint32_t, size_t> taken;  // of each rank's parts
  for (const std::string& path : listing.at(0)) {
    Reader reader(path);
    Step step;
    const bool has_steps = reader.next(step);
    if (!reader.header()) continue;
    Launch launch{{{path}, true},
                  reader.header()->world_size,
                  has_steps,
                  reader.facts().contains(kMicroBatchFact)};
    for (uint32_t rank = 1; rank < launch.world_size && !launch.missing_rank; ++rank) {
      if (listing.contains(rank) && taken[rank] < listing.at(rank).size()) {
        launch.part.paths.push_back(listing.at(rank)[taken[rank]++]);
      } else {
        launch.missing_rank = rank;
      }
    }
    launches.push_back(std::move(launch));
  }
  return launches;
}

bool are_compared_joined(const std::vector<Launch>& a, const std::vector<Launch>& b) {
  if (a.empty() || b.empty()) return false;
  bool sizes_differ = false;
  for (const std::vector<Launch>* run : {&a, &b}) {
    for (const Launch& launch : *run) {
      if (launch.has_steps && !launch.has_micro_batches) return false;
      sizes_differ = sizes_differ || launch.world_size != a.front().world_size;
    }
  }
  return sizes_differ;
}

PartReader::PartReader(const Part& part) : is_joined_(part.is_joined) {
  ensure(!part.paths.empty(), "a part of a run has no ledger");
  ranks_.reserve(part.paths.size());
  for (const std::string& path : part.paths) ranks_.push_back({Reader(path)});
}

bool PartReader::next(Step& step) {
  if (!is_joined_) {
    const bool has_step = ranks_.front().reader.next(step);
    steps_ = ranks_.front().reader.steps();
    return has_step;
  }
  for (Rank& rank : ranks_) rank.holds_step = rank.holds_step || rank.reader.next(rank.step);
  if (!std::ranges::all_of(ranks_, &Rank::holds_step)) {
    join_ends();
    return false;
  }
  std::swap(step, ranks_.front().step);
  step.batches = slices_of(step);
  for (size_t rank = 1; rank < ranks_.size(); ++rank) {
    append_slices(slices_of(ranks_[rank].step), step.batches);
  }
  step.earlier_digest = 0;
  // These depend on which rank computed what.
  step.has_draws = false;
  step[Kind::kLocalGradients] = {};
  for (const Kind kind : {Kind::kInitial, Kind::kGradients, Kind::kParameters, Kind::kBuffers,
                          Kind::kOptimizerState, Kind::kUntrained, Kind::kUntrainedBuffers}) {
    join_section(kind, step[kind]);
  }
  for (Rank& rank : ranks_) rank.holds_step = false;
  ++steps_;
  return true;
}

void PartReader::join_section(Kind kind, Section& section) {
  std::map<std::string, uint64_t> added;  // as of an optimizer whose state is sharded
  for (uint32_t rank = 1; rank < ranks_.size(); ++rank) {
    const Section& other = ranks_[rank].step[kind];
    if (section.is_same_as(other)) continue;
    for (size_t i = 0; i < other.values.size(); ++i) {
      const std::string& name = other.names->list()[i];
      const std::optional<uint64_t> known = section.find(name);
      const uint64_t value =
          known ? *known : added.try_emplace(name, other.values[i]).first->second;
      const bool goes_first = !discord_ || (is_trained(kind) && !is_trained(discord_->kind));
      if (value != other.values[i] && goes_first) discord_ = {rank, kind, name};
    }
  }
  if (added.empty()) return;
  std::vector<std::string> names;
  if (section.names) names = section.names->list();
  for (const auto& [name, value] : added) {
    names.push_back(name);
    section.values.push_back(value);
  }
  section.names = std::make_shared<Names>(std::move(names));
}

void PartReader::join_ends() {
  for (const Rank& rank : ranks_) {
    const std::optional<End>& end = rank.reader.end();
    if (end && end->ending == Ending::kFailed) {
      end_ = end;
      return;
    }
  }
  if (!std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.reader.end().has_value(); }))
    return;
  end_ = ranks_.front().reader.end();
  for (uint32_t rank = 1; rank < ranks_.size(); ++rank) {
    const End& other = *ranks_[rank].reader.end();
    end_->untrained.insert(other.untrained.begin(), other.untrained.end());
    if (!discord_ && other.weights_sha256 != end_->weights_sha256) {
      discord_ = {rank, Kind::kParameters, ""};
    }
  }
}

}  // namespace stoker::ledger
