#include "source_options.h"

#include <fmt/format.h>

#include <cstdio>
#include <utility>

#include "progress.h"
#include "stoker/dataset/folder/class_file.h"

namespace stoker::cli {

void add_field_options(CLI::App& command, FieldChoice& fields) {
  command
      .add_option("--image-field", fields.image,
                  "The image's field or column, such as left.jpg (default: the only image)")
      ->type_name("FIELD");
  CLI::Option* label =
      command
          .add_option("--label-field", fields.label,
                      "The label's field or column, or json:KEY (default: cls or label)")
          ->type_name("FIELD");
  command
      .add_flag_callback(
          "--no-labels", [&fields] { fields.has_labels = false; }, "Take -1 for each label")
      ->excludes(label);
}

void add_classes_option(CLI::App& command, OpenOptions& options) {
  const auto read = [&options](const std::string& path) {
    options.classes = read_class_file(system_files(), path);
  };
  command
      .add_option_function<std::string>(
          "--classes", read, "The classes in the order of their labels, a name on each line")
      ->type_name("FILE");
}

OpenedImages open_with_progress(const std::vector<std::string>& paths, OpenOptions options,
                                bool quiet) {
  ProgressLine progress;
  progress.show("Listing the images");
  options.on_progress = [&](uint64_t done, uint64_t tars) {
    progress.show_count("Indexed shard", done, tars);
  };
  if (options.on_problem) {
    options.on_problem = [&, tell = std::move(options.on_problem)](const std::string& problem) {
      progress.clear();
      tell(problem);
    };
  }
  OpenedImages images = open_images(paths, options);
  progress.clear();
  if (options.classes) {
    if (auto warning = warning_on_unused_classes(images.classes, images.labels)) {
      images.warnings.push_back(std::move(*warning));
    }
  }
  for (const std::string& warning : images.warnings) {
    if (!quiet) fmt::print(stderr, "Warning: {}\n", warning);
  }
  return images;
}

}  // namespace stoker::cli
