// Recorded runs, from their bytes to the comparison, its report and the certificate; and the traces
// of operators.
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <sstream>

#include "promises.h"
#include "scratch.h"
#include "stoker/ledger/compare.h"
#include "stoker/ledger/folder.h"
#include "stoker/ledger/follower.h"
#include "stoker/repro/explanation.h"
#include "stoker/repro/json.h"
#include "target.h"

namespace stoker::fuzz {
namespace {

using ledger::Encoder;
using ledger::RecordType;

// Two runs' folders, emptied again at the end.
class RunFolders {
 public:
  RunFolders() = default;
  RunFolders(const RunFolders&) = delete;
  ~RunFolders() {
    for (const std::string& path : paths_) unlink(path.c_str());
  }

  std::string add(int run, uint32_t rank, uint32_t part, ByteView content) {
    const std::string name = ledger::ledger_path(run == 0 ? "a" : "b", rank, part);
    scratch().write(name, content);
    return paths_.emplace_back(scratch().path(name));
  }

  void compare(bool also_certify, bool has_distinct_names) const {
    const std::string a = scratch().path("a");
    const std::string b = scratch().path("b");
    accepts([&] {
      const ledger::Report report = ledger::compare_runs(a, b);
      expect(report.identical || !(report.cause.text.empty() || report.cause.fix.empty()),
             "runs that are not identical get a cause and a fix");
      expect_printable(to_text(report));
      expect_json(to_json(report));
      if (!report.identical || !has_distinct_names) return;
      const ledger::Report reverse = ledger::compare_runs(b, a);
      expect(!reverse.stage, "identical runs are so in either order: " + to_text(reverse));
    });
    if (!also_certify) return;
    accepts([&] { ledger::Follower(a, b).poll(); });
    accepts([&] {
      repro::Certificate certificate;
      certificate.original = repro::open_original(a, {});
      certificate.rerun = repro::take_inventory(b);
      certificate.weights_sha256 = certificate.original.last().end->weights_sha256;
      expect_json(to_json(certificate));
    });
  }

 private:
  std::vector<std::string> paths_;
};

// One process's ledger. It follows `common` choices, but for a few that are its own.
class ChosenLedger {
 public:
  ChosenLedger(std::string_view common, Input& own) : choices_(common) {
    for (int changes = own.below(4); changes > 0 && !choices_.empty(); --changes) {
      const size_t place = own.byte() * choices_.size() / 256;
      choices_[place] = static_cast<char>(own.byte());
    }
    first_step_ = own.rarely() ? 1 + own.below(2) : 0;
    end_ = {own.rarely() ? static_cast<ledger::Ending>(own.below(3)) : ledger::Ending::kExited,
            own.rarely() ? own.pick({"", "other"}) : "weights", "\x1b"};
    if (own.rarely()) end_.untrained["Average\x1b"] = own.pick({"", "1", "2"});
    has_end_ = !own.rarely();
    for (int facts = own.below(3); facts > 0; --facts) {
      const char* key = own.pick(
          {"torch.seed", "torch.threads", "torch.version", "cpu.capability", "gpu.model", "command",
           "ddp.hook", "ddp.buckets_rebuilt", "script.sha256", "python.hash", "library.numpy",
           "switch.deterministic_algorithms", "optimizer0.lr", "optimizer0.fused", "loader0.class",
           "loader0.batch_size", "loader0.num_workers", "loader0.seed", "loader0.dataset_path"});
      facts_[key] = own.pick({"1", "True", "stoker.DataLoader", "\xff\n"});
    }
  }

  std::string encode(ledger::Header header) {
    Input in(choices_);
    Encoder encoder;
    encoder.header(header);
    encoder.facts({{"loader0.class", "x"}, {"loader0.seed", "0"}, {"loader0.num_workers", "0"}});
    encoder.facts({{std::string(ledger::kMicroBatchFact), "4"}});
    encoder.facts(facts_);
    for (size_t slot = 0; slot < 5; ++slot) encoder.names(slot, *slots()[slot]);
    ledger::Section weights = {slots()[0], {9, 9}};
    for (uint64_t number = 0; number < 5 && !in.empty(); ++number) {
      ledger::Step step = chosen_step(in, number);
      if (number == first_step_) step.sections[0] = weights;
      weights = step[ledger::Kind::kParameters];
      step.number = number - first_step_;
      if (number >= first_step_) encoder.step(step, slots());
    }
    if (has_end_) encoder.end(end_);
    return std::string(as_text(encoder.bytes()));
  }

 private:
  static const ledger::NameSlots& slots() {
    const auto names = [](std::vector<std::string> list) {
      return std::make_shared<const ledger::Names>(std::move(list));
    };
    static const ledger::NameSlots all = {names({"w", "b\x1b"}), names({"w"}), names({}),
                                          names({"torch", "numpy"}),
                                          names({"torch loading 0", "torch backward 1"})};
    return all;
  }

  // A choice decides a value, and not how many choices follow, so that a change stays small.
  static ledger::Step chosen_step(Input& all, uint64_t number) {
    Input in(all.take(64));
    ledger::Step step{.optimizer = in.rarely() ? 1U : 0U,
                      .full = !in.rarely(),
                      .evaluation_batches = in.rarely() ? 1U : 0U,
                      .earlier_batches = in.rarely() ? 1U : 0U,
                      .batches = {chosen_batch(in), chosen_batch(in)},
                      .sections = {}};
    step.batches.resize(in.pick({1, 1, 2, 0}));
    for (size_t kind = 1; kind < ledger::kKinds; ++kind) {
      const int slot = std::max(in.byte() - 240, 0) % 4;
      const int usual = kind == 1 ? 3 : kind + 1 == ledger::kKinds ? 4 : 0;
      ledger::Section& section = step.sections[kind];
      section = {slots()[slot == 0 ? usual : slot], {in.byte() + number, in.byte()}};
      section.values.resize(section.names->list().size());
      if (slot == 3) section = {};
    }
    return step;
  }

  static ledger::Batch chosen_batch(Input& in) {
    ledger::Batch batch{0, in.rarely(), {0, 1, 2, in.byte()}, {}};
    if (in.flag()) batch.indices.clear();
    if (const uint8_t rows = in.byte(); rows < 200) batch.own_rows = 5 - rows / 40;
    for (const char* name : {"batch[0]", "batch[1]"}) {
      ledger::Field& field = batch.fields.emplace_back(
          ledger::Field{name, in.rarely() ? "text" : "int64", {4}, {0, 1, 2, in.byte()}});
      const uint8_t form = in.byte();
      if (form >= 128) std::ranges::reverse(field.rows);
      if (form >= 240) field.rows.resize(form % 4);
      if (form == 255) batch.fields.pop_back();
    }
    return batch;
  }

  std::string choices_;
  uint64_t first_step_ = 0;
  ledger::Facts facts_;
  ledger::End end_;
  bool has_end_ = true;
};

void chosen_runs(Input& in) {
  uint32_t ranks = in.pick({1, 1, 1, 2, 3});
  const bool also_certify = in.rarely();
  const std::string_view common = in.take(64 * (1 + in.below(5)));
  RunFolders folders;
  for (int run = 0; run < 2; ++run) {
    if (in.rarely()) ranks = 1 + in.below(3);
    for (uint32_t rank = 0; rank < ranks; ++rank) {
      const uint32_t parts = in.rarely() ? in.below(4) : 1;
      for (uint32_t part = 0; part < std::max(parts, rank == 0 ? 1U : 0U); ++part) {
        const ledger::Header header{rank, in.rarely() ? static_cast<uint32_t>(in.number()) : ranks};
        folders.add(run, rank, part, as_bytes(ChosenLedger(common, in).encode(header)));
      }
    }
  }
  folders.compare(also_certify, /*has_distinct_names=*/true);
}

Seeds sound_ledgers() {
  Seeds ledgers;
  for (const std::string& common : noise()) {
    Input own(common);
    if (ledgers.size() < 4) ledgers.push_back(ChosenLedger(common, own).encode({}));
  }
  return ledgers;
}

void ledger_bytes(Input& in) {
  const size_t kept = in.byte();
  const ByteView bytes = as_bytes(in.rest());
  RunFolders folders;
  const auto read = [&](int run, ByteView content) {
    ledger::Reader reader(folders.add(run, 0, 0, content));
    return accepts([&] {
      for (ledger::Step step; reader.next(step);) {
      }
    });
  };
  const bool is_sound = read(0, bytes);
  expect(read(1, bytes.first(bytes.size() * kept / 256)) || !is_sound, "a torn tail is no error");
}

Seeds ledger_seeds() {
  Seeds seeds = sound_ledgers();
  for (std::string& seed : seeds) seed.insert(0, 1, '\xc0');
  return seeds;
}

// A record is a piece: the runs that get it, its type and its payload. The rest is made right.
void ledger_records(Input& in) {
  const bool also_certify = in.rarely();
  std::array<Encoder, 2> encoders;
  std::array<uint64_t, 2> steps = {};
  for (Encoder& encoder : encoders) encoder.header({});
  while (!in.empty()) {
    Input record(in.piece());
    const int left_out = record.below(3);
    const auto type = static_cast<RecordType>(record.byte());
    std::string payload(record.rest());
    for (int run = 0; run < 2; ++run) {
      if (left_out == run + 1) continue;
      if (type == RecordType::kStep && payload.size() >= 8) {
        store(address_in(payload, 0), steps[run]++);
      }
      encoders[run].record(type, as_bytes(payload));
    }
  }
  RunFolders folders;
  for (int run = 0; run < 2; ++run) folders.add(run, 0, 0, encoders[run].bytes());
  folders.compare(also_certify, /*has_distinct_names=*/false);
}

Seeds record_seeds() {
  Seeds seeds;
  for (const std::string& file : sound_ledgers()) {
    std::string& seed = seeds.emplace_back(choices({255}));
    for (ByteView rest = as_bytes(file).subspan(ledger::kHeaderSize); !rest.empty();) {
      const ledger::FrameHead head = ledger::decode_frame_head(rest).value();
      const std::string record =
          static_cast<char>(head.type) +
          std::string(as_text(rest.subspan(ledger::kFrameHeadSize, head.payload_size)));
      // Each run has a copy of its own, so that a mutation makes a difference.
      seed += pieces({'\1' + record, '\2' + record});
      rest = rest.subspan(ledger::kFrameHeadSize + head.payload_size + ledger::kChecksumSize);
    }
  }
  return seeds;
}

void operator_traces(Input& in) {
  const std::vector<uint64_t> results = {in.byte(), in.byte()};
  std::array<repro::Trace, 2> traces;
  for (repro::Trace& trace : traces) {
    std::istringstream text{std::string(in.piece())};
    if (!accepts<DataError>([&] { trace = repro::parse_trace(text, "t"); })) return;
  }
  expect(!find_origin(traces[0], traces[0], results), "a trace does not differ from itself");
  expect(!find_draw(traces[0], traces[0]), "a trace has no more draws than itself");
  if (const auto draw = find_draw(traces[0], traces[1])) describe_origin(*draw);
  if (const auto origin = find_origin(traces[0], traces[1], results)) {
    expect(!describe_origin(*origin).empty() && !origin_cause(*origin, {}, {}).text.empty(),
           "an origin is put into words");
  }
}

Seeds trace_seeds() {
  const auto trace = [](std::string_view kind, int value) {
    return fmt::format(
        "stoker-trace 1\naten.mm.default\t{0}\tforward\tf32[2]\t1@a 2@b\t{1}@c+ 7@e+\tfc\tLinear\t"
        "t.py\t3\ty = fc(x)\naten.add_.Tensor\tplain\tbackward\t\t{1}@c\t{2}@c\t\t\t\t0\t\n",
        kind, value, value + 2);
  };
  Seeds seeds;
  for (const char* kind : {"plain", "random", "uninitialized", "draw"}) {
    seeds.push_back(choices({5, 0}) + pieces({trace(kind, 3), trace(kind, 4)}));
  }
  return seeds;
}

}  // namespace

Target ledger_target() {
  return {"ledger",
          {{"bytes", ledger_bytes, ledger_seeds},
           {"records", ledger_records, record_seeds},
           {"chosen", chosen_runs, noise},
           {"traces", operator_traces, trace_seeds}}};
}

}  // namespace stoker::fuzz
