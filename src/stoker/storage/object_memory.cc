#include "stoker/storage/object_memory.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "stoker/base/error.h"
#include "stoker/base/hash.h"
#include "stoker/os/cancellation.h"
#include "stoker/os/fork_delay.h"
#include "stoker/text/text.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

// Each question about an object earns a credit, and a page costs as many as Amazon's price for it
// would buy in questions. So listing never costs much more than asking would have.
constexpr int kCreditsPerPage = 12;
constexpr int kFirstCredits = 8;
constexpr int kMostCredits = 32 * kCreditsPerPage;
// More names than an index may hold.
constexpr size_t kMostPages = 250'000;

// It takes 24 bytes for each listed object.
struct KnownObject {
  static constexpr uint64_t kSizeOfFolder = ~uint64_t{0};

  uint64_t name = 0;  // its hash
  ObjectVersion version;
};

struct KnownFolder {
  std::optional<ObjectFacts> find(const std::string& name, uint64_t hash) const {
    if (const auto single = singles.find(hash); single != singles.end()) return single->second;
    const auto page = pages.lower_bound(name);
    if (page == pages.end()) return std::nullopt;
    const auto found = std::ranges::lower_bound(page->second, hash, {}, &KnownObject::name);
    if (found == page->second.end() || found->name != hash) return std::nullopt;
    return ObjectFacts{found->version.size == KnownObject::kSizeOfFolder, found->version};
  }

  void add(const ListingPage& page) {
    std::vector<KnownObject> objects;
    objects.reserve(page.names.size());
    std::string_view last;
    for (const ListedName& entry : page.names) {
      last = std::max<std::string_view>(last, entry.name);
      const auto version =
          entry.is_folder ? ObjectVersion{KnownObject::kSizeOfFolder} : version_of(entry);
      // An empty object may only mark a folder of the same name.
      if (version && version->size > 0) objects.push_back({hash64(as_bytes(entry.name)), *version});
    }
    std::ranges::sort(objects, {},
                      [](const KnownObject& one) { return std::pair(one.name, one.version.size); });
    pages.emplace(last, std::move(objects));
    is_exhausted = page.next_token.empty() || page.next_token == token;
    token = page.next_token;
  }

  // By their last names. A server that lists in another order only causes more requests.
  std::map<std::string, std::vector<KnownObject>> pages;
  std::string token;
  bool is_exhausted = false;
  int credits = kFirstCredits;
  std::unordered_map<uint64_t, ObjectFacts> singles;
  // The processes in which a thread is fetching a page, or asking about a name.
  pid_t lister = 0;
  std::unordered_map<uint64_t, pid_t> askers;
};

// A request that is under way when all is forgotten writes to a folder that nobody finds any more.
struct KnownFolders {
  std::mutex mutex;
  // Guarded by mutex, as is each folder.
  std::unordered_map<std::string, std::shared_ptr<KnownFolder>> by_url;
};

KnownFolders& known_folders() {
  const ForkDelay delay;
  static auto* const all = new KnownFolders;
  return *all;
}

// Looks for the facts about one URL.
class Inquiry {
 public:
  explicit Inquiry(const std::string& url)
      : folder_url_(url.substr(0, url.rfind('/') + 1)),
        name_(url.substr(folder_url_.size())),
        hash_(hash64(as_bytes(name_))) {
    const ForkSafeLock lock(mutex_);
    std::shared_ptr<KnownFolder>& folder = known_folders().by_url[folder_url_];
    if (!folder) {
      folder = std::make_shared<KnownFolder>();
      folder->is_exhausted = url_scheme(url) != "s3";
    }
    folder_ = folder;
  }
  Inquiry(const Inquiry&) = delete;

  ~Inquiry() {
    if (!is_asker_) return;
    const ForkSafeLock lock(mutex_);
    folder_->askers.erase(hash_);
    if (is_lister_) folder_->lister = 0;
  }

  std::optional<ObjectFacts> run(const std::function<std::optional<ObjectFacts>()>& ask) {
    std::optional<ObjectFacts> facts;
    for (Step step = next_step(facts); step != Step::kAsk; step = next_step(facts)) {
      if (step == Step::kKnown) return facts;
      check_request_is_wanted();
      step == Step::kList ? list() : std::this_thread::sleep_for(std::chrono::milliseconds(3));
    }
    facts = ask();
    const ForkSafeLock lock(mutex_);
    if (facts) folder_->singles[hash_] = *facts;
    return facts;
  }

 private:
  enum class Step : uint8_t { kKnown, kWait, kList, kAsk };

  Step next_step(std::optional<ObjectFacts>& facts) {
    const ForkSafeLock lock(mutex_);
    KnownFolder& folder = *folder_;
    facts = folder.find(name_, hash_);
    if (facts) {
      if (!is_asker_ && !folder.singles.contains(hash_)) earn();
      return Step::kKnown;
    }
    const pid_t self = ::getpid();
    if (!is_asker_) {
      if (std::exchange(folder.askers[hash_], self) == self) return Step::kWait;
      is_asker_ = true;
      earn();
    }
    if (folder.lister == self) return Step::kWait;
    if (folder.is_exhausted || folder.credits < kCreditsPerPage) return Step::kAsk;
    folder.credits -= kCreditsPerPage;
    folder.lister = self;
    is_lister_ = true;
    token_ = folder.token;
    return Step::kList;
  }

  void earn() { folder_->credits = std::min(folder_->credits + 1, kMostCredits); }

  void list() {
    std::optional<ListingPage> page;
    bool is_refused = false;
    try {
      page = list_objects(folder_url_, token_);
    } catch (const IoError& error) {
      // Reading may be allowed where listing is not. If it is not either, asking tells why.
      is_refused = error.error_number() != ECANCELED;
    }
    const ForkSafeLock lock(mutex_);
    folder_->lister = 0;
    is_lister_ = false;
    if (page) folder_->add(*page);
    if (is_refused) folder_->is_exhausted = true;
  }

  std::mutex& mutex_ = known_folders().mutex;
  const std::string folder_url_;
  const std::string name_;
  const uint64_t hash_;
  std::shared_ptr<KnownFolder> folder_;
  std::string token_;
  bool is_asker_ = false;
  bool is_lister_ = false;
};

}  // namespace

std::optional<ObjectFacts> facts_about(const std::string& url,
                                       const std::function<std::optional<ObjectFacts>()>& ask) {
  return url == url_origin(url) ? ask() : Inquiry(url).run(ask);
}

void list_and_remember(const std::string& folder,
                       const std::function<bool(ListingPage& page)>& on_page) {
  KnownFolders& all = known_folders();
  const auto known = std::make_shared<KnownFolder>();
  known->is_exhausted = true;  // so that no other thread lists it meanwhile
  {
    const ForkSafeLock lock(all.mutex);
    all.by_url[folder.ends_with('/') ? folder : folder + '/'] = known;
  }
  std::unordered_set<uint64_t> tokens;
  for (std::string token;;) {
    ListingPage page = list_objects(folder, token);
    {
      const ForkSafeLock lock(all.mutex);
      known->add(page);
      known->is_exhausted = true;
    }
    token = page.next_token;
    if (!on_page(page) || token.empty()) return;
    if (!tokens.insert(hash64(as_bytes(token))).second || tokens.size() > kMostPages) {
      throw IoError(EPROTO,
                    fmt::format("Cannot list {}: the server's pages have no end. Check that "
                                "it supports ListObjectsV2.",
                                printable(folder)));
    }
  }
}

void forget_objects() {
  KnownFolders& all = known_folders();
  decltype(all.by_url) forgotten;
  const ForkSafeLock lock(all.mutex);
  forgotten.swap(all.by_url);
}

}  // namespace stoker
