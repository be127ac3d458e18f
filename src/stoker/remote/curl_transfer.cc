#include "stoker/remote/curl_transfer.h"

#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <system_error>
#include <vector>

#include "stoker/base/version.h"
#include "stoker/net/socket_calls.h"
#include "stoker/text/text.h"

namespace stoker {
namespace {

using Fault = HttpReply::Fault;

// Below the size from which malloc maps fresh pages.
constexpr long kReceiveBufferBytes = 96 << 10;

struct PrivateDescriptors {
  std::mutex mutex;
  std::vector<int> numbers;  // guarded by mutex
};

PrivateDescriptors& private_descriptors() {
  static PrivateDescriptors* const all = [] {
    pthread_atfork(nullptr, nullptr, [] {
      for (const int number : private_descriptors().numbers) ::close(number);
      private_descriptors().numbers.clear();
    });
    return new PrivateDescriptors;
  }();
  return *all;
}

int on_close_socket(void* /*unused*/, curl_socket_t socket) {
  keep_in_children(socket);
  return ::close(socket);
}

Fault fault_of(CURLcode result) {
  switch (result) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
      return Fault::kUnreachable;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return Fault::kUntrusted;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_NOT_BUILT_IN:
      return Fault::kUnusable;
    case CURLE_OUT_OF_MEMORY:
      return Fault::kNoMemory;
    default:
      return Fault::kBroken;
  }
}

}  // namespace

void close_in_children(int descriptor) {
  const std::lock_guard lock(private_descriptors().mutex);
  private_descriptors().numbers.push_back(descriptor);
}

void keep_in_children(int descriptor) {
  const std::lock_guard lock(private_descriptors().mutex);
  std::erase(private_descriptors().numbers, descriptor);
}

CurlTransfer::CurlTransfer(std::shared_ptr<Transfer> transfer)
    : transfer_(std::move(transfer)), handle_(curl_easy_init()) {
  if (!handle_) throw std::bad_alloc();
  const HttpRequest& request = transfer_->exchange->request;
  const NetworkSettings& network = *request.network;
  const auto set = [this](CURLoption option, auto value) {
    if (curl_easy_setopt(handle(), option, value) == CURLE_OUT_OF_MEMORY) throw std::bad_alloc();
  };

  add_header("Accept-Encoding: identity");
  if (request.sign) {
    for (const std::string& line : request.sign()) add_header(line.c_str());
  }
  set(CURLOPT_HTTPHEADER, headers_.get());
  set(CURLOPT_USERAGENT, fmt::format("stoker/{}", version()).c_str());
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PATH_AS_IS, 1L);  // ".." may be a part of a key
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_NOBODY, request.is_head ? 1L : 0L);
  if (!request.range.empty()) set(CURLOPT_RANGE, request.range.c_str());
  // HTTP/2 would put all requests on one connection, where a lost packet delays them all.
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // or abandoning a transfer would wait for its name lookup

  const bool is_secure = request.url.starts_with("https:");
  set(CURLOPT_PROXY, (is_secure ? network.https_proxy : network.http_proxy).c_str());
  set(CURLOPT_NOPROXY, network.no_proxy.c_str());
  // With a folder beside the file, libcurl would parse the file anew for each connection.
  if (!network.ca_file.empty() || !network.ca_folder.empty()) {
    const auto or_null = [](const std::string& text) {
      return text.empty() ? nullptr : text.c_str();
    };
    set(CURLOPT_CAINFO, or_null(network.ca_file));
    set(CURLOPT_CAPATH, or_null(network.ca_folder));
    set(CURLOPT_PROXY_CAINFO, or_null(network.ca_file));
    set(CURLOPT_PROXY_CAPATH, or_null(network.ca_folder));
  }

  set(CURLOPT_ERRORBUFFER, error_.data());
  set(CURLOPT_HEADERFUNCTION, &on_header);
  set(CURLOPT_HEADERDATA, this);
  set(CURLOPT_WRITEFUNCTION, &on_body);
  set(CURLOPT_WRITEDATA, this);
  set(CURLOPT_OPENSOCKETFUNCTION, &on_open);
  set(CURLOPT_OPENSOCKETDATA, this);
  set(CURLOPT_CLOSESOCKETFUNCTION, &on_close_socket);
}

void CurlTransfer::add_header(const char* line) {
  curl_slist* const first = curl_slist_append(headers_.get(), line);
  if (first == nullptr) throw std::bad_alloc();
  if (!headers_) headers_.reset(first);
}

curl_socket_t CurlTransfer::on_open(void* self, curlsocktype /*purpose*/, curl_sockaddr* address) {
  int& error = static_cast<CurlTransfer*>(self)->socket_error_;
  Descriptor socket = open_socket(address->family);
  error = socket ? 0 : errno;
  try {
    if (socket) close_in_children(socket.number());
    return socket ? socket.release() : CURL_SOCKET_BAD;
  } catch (const std::bad_alloc&) {
    return CURL_SOCKET_BAD;
  }
}

size_t CurlTransfer::on_header(char* /*line*/, size_t /*one*/, size_t size, void* self) {
  size_t& total = static_cast<CurlTransfer*>(self)->header_bytes_;
  total += size;
  return total <= kMaxHeaderBytes ? size : 0;
}

size_t CurlTransfer::on_body(char* bytes, size_t /*one*/, size_t size, void* self) {
  auto& owner = *static_cast<CurlTransfer*>(self);
  Transfer& transfer = owner.transfer();
  const std::lock_guard lock(transfer.exchange->mutex);
  if (transfer.is_abandoned) return 0;
  transfer.heard = Clock::now();
  try {
    return owner.take(as_bytes({bytes, size}), transfer.reply) ? size : 0;
  } catch (const std::bad_alloc&) {
    transfer.reply.fault = Fault::kNoMemory;
    return 0;
  }
}

void CurlTransfer::read_status(HttpReply& reply) const {
  long status = 0;
  curl_off_t length = -1;
  curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(handle(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
  reply.status = static_cast<int>(status);
  if (length >= 0) reply.length = length;
}

// False ends the transfer.
bool CurlTransfer::take(ByteView bytes, HttpReply& reply) {
  if (reply.status == 0) read_status(reply);
  if (!reply.is_success()) {
    cut_error_short_ = reply.body.size() + bytes.size() > kMaxErrorBytes;
    if (!cut_error_short_) reply.body.append(bytes);
    return !cut_error_short_;
  }
  const std::span<uint8_t> target = reply.status == 206 ? transfer_->target : std::span<uint8_t>();
  const uint64_t room = target.empty() ? transfer_->exchange->request.max_body : target.size();
  const uint64_t size = reply.placed + reply.body.size() + bytes.size();
  if (std::max(size, reply.length.value_or(0)) > room) {
    reply.fault = Fault::kTooLarge;
    return false;
  }
  if (!target.empty()) {
    std::ranges::copy(bytes, target.begin() + static_cast<ptrdiff_t>(reply.placed));
    reply.placed += bytes.size();
    return true;
  }
  if (reply.body.empty() && reply.length) {
    reply.body.reset(*reply.length);
    reply.body.resize(0);
  }
  reply.body.append(bytes);
  return true;
}

void CurlTransfer::conclude(CURLcode result) {
  const std::lock_guard lock(transfer_->exchange->mutex);
  if (transfer_->is_abandoned) return;
  HttpReply& reply = transfer_->reply;
  read_status(reply);
  if (result != CURLE_OK && !cut_error_short_) return explain(result, reply);

  const auto field = [this](const char* name) -> std::string {
    curl_header* found = nullptr;
    const CURLHcode code = curl_easy_header(handle(), name, 0, CURLH_HEADER, -1, &found);
    return code == CURLHE_OK ? found->value : "";
  };
  reply.etag = field("ETag");
  if (reply.etag.empty()) reply.last_modified = field("Last-Modified");
  if (reply.status == 206) reply.content_range = field("Content-Range");
  if (reply.is_success()) return;
  reply.retry_after = field("Retry-After");
  reply.bucket_region = field("x-amz-bucket-region");
  char* location = nullptr;
  curl_easy_getinfo(handle(), CURLINFO_REDIRECT_URL, &location);
  if (location != nullptr) reply.location = location;
}

void CurlTransfer::explain(CURLcode result, HttpReply& reply) const {
  if (reply.fault != Fault::kNone) return;
  // libcurl refuses a single line of 100 kB as if memory had run out.
  if (header_bytes_ > kMaxHeaderBytes || (result == CURLE_OUT_OF_MEMORY && reply.status != 0)) {
    reply.fault = Fault::kUnusable;
    reply.fault_text = "the header of the reply is too large";
    return;
  }
  const bool lacks_descriptor = socket_error_ == EMFILE || socket_error_ == ENFILE;
  reply.fault = lacks_descriptor ? Fault::kNoDescriptor : fault_of(result);
  // libcurl's own account of other errors may quote a proxy's address, with its password.
  const bool is_about_tls = reply.fault == Fault::kUntrusted || result == CURLE_SSL_CONNECT_ERROR;
  reply.fault_text = is_about_tls ? printable(error_.data()) : curl_easy_strerror(result);
  long number = 0;
  curl_easy_getinfo(handle(), CURLINFO_OS_ERRNO, &number);
  if (number != 0 && !is_about_tls) {
    reply.fault_text = std::generic_category().message(static_cast<int>(number));
  }
}

}  // namespace stoker
