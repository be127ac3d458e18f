// Hashes that withstand forgery. They throw Error if libcrypto is set up to offer no SHA-256.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "stoker/base/bytes.h"

struct evp_md_ctx_st;

namespace stoker {

using Digest = std::array<uint8_t, 32>;

Digest sha256(ByteView bytes);

// The hash of bytes that come in pieces; equal to sha256 of them all.
class Sha256 {
 public:
  Sha256();

  void add(ByteView bytes);
  // The hash of all bytes so far. More may be added afterwards.
  Digest finish() const;

 private:
  struct Free {
    void operator()(evp_md_ctx_st* state) const;
  };

  std::unique_ptr<evp_md_ctx_st, Free> state_;
};

Digest hmac_sha256(ByteView key, ByteView message);

// Compares in a time that does not reveal where `a` and `b` differ.
bool equal_in_constant_time(ByteView a, ByteView b);

// Bytes that nobody can guess.
Digest secret_random_bytes();

// Two lower-case digits a byte.
std::string to_hex(ByteView bytes);

}  // namespace stoker
