#include "stoker/dataset/pack/pack_receipt.h"

#include <array>
#include <string_view>

#include "stoker/dataset/store/record.h"

namespace stoker {
namespace {

constexpr std::string_view kReceiptTag = "\x89STKRCP1";

constexpr std::array kCounts = {&PackTally::samples,      &PackTally::as_tiles,
                                &PackTally::as_pixels,    &PackTally::shrunk,
                                &PackTally::bad_files,    &PackTally::unreadable,
                                &PackTally::source_bytes, &PackTally::pack_bytes};

}  // namespace

void PackTally::add(const PackTally& other) {
  for (const auto count : kCounts) this->*count += other.*count;
}

Bytes encode_receipt(const PackReceipt& receipt) {
  RecordWriter record(kReceiptTag);
  record.add_number(receipt.signature);
  record.add_number(receipt.stamps);
  record.add_number(receipt.shard.size);
  record.add_number(receipt.shard.checksum);
  for (const auto count : kCounts) record.add_number(receipt.tally.*count);
  record.add_table(receipt.entries);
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
    for (const auto count : kCounts) receipt.tally.*count = record.number();
    receipt.entries = record.table<PackEntry>();
    RecordReader::require(receipt.entries.size() == receipt.tally.samples);
    while (receipt.problems.size() < receipt.tally.bad_files) {
      receipt.problems.emplace_back(as_text(record.block()));
    }
    return receipt;
  } catch (const DataError&) {
    return std::nullopt;
  }
}

}  // namespace stoker
