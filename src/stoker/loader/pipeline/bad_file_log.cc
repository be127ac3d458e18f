#include "stoker/loader/pipeline/bad_file_log.h"

#include <fmt/format.h>

#include "stoker/base/error.h"

namespace stoker {

bool BadFileLog::add(const BadFile& file) {
  if (!names_.insert(file.name).second) return false;
  files_.push_back(file);
  return true;
}

void BadFileLog::check_share(uint64_t dataset_size, std::optional<double> most_share) const {
  const double share = static_cast<double>(files_.size()) / static_cast<double>(dataset_size);
  if (files_.empty() || share <= most_share.value_or(kUsualShare)) return;
  if (!most_share && files_.size() <= kUsualCount) return;
  throw DataError(fmt::format(
      "At least {} of the dataset's {} images are bad, and on_error=\"replace\" allows {:g}%. The "
      "latest: {}\nList them all with `stoker verify`, or raise max_bad_share.",
      files_.size(), dataset_size, 100 * most_share.value_or(kUsualShare), files_.back().problem));
}

}  // namespace stoker
