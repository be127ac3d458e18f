#include "stoker/dataset/pack/pack_receipt.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "stoker/dataset/store/record.h"

namespace stoker {
namespace {

constexpr std::string_view kReceiptTag = "\x89STKRCP2";

constexpr std::array kCounts = {&PackCounters::samples,      &PackCounters::as_tiles,
                                &PackCounters::as_pixels,    &PackCounters::shrunk,
                                &PackCounters::bad_files,    &PackCounters::unreadable,
                                &PackCounters::source_bytes, &PackCounters::pack_bytes};

}  // namespace

void PackCounters::add(const PackCounters& other) {
  for (const auto count : kCounts) this->*count += other.*count;
}

Bytes encode_receipt(const PackReceipt& receipt) {
  RecordWriter record(kReceiptTag);
  record.add_number(receipt.signature);
  record.add_number(receipt.stamps);
  record.add_number(receipt.shard.size);
  record.add_number(receipt.shard.checksum);
  for (const auto count : kCounts) record.add_number(receipt.counters.*count);
  record.add_block(raw_rows(receipt.entries));
  for (const std::string& problem : receipt.problems) record.add_block(as_bytes(problem));
  return record.finish();
}

std::optional<PackReceipt> parse_receipt(ByteView bytes) {
  try {
    RecordReader record(bytes, kReceiptTag);
    PackReceipt receipt;
    receipt.signature = record.number();
    receipt.stamps = record.number();
    receipt.shard.size = record.number();
    receipt.shard.checksum = record.number();
    for (const auto count : kCounts) receipt.counters.*count = record.number();
    receipt.entries = record.table<PackEntry>();
    RecordReader::require(
        std::cmp_equal(std::ranges::count_if(receipt.entries, &PackEntry::begins_sample),
                       receipt.counters.samples));
    while (receipt.problems.size() < receipt.counters.bad_files) {
      receipt.problems.emplace_back(as_text(record.block()));
    }
    return receipt;
  } catch (const DataError&) {
    return std::nullopt;
  }
}

}  // namespace stoker
