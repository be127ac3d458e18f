#include "stoker/loader/buffer_pool.h"

#include <new>

#include "stoker/base/bytes.h"
#include "stoker/base/pages.h"

namespace stoker {
namespace {

class HeapBlock final : public Block {
 public:
  explicit HeapBlock(size_t capacity) : Block(::operator new(capacity, kAlignment), capacity) {}
  ~HeapBlock() override { ::operator delete(data(), kAlignment); }

 private:
  static constexpr std::align_val_t kAlignment{Bytes::kAlignment};
};

class PageBlock final : public Block {
 public:
  explicit PageBlock(size_t capacity) : Block(allocate_pages(capacity), capacity) {}
  ~PageBlock() override { free_pages(data(), capacity()); }
};

}  // namespace

std::unique_ptr<Block> allocate_host_block(size_t capacity) {
  if (capacity < kHugePageSize) return std::make_unique<HeapBlock>(capacity);
  return std::make_unique<PageBlock>(capacity);
}

void ReturnToPool::operator()(Block* block) const {
  if (const auto owner = pool.lock()) {
    for (std::atomic<Block*>& place : owner->idle_) {
      Block* none = nullptr;
      if (place.compare_exchange_strong(none, block)) return;
    }
  }
  delete block;
}

BufferPool::BufferPool(size_t most_idle, Allocate allocate)
    : allocate_(allocate), idle_(most_idle) {}

BufferPool::~BufferPool() {
  for (const std::atomic<Block*>& place : idle_) delete place.load();
}

Buffer BufferPool::acquire(size_t size) {
  for (std::atomic<Block*>& place : idle_) {
    std::unique_ptr<Block> block(place.exchange(nullptr));
    if (block && block->capacity() >= size) return {block.release(), {weak_from_this()}};
  }
  return {allocate_(size).release(), {weak_from_this()}};
}

}  // namespace stoker
