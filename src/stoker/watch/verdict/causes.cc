#include "stoker/watch/verdict/causes.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "stoker/text/text.h"
#include "stoker/watch/verdict/phrases.h"
#include "stoker/watch/verdict/remedies.h"

namespace stoker::watch {
namespace {

// Each rule asks whether the fault is with `odd`, and is tried both ways round.
using Cause = std::optional<std::string>;
using Rule = Cause (*)(const Course& odd, const Course& other);

const Call* last_call(const Course& course) {
  return course.calls.empty() ? nullptr : course.calls.back();
}

std::string who(const Course& course) { return name_ranks(course.ranks); }
std::string_view framework_of(const Course& course) { return course.process->framework; }

// What tells a call from the others. All that a framework logs may have one site.
const std::string& identity(const Call& call) {
  return call.origin.purpose == Purpose::kLoggedValue ? call.label : call.site;
}

bool has_visited(const Course& course, const std::string& place) {
  return std::ranges::binary_search(course.process->visited, place);
}

bool is_new_to(const Course& course, const Call& call) {
  return !identity(call).empty() && !has_visited(course, identity(call));
}

size_t common_loops(const std::vector<Loop>& a, const std::vector<Loop>& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

// How many of the loops around `call` the course still stands in.
size_t loops_shared(const Course& course, const Call& call) {
  const Call* own = last_call(course);
  return own == nullptr ? 0 : common_loops(own->origin.loops, call.origin.loops);
}

// Whether the course has been in the outermost loop around `call`, and is in it no more.
bool has_left(const Course& course, const Call* call) {
  return call != nullptr && !call->origin.loops.empty() && loops_shared(course, *call) == 0 &&
         has_visited(course, call->origin.loops.front().site);
}

bool gathers(const Call& call) {
  return call.kind == OpKind::kAllGather || call.kind == OpKind::kGather;
}

std::string only_on(const Course& odd, const Call& call) {
  const std::string site = printable(call.site);
  if (call.origin.purpose == Purpose::kLoggedValue) {
    return fmt::format("Only {} logged \"{}\" with sync_dist=True.\n{}", who(odd),
                       printable(call.label), how_to_order(Purpose::kLoggedValue));
  }
  if (call.origin.purpose == Purpose::kBuffers) {
    return fmt::format(
        "DDP's forward pass broadcasts the model's buffers, and only {} ran it at {}.\n{}",
        who(odd), site, remedy(Fault::kForwardOnSomeRanks, framework_of(odd)));
  }
  const std::string& guard = call.origin.guard;
  const std::string& through = call.origin.through;
  return fmt::format(
      "Only {} made the call at {}{}.\n{}", who(odd), site,
      guard.empty() ? "" : ", under the condition at " + printable(guard),
      through.empty()
          ? "It is a collective: make it on every rank, or on none."
          : fmt::format("{} communicates with all ranks. Call it on every rank, outside any\n"
                        "condition, and use its result only where you need it.",
                        printable(through)));
}

// One call too many has shifted the rest by one, until two calls did not fit.
Cause extra_call_earlier(const Course& odd, const Course& other) {
  const size_t known = std::min(odd.calls.size(), other.calls.size());
  const auto back = [](const Course& course, size_t steps) -> const Call& {
    return *course.calls[course.calls.size() - 1 - steps];
  };
  for (size_t steps = 1; steps < known; ++steps) {
    const Call& met = back(other, steps);
    const Call& shifted = back(odd, steps - 1);
    if (met.kind != shifted.kind || identity(met) != identity(shifted)) break;
    const Call& extra = back(odd, steps);
    if (!is_new_to(other, extra)) continue;
    return fmt::format("An earlier call met {} of {}, and shifted all after it.\n{}",
                       printable(describe_with_site(met)), who(other), only_on(odd, extra));
  }
  return std::nullopt;
}

Cause call_on_some_ranks(const Course& odd, const Course& other) {
  const Call* call = last_call(odd);
  if (call == nullptr || !is_collective(call->kind) || !is_new_to(other, *call))
    return std::nullopt;
  const Call* others = last_call(other);
  const bool alone_is_guarded =
      !call->origin.guard.empty() && (others == nullptr || others->origin.guard.empty());
  const bool alone_logs = others != nullptr && call->origin.purpose == Purpose::kLoggedValue;
  if ((!alone_is_guarded || has_left(odd, others)) && !alone_logs) return std::nullopt;
  return only_on(odd, *call);
}

Cause another_order(const Course& odd, const Course& other) {
  const Call* a = last_call(odd);
  const Call* b = last_call(other);
  if (a == nullptr || b == nullptr || a->site != b->site ||
      a->origin.purpose != b->origin.purpose || gathers(*a) || a->label.empty() ||
      b->label.empty() || a->label == b->label) {
    return std::nullopt;
  }
  return fmt::format(
      "The ranks make these calls in different orders: {} at \"{}\", and {} at \"{}\".\n{}",
      ranks_that(odd.ranks, "is", "are"), printable(a->label), who(other), printable(b->label),
      how_to_order(a->origin.purpose));
}

Cause unused_parameters(const Course& odd, const Course& other) {
  const Call* own = last_call(odd);
  const Call* call = last_call(other);
  if (call == nullptr || call->origin.purpose != Purpose::kGradients || other.backwards == 0 ||
      odd.backwards != other.backwards ||
      (own != nullptr && own->origin.purpose == Purpose::kGradients)) {
    return std::nullopt;
  }
  if (odd.process->was_unsynced) {
    return fmt::format(
        "Backward pass {} ran under no_sync() on {}, and not on {}.\n"
        "Choose the steps that skip the reduction by a count that is the same on every rank.",
        odd.backwards, who(odd), who(other));
  }
  return fmt::format(
      "Backward pass {} of {} ended without DDP's reduction of the gradients: it left some\n"
      "parameters without a gradient.\n{}",
      odd.backwards, who(odd), remedy(Fault::kUnusedParameters, framework_of(odd)));
}

// The loader in whose loop `call` stands, or null. A framework's loader has no loop of the user's,
// and is then the one that shares the most loops with the call.
const Fetching* loader_around(const Course& course, const Call& call) {
  const Fetching* best = nullptr;
  size_t most = 1;
  for (const Fetching& loader : course.process->fetching) {
    const size_t common = common_loops(loader.loops, call.origin.loops);
    if (common < most || std::any_of(
                             loader.loops.begin() + static_cast<ptrdiff_t>(common),
                             loader.loops.end(), [](auto& loop) { return loop.is_users; })) {
      continue;
    }
    best = &loader;
    most = common;
  }
  return best;
}

const Fetching* same_loader(const Course& course, const Fetching* like) {
  for (const Fetching& loader : course.process->fetching) {
    if (like != nullptr && loader.site == like->site && loader.loops == like->loops) return &loader;
  }
  return nullptr;
}

std::string skipped_step(const Course& odd, const Course& other) {
  return fmt::format("{} skipped a step: {} backward passes, where {} in pass {}.\n{}",
                     capitalized(who(odd)), odd.backwards, ranks_that(other.ranks, "is", "are"),
                     other.backwards, remedy(Fault::kSkippedStep, framework_of(odd)));
}

Cause fewer_batches(const Course& odd, const Course& other) {
  const Call* call = last_call(other);
  const Fetching* theirs = call == nullptr ? nullptr : loader_around(other, *call);
  const Fetching* own = same_loader(odd, theirs);
  if (own == nullptr || loops_shared(odd, *call) >= common_loops(own->loops, call->origin.loops) ||
      !own->is_pass_complete || own->longest_pass >= theirs->longest_pass) {
    return std::nullopt;
  }
  return fmt::format("The loader at {} has {} batches on {}, and {}{} on {}.\n{}",
                     printable(own->site), own->longest_pass, who(odd),
                     theirs->is_pass_complete ? "" : "at least ", theirs->longest_pass, who(other),
                     remedy(Fault::kUnequalBatches, framework_of(odd)));
}

Cause left_the_loop(const Course& odd, const Course& other) {
  const Call* call = last_call(other);
  if (call == nullptr) return std::nullopt;
  const std::vector<Loop>& loops = call->origin.loops;
  const size_t shared = loops_shared(odd, *call);
  if (shared == loops.size()) return std::nullopt;
  const std::string agree = remedy(Fault::kEarlyStop, framework_of(odd));

  const Fetching* theirs = loader_around(other, *call);
  const Fetching* own = same_loader(odd, theirs);
  // The loaders' counts are those of now, and a call that did not fit may have returned.
  const bool has_gone_on = odd.process->backwards != odd.backwards;
  if (own != nullptr && !has_gone_on && shared < common_loops(own->loops, loops)) {
    if (!own->is_pass_complete) {
      return fmt::format("{} stopped in the middle of an epoch.\n{}", capitalized(who(odd)), agree);
    }
    if (own->batches >= theirs->batches && odd.backwards < other.backwards) {
      return skipped_step(odd, other);
    }
    if (shared == 0 && common_loops(own->loops, loops) > 1 && own->batches <= theirs->batches) {
      return fmt::format("{} stopped after fewer epochs.\n{}", capitalized(who(odd)), agree);
    }
    if (!loops[shared].can_be_left) return std::nullopt;
  }
  const Loop& loop = loops[shared];
  if (!loop.is_users || !loop.can_be_left || !has_visited(odd, loop.site)) return std::nullopt;
  return fmt::format("{} left the loop at {} before {}.\n{}", capitalized(who(odd)),
                     printable(loop.site), who(other), agree);
}

Cause went_round_without_backward(const Course& odd, const Course& other) {
  const Call* own = last_call(odd);
  const Call* call = last_call(other);
  if (own == nullptr || call == nullptr || call->origin.purpose != Purpose::kGradients ||
      call->origin.loops.empty() || loops_shared(odd, *call) < call->origin.loops.size() ||
      odd.backwards >= other.backwards || is_new_to(other, *own)) {
    return std::nullopt;
  }
  // Ranks that have not fetched a later batch may only be behind.
  const Fetching* theirs = loader_around(other, *call);
  const Fetching* loader = same_loader(odd, theirs);
  if (loader == nullptr) return std::nullopt;
  // Accelerate's loader communicates as it begins a pass.
  const bool begins_pass =
      loader->is_pass_complete && std::ranges::count(own->origin.loops, own->site, &Loop::site) > 0;
  if (loader->batches + (begins_pass ? 1 : 0) <= theirs->batches) return std::nullopt;
  return skipped_step(odd, other);
}

// A library's function that the other ranks have never called, where theirs is a usual call.
Cause hidden_collective(const Course& odd, const Course& other) {
  const Call* call = last_call(odd);
  const Call* others = last_call(other);
  if (call == nullptr || call->origin.through.empty() || !is_new_to(other, *call) ||
      call->kind == OpKind::kBarrier || !is_collective(call->kind)) {
    return std::nullopt;
  }
  const bool is_theirs_as_odd = others != nullptr && others->kind != OpKind::kBarrier &&
                                !others->origin.through.empty() && is_new_to(odd, *others);
  // Ranks that have left the others' outermost loop may only have stopped early.
  if (is_theirs_as_odd || has_left(odd, others)) return std::nullopt;
  return only_on(odd, *call);
}

std::string facts(const Course& a, const Course& b, std::string_view difference) {
  const Call* one = last_call(a);
  const Call* other = last_call(b);
  if (one != nullptr && other != nullptr && one->site == other->site &&
      one->origin == other->origin && difference != "operation") {
    return fmt::format(
        "Every rank must pass the same {} to this call: find what makes it depend on the rank or\n"
        "on its data.{}",
        difference,
        difference != "element count" ? ""
        : gathers(*one)
            ? " Pad to one size, or use all_gather_object."
            : " If a loop goes over several tensors, all ranks must take them in one order.");
  }
  std::string text;
  for (const auto& [inside, outside] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    const Call* call = last_call(*inside);
    if (call == nullptr) continue;
    const size_t shared = loops_shared(*outside, *call);
    if (shared == call->origin.loops.size() || !call->origin.loops[shared].is_users) continue;
    text += fmt::format(
        "{} in the loop at {}, and {} not.\n", capitalized(ranks_that(inside->ranks, "is", "are")),
        printable(call->origin.loops[shared].site), ranks_that(outside->ranks, "is", "are"));
  }
  const bool is_message = other != nullptr && !is_collective(other->kind);
  return text +
         (is_message
              ? "Every message needs a send and a receive. Stoker cannot tell why one is missing."
              : "All ranks must make the same collective calls, in the same order. Stoker cannot "
                "tell why\nthese did not.");
}

}  // namespace

Course Course::up_to(const ProcessState& process, const GroupState& group, uint64_t number,
                     std::vector<int32_t> ranks) {
  Course course = without_call(process, std::move(ranks));
  const size_t count = group.history.size() - (group.collectives - 1 - number);
  for (size_t i = 0; i < count; ++i) course.calls.push_back(&process.calls[group.history[i]]);
  if (count <= group.backwards.size()) course.backwards = group.backwards[count - 1];
  return course;
}

Course Course::waiting_in(const ProcessState& process, const Pending& operation,
                          std::vector<int32_t> ranks) {
  const GroupState& group = process.groups[operation.group];
  const Call& call = process.calls[operation.call];
  if (is_collective(call.kind) && operation.number < group.collectives &&
      group.collectives - operation.number <= group.history.size()) {
    return up_to(process, group, operation.number, std::move(ranks));
  }
  return {&process, std::move(ranks), {&call}, process.backwards};
}

Course Course::without_call(const ProcessState& process, std::vector<int32_t> ranks) {
  return {&process, std::move(ranks), {}, process.backwards};
}

std::string explain_parting(const Course& a, const Course& b, std::string_view difference) {
  // The surest evidence first.
  constexpr std::array<Rule, 8> kRules = {
      extra_call_earlier,          call_on_some_ranks, another_order,
      unused_parameters,           fewer_batches,      left_the_loop,
      went_round_without_backward, hidden_collective};
  Cause cause;
  for (const Rule rule : kRules) {
    if (!cause) cause = rule(a, b);
    if (!cause) cause = rule(b, a);
  }
  return cause.value_or(facts(a, b, difference)) + "\nA longer timeout will not help.";
}

std::string explain_absence(const Course& absent, const Course& waiting) {
  const Cause cause = call_on_some_ranks(waiting, absent);
  return cause ? "If it is not on its way to a matching call:\n" + *cause : "";
}

std::string how_to_order(Purpose purpose) {
  if (purpose == Purpose::kLoggedValue) {
    return "Lightning pairs logged values by their order, not by their keys. Log the same keys in "
           "the\n"
           "same order on every rank. Log a key that only some ranks have with sync_dist=False.";
  }
  return "A set's order depends on the hash seed, which differs from process to process.\n"
         "Loop over sorted(...), with the same names on every rank.";
}

}  // namespace stoker::watch
