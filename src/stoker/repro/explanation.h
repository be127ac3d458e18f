// Words for what further runs have shown. All of this is pure.
#pragma once

#include "stoker/repro/inquiry.h"

namespace stoker::repro {

// "aten.index_put.default in the backward pass of encoder.bag (Bag) at train.py:12"
std::string describe_call(const OperatorCall& call);
// A sentence.
std::string describe_origin(const Origin& origin);

// The cause when that operator gave different outputs in two runs with the same set-up.
ledger::Cause operator_cause(const OperatorCall& call, bool has_deterministic_algorithms);

// The cause when a command that had repeated gives other results under a variation. `repeats` says
// whether two runs under that variation agree with each other.
ledger::Cause variation_cause(const Variation& variation, bool repeats);

// "the thread count"
std::string_view describe_setting(const Variation& variation);

}  // namespace stoker::repro
