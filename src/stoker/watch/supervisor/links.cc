#include "stoker/watch/supervisor/links.h"

#include <fmt/format.h>

#include "stoker/base/environment.h"
#include "stoker/os/launcher.h"
#include "stoker/text/text.h"
#include "stoker/watch/supervisor/job_start.h"

namespace stoker::watch {

template <class SomeLink>
void Links::guard(std::unique_ptr<SomeLink>& link, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    options_.tell(fmt::format("stoker: Going on without the other supervisors. {}\n",
                              printable(error.what())));
    link.reset();
  }
}

void Links::on_each(const std::function<void(Link&)>& work) {
  if (host_) guard(host_, [&] { work(*host_); });
  if (hosts_) guard(hosts_, [&] { work(*hosts_); });
}

Links::Links(const RunOptions& options) : options_(options) {
  const std::string launch = launch_name(own_variable);
  // A rank has one place among them, and the inner supervisor is the one that sees it.
  if (launch.empty() || has_own_supervisor(options.command)) return;
  guard(host_, [&] {
    host_ = std::make_unique<HostLink>(launch, launcher_place(own_variable)->rank,
                                       local_ranks(own_variable).count);
  });
}

bool Links::judges() const { return (!host_ || host_->is_hub()) && (!hosts_ || hosts_->is_hub()); }

std::vector<Links::Incoming> Links::step() {
  if (options_.link_hosts && !has_linked_hosts_ && (!host_ || host_->leads())) {
    has_linked_hosts_ = true;
    guard(hosts_, [&] { hosts_ = options_.link_hosts(); });
  }
  std::vector<Incoming> orders;
  on_each([&](Link& link) {
    link.step();
    for (Order& order : link.take_orders()) {
      orders.push_back({std::move(order), &link == hosts_.get()});
    }
  });
  return orders;
}

void Links::flush() {
  on_each([](Link& link) { link.step(); });
}

Snapshot Links::gather(Snapshot own) {
  on_each([&](Link& link) {
    if (link.is_hub()) link.gather(own);
  });
  return own;
}

void Links::publish(const Snapshot& snapshot, bool is_last) {
  on_each([&](Link& link) {
    if (!link.is_hub()) link.publish(snapshot, is_last);
  });
}

void Links::send(const Order& order) {
  on_each([&](Link& link) {
    if (link.is_hub()) link.send(order);
  });
}

bool Links::is_needed_as(bool hub) {
  bool is_needed = false;
  on_each([&](Link& link) { is_needed = is_needed || (link.is_hub() == hub && link.is_needed()); });
  return is_needed;
}

void Links::drop() {
  host_.reset();
  hosts_.reset();
}

}  // namespace stoker::watch
