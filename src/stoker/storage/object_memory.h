// What this process has learnt about objects since a dataset was opened or a pass began. A request
// costs money and a round trip, and a page of a listing tells of a thousand objects. Any thread may
// call anything here, also in a forked child.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "stoker/remote/objects.h"

namespace stoker {

struct ObjectFacts {
  bool is_folder = false;
  ObjectVersion version = {};
};

// The facts about a URL: from memory, or from a listing of its folder if enough of its neighbours
// have been asked about to pay for one, or else from `ask`. Threads that want the same URL share
// one call of `ask`. What that throws passes through, and that a URL is missing is not remembered.
std::optional<ObjectFacts> facts_about(const std::string& url,
                                       const std::function<std::optional<ObjectFacts>()>& ask);

// Lists a folder of a bucket anew and remembers it, page by page while `on_page` returns true.
void list_and_remember(const std::string& folder,
                       const std::function<bool(ListingPage& page)>& on_page);

void forget_objects();

}  // namespace stoker
