#include "stoker/dataset/store/identity.h"

#include <string>

#include "stoker/base/hash.h"

namespace stoker {
namespace {

void add_with_zero(Hasher& hasher, const std::string& text) {
  hasher.add(as_bytes({text.c_str(), text.size() + 1}));
}

uint64_t finish_with(Hasher& hasher, const Labels& labels) {
  add_with_zero(hasher, std::string(name_of(labels.dtype())));
  hasher.add(labels.shape().empty() ? 0 : static_cast<uint64_t>(labels.shape()[0]));
  hasher.add(labels.rows());
  return hasher.finish();
}

}  // namespace

uint64_t identity_of(const SampleStore& store, const Labels& labels) {
  Hasher hasher;
  hasher.add(store.size());
  for (uint64_t i = 0; i < store.size(); ++i) add_with_zero(hasher, store.relative_path(i));
  return finish_with(hasher, labels);
}

uint64_t identity_of(const NameTable& relative_paths, const Labels& labels) {
  Hasher hasher;
  hasher.add(relative_paths.size());
  hasher.add(as_bytes(relative_paths.blob()));
  return finish_with(hasher, labels);
}

}  // namespace stoker
