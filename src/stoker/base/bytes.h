#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace stoker {

using ByteView = std::span<const uint8_t>;

inline ByteView as_bytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline std::string_view as_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Stored formats are little-endian, as is every platform that PyTorch trains on.
static_assert(std::endian::native == std::endian::little);

// A value as it lies in memory, which is also how Stoker's files store it.
template <class T>
ByteView raw_bytes(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

// The elements of a vector or a span.
template <class Rows>
ByteView raw_rows(const Rows& rows) {
  return {reinterpret_cast<const uint8_t*>(rows.data()), std::span(rows).size_bytes()};
}

// Reads a value from any address, aligned or not.
template <class T>
T load(const uint8_t* from) {
  static_assert(std::is_trivially_copyable_v<T>);
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(uint8_t* to, T value) {
  static_assert(std::is_trivially_copyable_v<T>);
  std::memcpy(to, &value, sizeof value);
}

template <class T>
constexpr T divide_up(T value, std::type_identity_t<T> step) {
  return (value + step - 1) / step;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> step) {
  return divide_up(value, step) * step;
}

// A growable buffer, aligned for any vector, that never spends time on zeroing.
class Bytes {
 public:
  static constexpr size_t kAlignment = 64;

  Bytes() = default;
  explicit Bytes(size_t size) { resize(size); }
  explicit Bytes(ByteView content) { append(content); }
  Bytes(Bytes&& other) noexcept { *this = std::move(other); }
  Bytes& operator=(Bytes&& other) noexcept {
    data_ = std::move(other.data_);
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, 0);
    return *this;
  }

  uint8_t* data() { return data_.get(); }
  const uint8_t* data() const { return data_.get(); }
  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  bool empty() const { return size_ == 0; }
  ByteView view() const { return {data(), size_}; }
  std::span<uint8_t> span() { return {data(), size_}; }

  // Keeps the content; new bytes are uninitialized. The memory is kept on shrinking.
  void resize(size_t size);
  // Like resize, but the content is lost, so growing copies nothing.
  void reset(size_t size) {
    size_ = 0;
    resize(size);
  }
  // `more` must not lie in this buffer.
  void append(ByteView more);

 private:
  struct Free {
    void operator()(uint8_t* memory) const;
  };

  std::unique_ptr<uint8_t, Free> data_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace stoker
