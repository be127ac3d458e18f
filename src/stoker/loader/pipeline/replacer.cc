#include "stoker/loader/pipeline/replacer.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/dataset/store/bad_image.h"
#include "stoker/image/decode.h"

namespace stoker {
namespace {

// A key's low children belong to the transform's steps.
constexpr uint64_t kSubstitutesChild = ~uint64_t{0};

// Throws DataError if the image is bad, and nothing if no decoder can tell.
void check_sample(const SampleStore& store, uint64_t index) {
  Bytes bytes;
  store.read(index, bytes);
  try {
    check_content(store.content(index, bytes.view()));
  } catch (const ImageError& error) {
    throw bad_image(store.name(index), error, store.repair_hint(index));
  } catch (const DecoderError&) {
    return;
  }
}

// Rethrows the error unless the image is bad.
BadFile bad_file_behind(const SampleStore& store, uint64_t index, const std::exception_ptr& error) {
  try {
    try {
      std::rethrow_exception(error);
    } catch (const UsageError&) {
      // The transform may have refused the image by its size before a pixel was decoded. A pack
      // would know that it is bad.
      check_sample(store, index);
      throw;
    }
  } catch (const DataError& cause) {
    return {store.name(index), problem_of(cause)};
  }
}

}  // namespace

Replacement Replacer::replace(const Dataset& dataset, const Failure& failure,
                              const std::function<void(uint64_t, ByteView)>& decode,
                              const std::function<bool()>& is_cancelled) const {
  const SampleStore& store = *dataset.images();
  std::vector<BadFile> bad_files = {bad_file_behind(store, failure.index, failure.error)};
  Random random(failure.key.child(kSubstitutesChild));
  const std::span<const uint64_t> pool =
      failure.substitutes.empty() ? std::span(candidates_) : failure.substitutes;
  Bytes bytes;
  for (int tries = 0; tries < kMostTries && !is_cancelled(); ++tries) {
    const uint64_t index =
        pool.empty() ? random.below(dataset.size()) : pool[random.below(pool.size())];
    dataset.check_index(index);
    try {
      store.read(index, bytes);
      decode(index, bytes.view());
      return {failure.row, index, std::move(bad_files)};
    } catch (const Error&) {
      bad_files.push_back(bad_file_behind(store, index, std::current_exception()));
    }
  }
  throw DataError(fmt::format(
      "{}\nNothing can replace it: {} images drawn at random were all bad too. List them with "
      "`stoker verify`.",
      bad_files.front().problem, kMostTries));
}

void Replacements::add(Replacement replacement) {
  const std::lock_guard lock(mutex_);
  found_.push_back(std::move(replacement));
}

std::vector<Replacement> Replacements::apply_to(BatchRequest& request) {
  const std::lock_guard lock(mutex_);
  if (!found_.empty()) request.valid.resize(request.size(), 1);
  std::ranges::sort(found_, {}, &Replacement::row);
  for (const Replacement& replacement : found_) {
    request.indices[replacement.row] = replacement.index;
    request.valid[replacement.row] = 0;
  }
  return std::move(found_);
}

}  // namespace stoker
