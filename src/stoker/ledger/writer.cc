#include "stoker/ledger/writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "stoker/base/error.h"
#include "stoker/ledger/folder.h"
#include "stoker/ledger/seal.h"
#include "stoker/math/random.h"
#include "stoker/os/user_key.h"

namespace stoker::ledger {
namespace {

uint64_t combine(uint64_t earlier, uint64_t next) { return Key(earlier).child(next).bits(); }

}  // namespace

void Writer::open(const std::string& folder, Header header) {
  ensure(!file_, "a ledger is opened twice");
  std::error_code ignored;  // Creating the file reports it.
  std::filesystem::create_directories(folder, ignored);
  for (uint32_t part = 0; !file_; ++part) {
    path_ = ledger_path(folder, header.rank, part);
    const int number = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (number < 0 && errno != EEXIST) fail_on(errno, "create", path_, "Choose another folder.");
    file_ = Descriptor(number);
  }
  encoder_.header(header);
  flush();
}

void Writer::set_facts(const Facts& facts) {
  for (const auto& [key, value] : facts) {
    const auto [known, is_new] = facts_.try_emplace(key, value);
    if (is_new || known->second != value) changed_facts_[key] = known->second = value;
  }
}

void Writer::add_batch(Batch batch) {
  std::ranges::stable_sort(batch.fields, {}, &Field::name);
  batches_.push_back(std::move(batch));
  if (batches_.size() <= Step::kMostBatches) return;
  for (const Field& field : batches_.front().fields) {
    if (field.dtype == kText) continue;
    for (const uint64_t row : field.rows) step_.earlier_digest = combine(step_.earlier_digest, row);
  }
  ++step_.earlier_batches;
  batches_.pop_front();
}

void Writer::add(Kind kind, std::span<const std::string> names, std::span<const uint64_t> values) {
  if (names.size() != values.size()) throw UsageError("Each name needs one fingerprint.");
  Draft& draft = drafts_.at(static_cast<size_t>(kind));
  draft.may_repeat = kind == Kind::kLocalGradients || !draft.names.empty();
  const size_t before = draft.names.size();
  draft.names.insert(draft.names.end(), names.begin(), names.end());
  draft.values.insert(draft.values.end(), values.begin(), values.end());
  // Backward may run any number of times between two steps.
  if (draft.names.size() >= 1024 && std::bit_width(draft.names.size()) > std::bit_width(before)) {
    merge_repeats(draft);
  }
}

void Writer::merge_repeats(Draft& draft) {
  if (!draft.may_repeat) return;
  Draft merged{.names = {}, .values = {}, .may_repeat = true};
  std::map<std::string_view, size_t> places;
  for (size_t i = 0; i < draft.names.size(); ++i) {
    const auto [place, is_new] = places.try_emplace(draft.names[i], merged.names.size());
    if (is_new) {
      merged.names.push_back(draft.names[i]);
      merged.values.push_back(draft.values[i]);
    } else {
      merged.values[place->second] = combine(merged.values[place->second], draft.values[i]);
    }
  }
  draft = std::move(merged);
}

std::shared_ptr<const Names> Writer::share(std::vector<std::string> names) {
  const uint64_t hash = Names::hash_of(names);
  size_t slot =
      std::ranges::find_if(slots_, [&](const auto& held) { return held && held->hash() == hash; }) -
      slots_.begin();
  if (slot == slots_.size()) {
    slot = std::ranges::min_element(last_uses_) - last_uses_.begin();
    slots_[slot] = std::make_shared<Names>(std::move(names));
    encoder_.names(slot, *slots_[slot]);
  }
  last_uses_[slot] = ++uses_;
  return slots_[slot];
}

void Writer::finish_step(uint32_t optimizer, bool full) {
  seal_facts(changed_facts_, ledger_key);
  if (!changed_facts_.empty()) encoder_.facts(std::exchange(changed_facts_, {}));
  step_.optimizer = optimizer;
  step_.full = full;
  step_.batches.assign(std::move_iterator(batches_.begin()), std::move_iterator(batches_.end()));
  batches_.clear();
  Draft& draws = drafts_[static_cast<size_t>(Kind::kDraws)];
  draws_.take(draws.names, draws.values);
  for (size_t kind = 0; kind < kKinds; ++kind) {
    Draft draft = std::exchange(drafts_[kind], {});
    if (draft.names.empty()) continue;
    merge_repeats(draft);
    step_.sections[kind] = {share(std::move(draft.names)), std::move(draft.values)};
  }
  encoder_.step(step_, slots_);
  const uint64_t next = step_.number + 1;
  step_ = {};
  step_.number = next;
  flush();
}

void Writer::finish(const End& end) {
  encoder_.end(end);
  flush();
  file_ = Descriptor();
}

void Writer::flush() {
  ensure(static_cast<bool>(file_), "a ledger is written that is not open");
  for (ByteView rest = encoder_.bytes(); !rest.empty();) {
    const ssize_t written = write(file_.number(), rest.data(), rest.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) {
      const int error = errno;
      file_ = Descriptor();  // Nothing may follow a torn record.
      fail_on(error, "write", path_, "It stays readable up to its last whole step.");
    }
    rest = rest.subspan(written);
  }
  encoder_.clear();
}

}  // namespace stoker::ledger
