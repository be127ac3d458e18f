#include "stoker/watch/verdict/remedies.h"

#include <algorithm>
#include <array>

namespace stoker::watch {
namespace {

struct Remedy {
  Fault fault;
  std::string_view framework;  // empty for any, which comes last
  std::string_view text;
};

constexpr auto kRemedies = std::to_array<Remedy>({
    {Fault::kEarlyStop, "lightning",
     "All ranks must stop together. Log the metric that decides with sync_dist=True, or on every "
     "rank:\n"
     "  trainer.should_stop = trainer.strategy.reduce_boolean_decision(stop, all=False)"},
    {Fault::kEarlyStop, "transformers",
     "All ranks must stop together. In the callback, on every rank:\n"
     "  stop = torch.tensor(int(stop), device=args.device)\n"
     "  dist.all_reduce(stop, dist.ReduceOp.MAX)\n"
     "  control.should_training_stop |= bool(stop)"},
    {Fault::kEarlyStop, "accelerate",
     "All ranks must leave a loop together. Let them agree:\n"
     "  if should_stop: accelerator.set_trigger()\n"
     "  if accelerator.check_trigger(): break  # on every rank"},
    {Fault::kEarlyStop, "",
     "All ranks must leave a loop together. Let them agree:\n"
     "  stop = torch.tensor(int(should_stop), device=device)\n"
     "  dist.all_reduce(stop, dist.ReduceOp.MAX)  # on every rank\n"
     "  if stop: break"},

    {Fault::kUnequalBatches, "lightning",
     "Give every rank as many batches: one whole dataset with a length, which Lightning divides, "
     "or\n"
     "Trainer(limit_train_batches=N) with the smallest rank's number."},
    {Fault::kUnequalBatches, "accelerate",
     "Give every rank as many batches: pass one loader of the whole dataset to "
     "accelerator.prepare,\n"
     "with even_batches=True."},
    {Fault::kUnequalBatches, "",
     "Give every rank as many batches: divide one whole dataset with a DistributedSampler, or, if\n"
     "only DDP communicates in that loop, put it under `with model.join():`."},

    {Fault::kSkippedStep, "accelerate",
     "All ranks must skip a step together. Let them agree:\n"
     "  if is_bad: accelerator.set_trigger()\n"
     "  if accelerator.check_trigger(): continue  # on every rank"},
    {Fault::kSkippedStep, "",
     "All ranks must skip a step together. Let them agree:\n"
     "  skip = torch.tensor(int(is_bad), device=device)\n"
     "  dist.all_reduce(skip, dist.ReduceOp.MAX)  # on every rank\n"
     "  if skip: continue"},

    {Fault::kUnusedParameters, "lightning",
     "Pass Trainer(strategy=\"ddp_find_unused_parameters_true\")."},
    {Fault::kUnusedParameters, "transformers",
     "Pass TrainingArguments(ddp_find_unused_parameters=True)."},
    {Fault::kUnusedParameters, "accelerate",
     "Pass "
     "Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)])."},
    {Fault::kUnusedParameters, "",
     "Pass DistributedDataParallel(model, find_unused_parameters=True)."},

    {Fault::kForwardOnSomeRanks, "accelerate",
     "Call accelerator.unwrap_model(model) there in place of the model, or run it on every rank."},
    {Fault::kForwardOnSomeRanks, "",
     "Call model.module there in place of the model, or run it on every rank."},
});

}  // namespace

std::string remedy(Fault fault, std::string_view framework) {
  return std::string(std::ranges::find_if(kRemedies, [&](const Remedy& one) {
                       return one.fault == fault &&
                              (one.framework.empty() || one.framework == framework);
                     })->text);
}

}  // namespace stoker::watch
