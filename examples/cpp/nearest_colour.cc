// The loader from C++: learns each class's mean colour from augmented batches, and then classifies
// by the nearest one.
//
//   nearest_colour [FOLDER]    a folder for each class; without one, it draws its images
#include <algorithm>
#include <array>
#include <cstring>
#include <exception>
#include <iostream>
#include <memory>
#include <numeric>
#include <vector>

#include "stoker/dataset/array_store.h"
#include "stoker/dataset/image_folder.h"
#include "stoker/loader/pass.h"
#include "stoker/transform/flip.h"
#include "stoker/transform/resize.h"
#include "stoker/transform/to_tensor.h"

namespace {

using Colour = std::array<double, 3>;

std::shared_ptr<const stoker::Transform> augmentation() {
  return std::make_shared<stoker::Compose>(std::vector<std::shared_ptr<const stoker::Transform>>{
      std::make_shared<stoker::RandomResizedCrop>(stoker::Size{32, 32}),
      std::make_shared<stoker::RandomHorizontalFlip>(), std::make_shared<stoker::ToTensor>()});
}

stoker::Dataset folder_dataset(const char* root) {
  const stoker::ImageFolder folder = stoker::list_image_folder(root);
  for (const std::string& warning : folder.warnings) std::cerr << warning << '\n';
  return {folder.store, folder.labels, augmentation()};
}

// Reddish, greenish and bluish patterns.
stoker::Dataset drawn_dataset() {
  constexpr size_t kCount = 300;
  constexpr int kSide = 48;
  constexpr size_t kImageBytes = size_t{3} * kSide * kSide;
  const auto pixels = std::make_shared<std::vector<uint8_t>>(kCount * kImageBytes);
  std::vector<int64_t> labels(kCount);
  for (size_t image = 0; image < kCount; ++image) {
    labels[image] = static_cast<int64_t>(image % 3);
    for (size_t i = 0; i < kImageBytes; ++i) {
      const size_t level = i % 3 == image % 3 ? 150 : 50;
      (*pixels)[image * kImageBytes + i] = static_cast<uint8_t>(level + (i / 3 + image) % 100);
    }
  }
  const stoker::ArrayStore::Layout layout{.count = kCount, .size = {kSide, kSide}};
  return {std::make_shared<stoker::ArrayStore>(
              std::shared_ptr<const uint8_t>(pixels, pixels->data()), layout),
          stoker::Labels::of_classes(labels), augmentation()};
}

// The images are float32 planes, N×C×H×W.
Colour mean_colour(const stoker::ImageStack& images, size_t row) {
  const auto plane = static_cast<size_t>(images.shape.height) * images.shape.width;
  const float* values = reinterpret_cast<const float*>(images.pixels->data()) + row * 3 * plane;
  Colour colour{};
  for (double& channel : colour) {
    channel = std::accumulate(values, values + plane, 0.0) / static_cast<double>(plane);
    values += plane;
  }
  return colour;
}

size_t label_of(const stoker::Batch& batch, size_t row) {
  int64_t label = 0;
  std::memcpy(&label, batch.labels.data() + row * sizeof label, sizeof label);
  return static_cast<size_t>(label);
}

class NearestColour {
 public:
  void learn(const Colour& colour, size_t label) {
    if (label >= classes_.size()) classes_.resize(label + 1);
    auto& [mean, count] = classes_[label];
    ++count;
    for (size_t c = 0; c < 3; ++c) mean[c] += (colour[c] - mean[c]) / count;
  }

  size_t predict(const Colour& colour) const {
    const auto nearer = [&](const Class& a, const Class& b) {
      return distance(a.mean, colour) < distance(b.mean, colour);
    };
    return std::min_element(classes_.begin(), classes_.end(), nearer) - classes_.begin();
  }

 private:
  struct Class {
    Colour mean{};
    double count = 0;
  };

  static double distance(const Colour& a, const Colour& b) {
    double sum = 0;
    for (size_t c = 0; c < 3; ++c) sum += (a[c] - b[c]) * (a[c] - b[c]);
    return sum;
  }

  std::vector<Class> classes_;
};

void train(const stoker::Dataset& dataset) {
  NearestColour model;
  // The position carries the epoch from one pass to the next.
  const auto position = std::make_shared<stoker::Position>();
  for (int epoch = 0; epoch < 2; ++epoch) {
    size_t right = 0;
    stoker::Pass pass(dataset, {.batch_size = 64, .shuffle = true}, stoker::Seed{42}, position, {});
    while (const std::optional<stoker::Batch> batch = pass.next()) {
      for (size_t row = 0; row < batch->request.size(); ++row) {
        const Colour colour = mean_colour(batch->images, row);
        const size_t label = label_of(*batch, row);
        if (model.predict(colour) == label) ++right;
        model.learn(colour, label);
      }
    }
    std::cout << "epoch " << epoch << ": " << right << " of " << dataset.size() << " right\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(argc > 1 ? folder_dataset(argv[1]) : drawn_dataset());
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
