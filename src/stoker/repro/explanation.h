// Words for what further runs have shown. All of this is pure.
#pragma once

#include "stoker/repro/inquiry.h"

namespace stoker::repro {

// "aten.index_put.default in the backward pass of encoder.bag (Bag) at train.py:12"
std::string describe_call(const OperatorCall& call);
// A sentence.
std::string describe_origin(const Origin& origin);

// The cause that a trace has shown, for two runs with these facts. The origin is no draw, which
// only adds a line to the ledgers' own cause.
ledger::Cause origin_cause(const Origin& origin, const ledger::Facts& a, const ledger::Facts& b);

// The cause when a command that had repeated gives other results under a variation. `repeats` says
// whether two runs under that variation agree with each other.
ledger::Cause variation_cause(const Variation& variation, bool repeats);

// "the thread count"
std::string_view describe_setting(const Variation& variation);

}  // namespace stoker::repro
