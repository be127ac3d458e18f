#include "stoker/loader/pipeline/buffer_pool.h"

#include <algorithm>
#include <new>
#include <tuple>

#include "stoker/base/bytes.h"
#include "stoker/base/memory_limit.h"
#include "stoker/os/pages.h"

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

// Moves the block to a free place, if there is one.
template <class Places>
void keep(Places& places, std::unique_ptr<Block> block) {
  for (std::atomic<Block*>& place : places) {
    Block* none = nullptr;
    if (place.compare_exchange_strong(none, block.get())) {
      std::ignore = block.release();
      return;
    }
  }
}

// Drops the blocks that it finds too small.
template <class Places>
Block* take(Places& places, size_t size) {
  for (std::atomic<Block*>& place : places) {
    std::unique_ptr<Block> block(place.exchange(nullptr));
    if (block && block->capacity() >= size) return block.release();
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<Block> allocate_host_block(size_t capacity) {
  if (capacity >= kHugePageSize) return std::make_unique<PageBlock>(capacity);
  check_memory_left(capacity);
  return std::make_unique<HeapBlock>(capacity);
}

void ReturnToPool::operator()(Block* block) const {
  std::unique_ptr<Block> owned(block);
  if (const auto owner = pool.lock()) keep(owner->idle_, std::move(owned));
}

BufferPool::BufferPool(size_t most_idle, Allocate allocate)
    : allocate_(allocate), idle_(most_idle) {}

BufferPool::~BufferPool() {
  for (const std::atomic<Block*>& place : idle_) delete place.load();
  for (const std::atomic<Block*>& place : supplied_) delete place.load();
}

Buffer BufferPool::acquire(size_t size) {
  if (Block* block = take(supplied_, size)) return {block, {}};
  Block* block = take(idle_, size);
  return {block != nullptr ? block : allocate_(size).release(), {weak_from_this()}};
}

bool BufferPool::wants_supply() const {
  return std::ranges::any_of(supplied_, [](const auto& place) { return place.load() == nullptr; });
}

void BufferPool::supply(std::unique_ptr<Block> block) { keep(supplied_, std::move(block)); }

}  // namespace stoker
