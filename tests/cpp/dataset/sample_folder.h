#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <string>

#include "stoker/dataset/image_folder.h"
#include "stoker/dataset/pack/pack_writer.h"
#include "support/stored_images.h"
#include "support/temp_dir.h"
#include "support/test_images.h"

namespace stoker::test {

// A fixture with four JPEGs and a PNG in "source", which pack() writes as three shards.
class SampleFolder : public ::testing::Test {
 protected:
  SampleFolder() {
    dir.write("source/cat/0.jpg", make_jpeg({160, 120}, 0).view());
    dir.write("source/cat/1.jpg", make_jpeg({130, 170}, 1).view());
    dir.write("source/cat/2.jpg", make_png({20, 30}, 2).view());
    dir.write("source/dog/3.jpg", make_jpeg({128, 128}, 3).view());
    dir.write("source/dog/4.jpg", make_jpeg({200, 100}, 4).view());
    options.shard_samples = 2;
    options.threads = 2;
  }

  ImageFolder source() const { return list_image_folder(dir.path("source")); }

  PackReport pack(const std::string& name = "pack", FileSystem& files = system_files()) const {
    const ImageFolder folder = source();
    return write_pack(folder.store, folder.labels, folder.classes, dir.path(name), options, files);
  }

  // By file name.
  std::map<std::string, std::string> content_of(const std::string& name) const {
    std::map<std::string, std::string> content;
    for (const auto& entry : std::filesystem::directory_iterator(dir.path(name))) {
      content[entry.path().filename()] = dir.read(entry.path().string());
    }
    return content;
  }

  static std::string bytes_of(const SampleStore& store, uint64_t index) {
    Bytes bytes;
    store.read(index, bytes);
    open_stored(store, index, bytes);
    return std::string(as_text(bytes.view()));
  }

  TempDir dir;
  PackOptions options;
};

}  // namespace stoker::test
