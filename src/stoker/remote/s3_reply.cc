#include "stoker/remote/s3_reply.h"

#include <expat.h>

#include <algorithm>
#include <climits>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <utility>

#include "stoker/remote/aws_settings.h"
#include "stoker/text/integer_in.h"
#include "stoker/text/strings.h"
#include "stoker/text/url.h"

namespace stoker {
namespace {

// Gets each element as it ends: its path, such as "/Error/Code", and the text after its last child.
using OnElement = std::function<void(std::string_view path, std::string& text)>;

class XmlWalk {
 public:
  // False unless `xml` is a whole document without a DOCTYPE, whose entities could fill the memory.
  static bool run(std::string_view xml, const OnElement& on_element) {
    XmlWalk walk(on_element);
    XML_Parser parser = walk.parser_.get();
    if (parser == nullptr) throw std::bad_alloc();
    XML_SetUserData(parser, &walk);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    XML_SetStartDoctypeDeclHandler(parser, [](void* self, const char*, const char*, const char*,
                                              int) { static_cast<XmlWalk*>(self)->stop(); });
    const bool is_whole =
        xml.size() < INT_MAX &&
        XML_Parse(parser, xml.data(), static_cast<int>(xml.size()), XML_TRUE) == XML_STATUS_OK;
    if (walk.error_) std::rethrow_exception(walk.error_);
    return is_whole;
  }

 private:
  static constexpr size_t kLongestPath = 1024;

  struct Free {
    void operator()(XML_Parser parser) const { XML_ParserFree(parser); }
  };

  explicit XmlWalk(const OnElement& on_element) : on_element_(on_element) {}

  void stop() {
    is_stopped_ = true;
    XML_StopParser(parser_.get(), XML_FALSE);
  }

  // No exception may pass through Expat, which calls a few handlers even after it was stopped.
  template <class Work>
  static void guarded(void* self, const Work& work) {
    auto& walk = *static_cast<XmlWalk*>(self);
    try {
      if (!walk.is_stopped_) work(walk);
    } catch (...) {
      walk.error_ = std::current_exception();
      walk.stop();
    }
  }

  static void on_start(void* self, const char* name, const char** /*attributes*/) {
    guarded(self, [name](XmlWalk& walk) {
      walk.path_.append("/").append(name);
      walk.text_.clear();
      if (walk.path_.size() > kLongestPath) walk.stop();
    });
  }

  static void on_end(void* self, const char* /*name*/) {
    guarded(self, [](XmlWalk& walk) {
      walk.on_element_(walk.path_, walk.text_);
      walk.text_.clear();
      walk.path_.erase(walk.path_.rfind('/'));
    });
  }

  static void on_text(void* self, const char* text, int size) {
    guarded(self, [=](XmlWalk& walk) { walk.text_.append(text, static_cast<size_t>(size)); });
  }

  const OnElement& on_element_;
  const std::unique_ptr<XML_ParserStruct, Free> parser_{XML_ParserCreate(nullptr)};
  std::string path_;
  std::string text_;
  bool is_stopped_ = false;
  std::exception_ptr error_;
};

// Turns each whole key into its name under the prefix. False if one does not lie directly there.
bool shorten_names(ListingPage& page, std::string_view prefix, bool is_encoded) {
  for (ListedName& entry : page.names) {
    const std::optional<std::string> key = is_encoded ? form_decoded(entry.name) : entry.name;
    if (!key || !key->starts_with(prefix) || key->find('\0') != std::string::npos) return false;
    entry.name = key->substr(prefix.size());
    if (entry.name.empty()) {
      page.has_marker = true;
    } else if (const size_t slash = entry.name.find('/'); slash == entry.name.size() - 1) {
      entry.is_folder = true;
      if (slash > 0) entry.name.pop_back();
    } else if (slash != std::string::npos || entry.is_folder) {
      return false;
    }
  }
  std::erase_if(page.names, [](const ListedName& entry) { return entry.name.empty(); });
  return true;
}

}  // namespace

std::optional<ListingPage> parse_listing(std::string_view xml, std::string_view prefix) {
  constexpr std::string_view kRoot = "/ListBucketResult";
  ListingPage page;
  ListedName object;
  std::optional<int64_t> size;
  std::string truncated;
  bool is_encoded = false;
  bool is_sound = true;
  const bool is_whole = XmlWalk::run(xml, [&](std::string_view path, std::string& text) {
    if (!path.starts_with(kRoot)) return;
    path.remove_prefix(kRoot.size());
    if (path == "/Contents/Key") {
      object.name = text;
    } else if (path == "/Contents/Size") {
      size = integer_in<int64_t>(text);
    } else if (path == "/Contents/ETag") {
      object.etag = text;
    } else if (path == "/Contents") {
      is_sound = is_sound && !object.name.empty() && size >= 0;
      object.size = static_cast<uint64_t>(std::exchange(size, {}).value_or(0));
      page.names.push_back(std::exchange(object, {}));
    } else if (path == "/CommonPrefixes/Prefix") {
      page.names.push_back({text, true});
    } else if (path == "/EncodingType") {
      is_encoded = text == "url";
    } else if (path == "/IsTruncated") {
      truncated = text;
    } else if (path == "/NextContinuationToken") {
      page.next_token = text;
    }
  });
  // A listing that does not say how it goes on would lose samples.
  const bool has_end = truncated == "false" || (truncated == "true" && !page.next_token.empty());
  if (!is_whole || !is_sound || !has_end || !shorten_names(page, prefix, is_encoded)) return {};
  if (truncated == "false") page.next_token.clear();
  return page;
}

S3Error parse_s3_error(std::string_view xml) {
  S3Error error;
  XmlWalk::run(xml, [&](std::string_view path, std::string& text) {
    if (path == "/Error/Region" && is_region_name(text)) error.region = text;
    if (path == "/Error/Code" && text.size() < 64 &&
        std::ranges::all_of(text, is_letter_or_digit)) {
      error.code = text;
    }
  });
  return error;
}

}  // namespace stoker
