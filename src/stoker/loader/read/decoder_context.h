#pragma once

#include "stoker/base/bytes.h"
#include "stoker/loader/read/read_policy.h"
#include "stoker/loader/stats/work_meter.h"

namespace stoker {

// The buffer and the meters that one decoding thread keeps from row to row.
struct DecoderContext {
  // `work` must outlive the context.
  explicit DecoderContext(WorkMeter& work) : decoding(work), reading(work, decoding.lane()) {}

  Bytes bytes;  // what was read for the current row
  BlockMeter meter;
  DecodeMeter decoding;
  ReadMeter reading;
};

}  // namespace stoker
