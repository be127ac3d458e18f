#include "stoker/dataset/dataset.h"

#include <fmt/format.h>

#include "stoker/dataset/store/store_view.h"

namespace stoker {

Dataset::Dataset(std::shared_ptr<const SampleStore> images, Labels labels,
                 std::shared_ptr<const Transform> transform, bool exif_transpose)
    : Dataset([all = std::move(transform),
               exif_transpose](uint64_t) { return Preprocessing{*all, exif_transpose}; },
              std::move(images), std::move(labels)) {}

Dataset::Dataset(PreprocessingOf preprocessing_of, std::shared_ptr<const SampleStore> images,
                 Labels labels)
    : images_(std::move(images)),
      labels_(std::move(labels)),
      preprocessing_of_(std::move(preprocessing_of)) {
  if (labels_.size() != images_->size()) {
    throw UsageError(
        fmt::format("There are {} images but {} labels. Give one label for each image.",
                    images_->size(), labels_.size()));
  }
}

Dataset Dataset::concatenate(const std::vector<Dataset>& parts) {
  if (parts.empty()) throw UsageError("There are no datasets to join.");
  const Labels& first = parts[0].labels_;
  std::vector<std::shared_ptr<const SampleStore>> stores;
  std::vector<PreprocessingOf> preprocessings;
  Bytes rows;
  for (const Dataset& part : parts) {
    if (part.labels_.dtype() != first.dtype() || part.labels_.shape() != first.shape()) {
      throw UsageError("The joined datasets' labels differ in type or shape.");
    }
    stores.push_back(part.images_);
    preprocessings.push_back(part.preprocessing_of_);
    rows.append(part.labels_.rows());
  }
  const auto view = std::make_shared<const StoreView>(std::move(stores));
  const auto preprocessing_of = [view, preprocessings](uint64_t index) {
    const StoreView::Place place = view->place_of(index);
    return preprocessings[place.part](place.index);
  };
  return {preprocessing_of, view, Labels(first.dtype(), first.shape(), std::move(rows))};
}

Dataset Dataset::subset(const std::vector<uint64_t>& indices) const {
  const auto view = std::make_shared<const StoreView>(images_, indices);
  const auto preprocessing_of = [view, whole = preprocessing_of_](uint64_t index) {
    return whole(view->place_of(index).index);
  };
  return {preprocessing_of, view,
          Labels(labels_.dtype(), labels_.shape(), labels_.gather(indices))};
}

Record Dataset::decode(uint64_t index, ByteView stored, Key key,
                       const std::function<void(Canvas&)>& use, bool check_whole_file) const {
  try {
    const auto decode_image = [&](const Content& image) {
      Canvas canvas = decode_content(image, plan(index, key, check_whole_file));
      use(canvas);
    };
    const Content content = images_->content(index, stored);
    if (content.encoding != Content::Encoding::kRecord) {
      decode_image(content);
      return {};
    }
    const OpenRecord record(content);
    Record values = record.values(record_plan(index, /*decodes=*/false, check_whole_file));
    if (const Content* image = record.main_image()) decode_image(*image);
    return values;
  } catch (...) {
    std::rethrow_exception(with_image_name(std::current_exception(), images_->name(index),
                                           images_->repair_hint(index)));
  }
}

RecordPlan Dataset::record_plan(uint64_t index, bool decodes, bool checks) const {
  const Transform& transform = preprocessing_of_(index).transform;
  return {decodes, checks, transform.pillow_rule().value_or(kDefaultPillowRule)};
}

void Dataset::check_index(uint64_t index) const {
  if (index >= size()) {
    throw UsageError(fmt::format("There is no sample {} in a dataset of {}.", index, size()));
  }
}

}  // namespace stoker
