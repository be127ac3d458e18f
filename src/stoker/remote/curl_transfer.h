#pragma once

#include <curl/curl.h>

#include <array>
#include <memory>

#include "stoker/remote/transfer.h"

namespace stoker {

// libcurl's handle for one Transfer. Only a ConnectionLoop's thread uses it, under a ForkDelay.
class CurlTransfer {
 public:
  // Throws std::bad_alloc, and Error if the request cannot be signed.
  explicit CurlTransfer(std::shared_ptr<Transfer> transfer);
  CurlTransfer(const CurlTransfer&) = delete;

  CURL* handle() const { return handle_.get(); }
  Transfer& transfer() const { return *transfer_; }

  // Completes the transfer's reply, but does not mark it as done.
  void conclude(CURLcode result);

 private:
  struct Free {
    void operator()(CURL* handle) const { curl_easy_cleanup(handle); }
    void operator()(curl_slist* list) const { curl_slist_free_all(list); }
  };

  static size_t on_header(char* line, size_t one, size_t size, void* self);
  static size_t on_body(char* bytes, size_t one, size_t size, void* self);
  static curl_socket_t on_open(void* self, curlsocktype purpose, curl_sockaddr* address);

  void add_header(const char* line);
  void read_status(HttpReply& reply) const;
  bool take(ByteView bytes, HttpReply& reply);
  void explain(CURLcode result, HttpReply& reply) const;

  const std::shared_ptr<Transfer> transfer_;
  std::unique_ptr<curl_slist, Free> headers_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  size_t header_bytes_ = 0;
  bool cut_error_short_ = false;
  int socket_error_ = 0;
  std::unique_ptr<CURL, Free> handle_;  // last, since it refers to the others
};

// A forked child closes its copies of these descriptors. They would use up its limit, and keep
// connections open that the parent has closed. Call both under a ForkDelay.
void close_in_children(int descriptor);
void keep_in_children(int descriptor);

}  // namespace stoker
