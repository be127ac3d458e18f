#include "stoker/loader/pipeline/decode_job.h"

namespace stoker {

void DecodeJob::process(size_t row, DecoderContext& context) {
  std::exception_ptr error;
  try {
    const std::optional<Row> input = fetch(row, context);
    if (!input || stacker_.lacks_memory()) return;
    const auto& [content, plan] = *input;
    if (stacker_.options().images == OutputOptions::Images::kDeferredPictures &&
        plan.transform.is_empty() && !plan.check_whole_file) {
      return stacker_.add(row, defer_content(content, plan, name(row), repair_hint(row)));
    }
    Canvas canvas = decode_content(content, plan);
    stacker_.add(row, canvas);
    return;
  } catch (...) {
    error = with_image_name(std::current_exception(), name(row), repair_hint(row));
  }
  try {
    replace(row, error);
  } catch (...) {
    stacker_.fail(row, std::current_exception());
  }
}

}  // namespace stoker
