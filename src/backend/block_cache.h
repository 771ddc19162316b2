// Freed blocks of device memory, kept so that a repeated step never calls the driver.
//
// All work is on one queue, so a block may be reused while earlier kernels still read it. The
// lowest address goes first, so the same requests get the same addresses each time.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/scope.h"
#include "base/shape.h"

namespace vj {

class BlockCache {
 public:
  using Address = uint64_t;

  // Free blocks of one size, which go back to the driver when it dies. It must outlive the blocks
  // that are taken from it.
  class FreeList : NonCopyable {
   public:
    FreeList(BlockCache& cache, int64_t bytes) : cache_(cache), size_(rounded(bytes)) {
      cache.lists_.insert(this);
    }
    ~FreeList() {
      clear();
      cache_.lists_.erase(this);
    }

    // If it is empty, `allocate(size)` gives a block or throws.
    template <class Allocate>
    Address take(Allocate allocate) {
      Address address = 0;
      if (blocks_.empty()) {
        cache_.make_room(size_);
        address = allocate(size_);
      } else {
        std::ranges::pop_heap(blocks_, std::greater());
        address = blocks_.back();
        blocks_.pop_back();
        cache_.free_bytes_ -= size_;
      }
      cache_.used_bytes_ += size_;
      cache_.peak_bytes_ = std::max(cache_.peak_bytes_, cache_.used_bytes_);
      return address;
    }

    void give(Address address) {
      blocks_.push_back(address);
      std::ranges::push_heap(blocks_, std::greater());
      cache_.used_bytes_ -= size_;
      cache_.free_bytes_ += size_;
    }

    void clear() {
      for (const Address address : blocks_) cache_.release_(address);
      cache_.free_bytes_ -= size_ * std::ssize(blocks_);
      blocks_.clear();
    }

   private:
    BlockCache& cache_;
    int64_t size_;
    std::vector<Address> blocks_;  // a heap
  };

  // Blocks in use and free never add up to more than this beyond the most ever in use.
  static constexpr int64_t kSlack = int64_t{64} << 20;

  explicit BlockCache(std::function<void(Address)> release) : release_(std::move(release)) {}

  // The one that all arrays of about this size share.
  std::shared_ptr<FreeList> list_for(int64_t bytes) {
    std::shared_ptr<FreeList>& list = shared_[rounded(bytes)];
    if (!list) list = std::make_shared<FreeList>(*this, bytes);
    return list;
  }

  // Releases every free block.
  void clear() {
    for (FreeList* list : lists_) list->clear();
    std::erase_if(shared_, [](const auto& entry) { return entry.second.use_count() == 1; });
    sizes_in_use_ = shared_.size();
  }

 private:
  // What the driver aligns to anyway. Kernels rely on at least 16, as they read whole granules.
  static constexpr int64_t kGranule = 512;
  static constexpr size_t kMaxNewSizes = 8192;

  static int64_t rounded(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), kGranule); }

  void make_room(int64_t size) {
    const int64_t needed = used_bytes_ + size;
    if (needed + free_bytes_ > std::max(peak_bytes_, needed) + kSlack ||
        shared_.size() > sizes_in_use_ + kMaxNewSizes)
      clear();
  }

  std::function<void(Address)> release_;
  int64_t free_bytes_ = 0, used_bytes_ = 0, peak_bytes_ = 0;
  size_t sizes_in_use_ = 0;  // at the last clear()
  std::unordered_set<FreeList*> lists_;
  std::unordered_map<int64_t, std::shared_ptr<FreeList>> shared_;
};

}  // namespace vj
