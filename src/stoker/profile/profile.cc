#include "stoker/profile/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "stoker/text/humanize.h"
#include "stoker/text/text.h"

namespace stoker::profile {
namespace {

// A smaller share of the time is not worth a change.
constexpr double kNotable = 0.1;

double data_share(const RankProfile& rank) { return ratio(rank.data_seconds, rank.seconds); }
double peer_share(const RankProfile& rank) { return ratio(rank.peer_seconds, rank.seconds); }
double own_seconds(const RankProfile& rank) {
  return std::max(0.0, rank.seconds - rank.data_seconds - rank.peer_seconds);
}

template <class Figure>
double mean_of(const std::vector<RankProfile>& ranks, Figure figure,
               const RankProfile* except = nullptr) {
  double sum = 0;
  for (const RankProfile& rank : ranks) sum += &rank == except ? 0 : figure(rank);
  return ratio(sum, static_cast<double>(ranks.size() - (except != nullptr ? 1 : 0)));
}

struct Words {
  std::string cause;
  std::string advice;
};

// Enough to make a batch in the time of a step, but no more than `most`.
std::string more_workers(const RankProfile& rank, int most) {
  const int now = rank.loader->workers;
  const double needed = 1.1 * ratio(rank.making.seconds, rank.batches_made) /
                        std::max(ratio(own_seconds(rank), rank.steps), 1e-6);
  const int count =
      std::min(std::max(static_cast<int>(std::min(std::ceil(needed), 1e4)), now + 1), most);
  return now == 0 ? fmt::format("set num_workers={}", count)
                  : fmt::format("raise num_workers from {} to {}", now, count);
}

// Why a rank waits for data.
Words about_loader(const RankProfile& rank) {
  const LoaderFacts& loader = *rank.loader;
  if (loader.limit == "model") {
    return {"the loader kept up only in its latest pass", "profile a run of more epochs"};
  }
  if (!loader.limit.empty()) return {printable(loader.cause), printable(loader.advice)};

  const std::string_view state = workers_of(rank);
  if (state == "unknown")
    return {"its loader is slow", "try more num_workers, or stoker.DataLoader"};
  const double batch = ratio(rank.making.seconds, rank.batches_made);
  const std::string who = loader.workers == 0 ? "the loader, with no workers, is"
                          : loader.workers == 1
                              ? "the loader's one worker is"
                              : fmt::format("the loader's {} workers are", loader.workers);
  const std::string cost =
      fmt::format("{} a batch in {}", about_seconds(batch), printable(loader.dataset));
  // Workers that sleep need memory, but hardly a CPU.
  const int most_asleep = std::max({8 * rank.cpus, 2 * loader.workers, 16});

  if (batch / std::max(loader.workers, 1) < ratio(rank.data_seconds, rank.steps) / 3) {
    return {fmt::format("handing batches over takes longer than making them ({})", cost),
            "return a few small tensors for each batch, and look for a slow sampler"};
  }
  if (state == "blocked_on_storage") {
    return {fmt::format("{} blocked on storage for {} of {}", who,
                        percent(ratio(rank.making.blocked_seconds, rank.making.seconds)), cost),
            more_workers(rank, most_asleep) +
                ", or use stoker.DataLoader, which reads images far ahead (`stoker bench PATH` "
                "measures the storage)"};
  }
  if (state == "blocked") {
    return {fmt::format("{} blocked for {} of {}, on a network, a lock or a sleep", who,
                        percent(ratio(rank.making.blocked_seconds, rank.making.seconds)), cost),
            more_workers(rank, most_asleep)};
  }
  const std::string native = "stoker.DataLoader, which decodes and transforms images natively";
  return {fmt::format("{} computing for {}", who, cost),
          loader.workers < rank.cpus
              ? fmt::format("{}, or use {}", more_workers(rank, rank.cpus), native)
              : fmt::format("more workers will not help on {}, so make the samples cheaper "
                            "or use {}",
                            counted(rank.cpus, "CPU"), native)};
}

Words about_slow_rank(const RankProfile& slow, const std::vector<RankProfile>& ranks, double lag) {
  const std::string name =
      fmt::format("rank {}{}", slow.rank, slow.host.empty() ? "" : " on " + printable(slow.host));
  if (slow.loader && data_share(slow) - mean_of(ranks, data_share, &slow) >= lag / 2) {
    const Words words = about_loader(slow);
    return {fmt::format("{} is the slowest, waiting for its data {} of the time while {}", name,
                        percent(data_share(slow)), words.cause),
            words.advice};
  }
  const auto own = [](const RankProfile& rank) {
    return own_seconds(rank) / std::max(rank.steps, 1.0);
  };
  return {fmt::format("{} is the slowest, working for {}{} against the others' {}", name,
                      about_seconds(own(slow)), slow.steps > 0 ? " a step" : "",
                      about_seconds(mean_of(ranks, own, &slow))),
          fmt::format("look for work that only rank {} does (logging, larger samples), or for a "
                      "device or CPUs that are slower or shared there",
                      slow.rank)};
}

}  // namespace

std::string_view workers_of(const RankProfile& rank) {
  if (rank.loader && !rank.loader->limit.empty()) {
    const std::string& limit = rank.loader->limit;
    if (limit.starts_with("storage")) return "blocked_on_storage";
    if (limit == "decoding") return "computing";
  }
  const ThreadUsage& making = rank.making;
  if (making.seconds <= 0) return "unknown";
  if (making.blocked_seconds <= making.seconds / 2) return "computing";
  return making.storage_seconds > making.blocked_seconds / 2 ? "blocked_on_storage" : "blocked";
}

ProfileVerdict judge_profile(const std::vector<RankProfile>& ranks) {
  ProfileVerdict verdict;
  if (ranks.empty()) {
    verdict.advice = "run it for more steps";
    verdict.message =
        "The job took too few batches from a DataLoader, and ran too few collectives, to tell "
        "where its time goes: " +
        verdict.advice + ".";
    return verdict;
  }
  const RankProfile& slowest = *std::ranges::min_element(ranks, {}, peer_share);
  const RankProfile& hungriest = *std::ranges::max_element(ranks, {}, data_share);
  const bool several = ranks.size() > 1;
  verdict.data_wait = mean_of(ranks, data_share);
  verdict.rank_wait = mean_of(ranks, peer_share);
  verdict.workers = workers_of(hungriest);
  const bool sees_peers = !several || std::ranges::all_of(ranks, &RankProfile::sees_peers);
  if (several && sees_peers) verdict.slowest_rank = slowest.rank;

  // What each remedy could save. Even the slowest rank waits for the exchange itself.
  const double exchange = sees_peers ? peer_share(slowest) : 0;
  const bool compares = several && sees_peers;
  const double lag = compares ? mean_of(ranks, peer_share, &slowest) - exchange : 0;
  const double data = compares ? mean_of(ranks, data_share, &slowest) : data_share(hungriest);
  const double most = std::max({exchange, lag, data});

  Words words;
  if (most < kNotable) {
    verdict.limit = "model";
    words = {"the model is the limit", several
                                           ? "there is nothing to gain in loading or between ranks"
                                           : "there is nothing to gain in loading"};
    if (!sees_peers) {
      words = {"the limit is the model or the exchange between devices, which the host cannot see",
               "there is nothing to gain in loading"};
    }
  } else if (most == data && hungriest.loader) {
    verdict.limit = "data";
    words = about_loader(hungriest);
    if (!sees_peers) {
      verdict.slowest_rank = hungriest.rank;
      words.cause += fmt::format(", most of all on rank {} ({})", hungriest.rank, percent(data));
    }
  } else if (most == lag) {
    verdict.limit = "slow_rank";
    words = about_slow_rank(slowest, ranks, lag);
  } else {
    verdict.limit = "communication";
    words = {"the exchange itself is slow, or the ranks take turns at being late",
             "exchange less often (a larger batch, or no_sync() while gradients accumulate), give "
             "the ranks samples of even cost, and test the network with `stoker check`"};
  }

  verdict.advice = words.advice;
  verdict.message = fmt::format(
      "The {} waited for data {} of the time{}, {} {}: {}.", several ? "ranks" : "trainer",
      percent(verdict.data_wait),
      compares || exchange > 0 ? fmt::format(" and for other ranks {}", percent(verdict.rank_wait))
                               : "",
      most < kNotable ? "so" : "because", words.cause, words.advice);
  return verdict;
}

}  // namespace stoker::profile
