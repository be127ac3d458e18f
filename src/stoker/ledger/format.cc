#include "stoker/ledger/format.h"

#include <fmt/format.h>

#include <algorithm>

#include "stoker/base/error.h"
#include "stoker/base/hash.h"
#include "stoker/math/random.h"

namespace stoker::ledger {
namespace {

constexpr uint8_t kNoSlot = 0xff;
constexpr uint32_t kNoSlice = 0xffffffff;
constexpr size_t kKindsOfVersion1 = 7;

class Output {
 public:
  template <class T>
  void put(T value) {
    bytes_.append(std::bit_cast<std::array<uint8_t, sizeof(T)>>(value));
  }
  void count(size_t number) { put(static_cast<uint32_t>(number)); }
  void text(std::string_view value) {
    count(value.size());
    bytes_.append(as_bytes(value));
  }
  template <class T>
  void numbers(const std::vector<T>& values) {
    count(values.size());
    bytes_.append(raw_rows(values));
  }
  ByteView view() const { return bytes_.view(); }

 private:
  Bytes bytes_;
};

class Input {
 public:
  explicit Input(ByteView bytes) : rest_(bytes) {}

  template <class T>
  T get() {
    return load<T>(take(sizeof(T)).data());
  }
  // A number of items of at least `item_size` bytes each, which bounds what is allocated for them.
  size_t count(size_t item_size) {
    const size_t number = get<uint32_t>();
    if (number > rest_.size() / item_size) throw DataError("a record counts more than it holds");
    return number;
  }
  std::string_view text() { return as_text(take(count(1))); }
  template <class T>
  void numbers(std::vector<T>& values) {
    values.resize(count(sizeof(T)));
    const ByteView bytes = take(values.size() * sizeof(T));
    if (!bytes.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  }
  void finish() const {
    if (!rest_.empty()) throw DataError("a record is longer than its content");
  }

 private:
  ByteView take(size_t size) {
    if (size > rest_.size()) throw DataError("a record is shorter than its content");
    const ByteView taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  ByteView rest_;
};

uint32_t head_check(ByteView head) { return static_cast<uint32_t>(hash64(head.first(5))); }

void encode_batch(const Batch& batch, Output& out) {
  out.put(batch.loader);
  out.put<uint8_t>(batch.background);
  out.numbers(batch.indices);
  out.count(batch.fields.size());
  for (const Field& field : batch.fields) {
    out.text(field.name);
    out.text(field.dtype);
    out.numbers(field.shape);
    out.numbers(field.rows);
  }
  out.put(batch.own_rows.value_or(kNoSlice));
}

void decode_batch(Input& in, uint32_t version, Batch& batch) {
  batch.loader = in.get<uint32_t>();
  batch.background = in.get<uint8_t>() != 0;
  in.numbers(batch.indices);
  batch.fields.resize(in.count(16));
  for (Field& field : batch.fields) {
    field.name = in.text();
    field.dtype = in.text();
    in.numbers(field.shape);
    in.numbers(field.rows);
  }
  const uint32_t own_rows = version > 1 ? in.get<uint32_t>() : kNoSlice;
  batch.own_rows = own_rows == kNoSlice ? std::nullopt : std::optional(own_rows);
}

void decode_section(Input& in, const NameSlots& slots, Section& section) {
  const auto slot = in.get<uint8_t>();
  if (slot == kNoSlot) {
    section.names = nullptr;
    section.values.clear();
    return;
  }
  if (slot >= slots.size() || !slots[slot]) throw DataError("a step uses names that are missing");
  section.names = slots[slot];
  in.numbers(section.values);
  if (section.values.size() != section.names->list().size()) {
    throw DataError("a step's fingerprints do not match its names");
  }
}

}  // namespace

uint64_t chain_checksum(uint64_t previous, ByteView bytes) {
  return mix64(previous) ^ hash64(bytes);
}

void Encoder::header(const Header& header) {
  Output out;
  out.put(load<uint64_t>(as_bytes(kMagic).data()));
  out.put(kFormatVersion);
  out.put(header.rank);
  out.put(header.world_size);
  checksum_ = chain_checksum(0, out.view());
  out.put(checksum_);
  out_.append(out.view());
}

void Encoder::record(RecordType type, ByteView payload) {
  if (payload.size() > kMostPayload) throw UsageError("One step's record would exceed 256 MiB.");
  const size_t start = out_.size();
  out_.resize(start + kFrameHeadSize);
  store(out_.data() + start, static_cast<uint32_t>(payload.size()));
  store(out_.data() + start + 4, type);
  store(out_.data() + start + 5, head_check(bytes().subspan(start)));
  out_.append(payload);
  checksum_ = chain_checksum(checksum_, bytes().subspan(start));
  out_.append(std::bit_cast<std::array<uint8_t, kChecksumSize>>(checksum_));
}

void Encoder::facts(const Facts& facts) {
  Output out;
  out.count(facts.size());
  for (const auto& [key, value] : facts) {
    out.text(key);
    out.text(value);
  }
  record(RecordType::kFacts, out.view());
}

void Encoder::names(size_t slot, const Names& names) {
  Output out;
  out.put(static_cast<uint8_t>(slot));
  out.count(names.list().size());
  for (const std::string& name : names.list()) out.text(name);
  record(RecordType::kNames, out.view());
}

void Encoder::step(const Step& step, const NameSlots& slots) {
  Output out;
  out.put(step.number);
  out.put(step.optimizer);
  out.put<uint8_t>(step.full);
  out.put(step.evaluation_batches);
  out.put(step.earlier_batches);
  out.put(step.earlier_digest);
  out.count(step.batches.size());
  for (const Batch& batch : step.batches) encode_batch(batch, out);
  for (const Section& section : step.sections) {
    if (!section.names) {
      out.put(kNoSlot);
      continue;
    }
    out.put(static_cast<uint8_t>(std::ranges::find(slots, section.names) - slots.begin()));
    out.numbers(section.values);
  }
  record(RecordType::kStep, out.view());
}

void Encoder::end(const End& end) {
  Output out;
  out.put(end.ending);
  out.text(end.weights_sha256);
  out.text(end.problem);
  out.count(end.untrained.size());
  for (const auto& [name, sha256] : end.untrained) {
    out.text(name);
    out.text(sha256);
  }
  record(RecordType::kEnd, out.view());
}

Header decode_header(ByteView bytes) {
  Input in(bytes.subspan(kMagic.size()));
  const auto version = in.get<uint32_t>();
  const Header header{in.get<uint32_t>(), in.get<uint32_t>(), version};
  if (in.get<uint64_t>() != chain_checksum(0, bytes.first(kHeaderSize - kChecksumSize))) {
    throw DataError("the header's checksum is wrong");
  }
  if (version == 0 || version > kFormatVersion) {
    throw UsageError(fmt::format("has format version {}, and this Stoker reads versions 1 to {}",
                                 version, kFormatVersion));
  }
  return header;
}

std::optional<FrameHead> decode_frame_head(ByteView bytes) {
  const FrameHead head{load<RecordType>(&bytes[4]), load<uint32_t>(bytes.data())};
  if (load<uint32_t>(&bytes[5]) != head_check(bytes) || head.payload_size > kMostPayload) return {};
  return head;
}

void decode_facts(ByteView payload, Facts& facts) {
  Input in(payload);
  for (size_t left = in.count(8); left > 0; --left) {
    const std::string key(in.text());
    facts[key] = in.text();
  }
  in.finish();
}

void decode_names(ByteView payload, NameSlots& slots) {
  Input in(payload);
  const auto slot = in.get<uint8_t>();
  if (slot >= slots.size()) throw DataError("a list of names has no valid slot");
  std::vector<std::string> list(in.count(4));
  for (std::string& name : list) name = in.text();
  in.finish();
  slots[slot] = std::make_shared<Names>(std::move(list));
}

void decode_step(ByteView payload, uint32_t version, const NameSlots& slots, Step& step) {
  Input in(payload);
  step.number = in.get<uint64_t>();
  step.optimizer = in.get<uint32_t>();
  step.full = in.get<uint8_t>() != 0;
  step.evaluation_batches = in.get<uint64_t>();
  step.earlier_batches = in.get<uint64_t>();
  step.earlier_digest = in.get<uint64_t>();
  const size_t batches = in.count(13);
  if (batches > Step::kMostBatches) throw DataError("a step has too many batches");
  step.batches.resize(batches);
  for (Batch& batch : step.batches) decode_batch(in, version, batch);
  const size_t stored = version > 1 ? kKinds : kKindsOfVersion1;
  for (size_t kind = 0; kind < stored; ++kind) decode_section(in, slots, step.sections[kind]);
  for (size_t kind = stored; kind < kKinds; ++kind) step.sections[kind] = {};
  step.has_draws = version > 1;
  in.finish();
}

End decode_end(ByteView payload, uint32_t version) {
  Input in(payload);
  End end;
  end.ending = in.get<Ending>();
  if (end.ending > Ending::kFailed) throw DataError("the last record names no known ending");
  end.weights_sha256 = in.text();
  end.problem = in.text();
  for (size_t left = version > 1 ? in.count(8) : 0; left > 0; --left) {
    const std::string name(in.text());
    end.untrained[name] = in.text();
  }
  in.finish();
  return end;
}

}  // namespace stoker::ledger
