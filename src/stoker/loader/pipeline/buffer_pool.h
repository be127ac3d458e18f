#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace stoker {

// Memory of one kind, aligned for any vector. Any thread may destroy it.
class Block {
 public:
  Block(const Block&) = delete;
  virtual ~Block() = default;

  uint8_t* data() const { return data_; }
  size_t capacity() const { return capacity_; }

 protected:
  Block(void* data, size_t capacity) : data_(static_cast<uint8_t*>(data)), capacity_(capacity) {}

 private:
  uint8_t* data_;
  size_t capacity_;
};

// Ordinary memory. Throws std::bad_alloc.
std::unique_ptr<Block> allocate_host_block(size_t capacity);

class BufferPool;

struct ReturnToPool {
  void operator()(Block* block) const;

  std::weak_ptr<BufferPool> pool;
};

// A block that returns to its pool when it is dropped. It stays valid if the pool is gone.
using Buffer = std::unique_ptr<Block, ReturnToPool>;

// Recycles batch buffers, because fresh pages cost more than the pixels written to them. Any thread
// may use it. It has no lock, so a forked child may too. Make it with std::make_shared.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  using Allocate = std::unique_ptr<Block> (*)(size_t capacity);

  explicit BufferPool(size_t most_idle, Allocate allocate = allocate_host_block);
  ~BufferPool();

  // Returns a buffer of at least `size` bytes, with any content. Never waits for one to come back.
  Buffer acquire(size_t size);

  // supply() offers memory from elsewhere, such as torch's pinned memory, which acquire() takes
  // first. Such a block serves one batch and is then destroyed, since only its owner knows when a
  // device has finished reading it. wants_supply() tells whether there is room for another.
  bool wants_supply() const;
  void supply(std::unique_ptr<Block> block);

 private:
  friend ReturnToPool;

  Allocate allocate_;
  std::vector<std::atomic<Block*>> idle_;          // owned, or null
  std::array<std::atomic<Block*>, 2> supplied_{};  // likewise
};

}  // namespace stoker
