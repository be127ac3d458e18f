// Values as they lie in memory, which is also how Stoker's files store them.
#pragma once

#include <cstdint>
#include <span>

#include "stoker/base/bytes.h"

namespace stoker {

template <class T>
ByteView raw_bytes(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

// The elements of a vector or a span.
template <class Rows>
ByteView raw_rows(const Rows& rows) {
  return {reinterpret_cast<const uint8_t*>(rows.data()), std::span(rows).size_bytes()};
}

}  // namespace stoker
