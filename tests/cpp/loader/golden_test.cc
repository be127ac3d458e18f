// Pins whole batches, and their fingerprints in a ledger, for every CPU. The digests are those of
// tests/python/test_golden.py. A change that fails here breaks users' old runs.
#include <gtest/gtest.h>

#include "stoker/base/sha256.h"
#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/pack/pack_reader.h"
#include "stoker/dataset/pack/pack_writer.h"
#include "stoker/ledger/fingerprint.h"
#include "stoker/loader/pass.h"
#include "stoker/transform/auto_augment.h"
#include "stoker/transform/crop.h"
#include "stoker/transform/erase.h"
#include "stoker/transform/flip.h"
#include "stoker/transform/resize.h"
#include "stoker/transform/to_tensor.h"
#include "support/reference.h"
#include "support/temp_dir.h"

namespace stoker::test::golden {
namespace {

using std::make_shared;

void append_passes(const Dataset& dataset, const ScheduleOptions& schedule, int count, Bytes& all) {
  const auto position = make_shared<Position>();
  for (int epoch = 0; epoch < count; ++epoch) {
    Pass pass(dataset, schedule, Seed{42}, position, {.threads = 2});
    while (const std::optional<Batch> batch = pass.next()) {
      const ImageStack& images = batch->images;
      const size_t row = images.shape.elements() * size_of(images.format.dtype);
      all.append({images.pixels->data(), batch->request.size() * row});
    }
  }
}

struct Golden {
  std::optional<PillowRule> rule;
  std::string_view digest;
  uint64_t fingerprint;
};

void expect_batches(const Steps& steps, const std::vector<Golden>& goldens) {
  const TempDir dir;
  const ImageFolder folder = list_image_folder("tests/python/golden");
  write_pack(folder.store, folder.labels, folder.classes, dir.path("pack"), {}, system_files());
  const Pack pack = open_pack(dir.path("pack"));
  EXPECT_EQ(pack.identity, 0x85e5d605f6b698adU);

  for (const auto& [rule, digest, fingerprint] : goldens) {
    const auto transform = make_shared<Compose>(steps, rule);
    for (const Dataset& dataset : {Dataset(folder.store, folder.labels, transform),
                                   Dataset(pack.store, pack.labels, transform)}) {
      Bytes all;
      append_passes(dataset, {.batch_size = 5, .shuffle = true}, 3, all);
      append_passes(dataset, {.batch_size = 3, .shuffle = true, .shard = Shard{4, 5}}, 1, all);
      EXPECT_EQ(to_hex(sha256(all.view())).substr(0, 16), digest);
      EXPECT_EQ(ledger::fingerprint(all.view()), fingerprint);
    }
  }
}

std::shared_ptr<Normalize> imagenet_normalize() {
  return make_shared<Normalize>(std::vector{0.485, 0.456, 0.406}, std::vector{0.229, 0.224, 0.225});
}

STOKER_ON_EVERY_TARGET(GoldenBatches);

TEST_P(GoldenBatches, OfImageNetsRecipe) {
  expect_batches({make_shared<RandomResizedCrop>(Size{32, 32}), make_shared<RandomHorizontalFlip>(),
                  make_shared<ToTensor>(), imagenet_normalize()},
                 {{std::nullopt, "f2d8a85253f5ff89", 0x7afb26f6bee241baU},
                  {PillowRule::k13, "b163314b760138ec", 0x5c045e5faf2c4d82U}});
}

TEST_P(GoldenBatches, OfCifarsRecipe) {
  expect_batches({make_shared<Resize>(Size{30, 30}, Filter::kBicubic),
                  make_shared<RandomCrop>(Size{30, 30}, Padding{4, 4, 4, 4, PaddingMode::kReflect}),
                  make_shared<RandomVerticalFlip>(), make_shared<PILToTensor>()},
                 {{std::nullopt, "5cec5be07cf395a8", 0xe4fc64a9fecafd75U},
                  {PillowRule::k13, "4ef0c2bbac16a696", 0xeb6111e9002d9de8U}});
}

TEST_P(GoldenBatches, OfRandAugmentAndErasing) {
  expect_batches({make_shared<RandomResizedCrop>(Size{96, 96}, Range{0.08, 1.0},
                                                 Range{3.0 / 4, 4.0 / 3}, Filter::kBicubic),
                  make_shared<RandomHorizontalFlip>(),
                  make_shared<RandAugment>(2, 9, 31, OperationOptions{.filter = Filter::kBicubic}),
                  make_shared<ToTensor>(), imagenet_normalize(), make_shared<RandomErasing>()},
                 {{std::nullopt, "57305913b5f2fd87", 0x536b0766b780a57cU},
                  {PillowRule::k13, "57305913b5f2fd87", 0x536b0766b780a57cU}});
}

}  // namespace
}  // namespace stoker::test::golden
