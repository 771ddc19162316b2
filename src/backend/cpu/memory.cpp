#include "backend/cpu/memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/flags.h"
#include "base/host.h"

namespace vj {
namespace {

constexpr int64_t kHugePage = 1 << 21;
constexpr int64_t kLeastKept = 1 << 17;  // malloc itself reuses smaller blocks
constexpr int64_t kSizesPerOctave = 8;   // so that arrays of nearly one size share blocks
constexpr size_t kMostKeptBlocks = 256;
constexpr int64_t kMostKeptBytes = 1 << 30;
constexpr int64_t kKeptShareOfMemory = 16;  // one part in this many, on a small machine

struct Block {
  void* address;
  int64_t bytes;
};

class SpareBlocks {
 public:
  SpareBlocks() { blocks_.reserve(kMostKeptBlocks); }

  // Null if there is none. The newest is the likeliest to be in a cache.
  void* take(int64_t bytes) {
    const std::lock_guard lock(mutex);
    const auto found =
        std::ranges::find_if(blocks_, [&](const Block& block) { return block.bytes == bytes; });
    if (found == blocks_.end()) return nullptr;
    void* address = found->address;
    blocks_.erase(found);
    bytes_ -= bytes;
    return address;
  }

  void give(const Block& block) noexcept {
    if (block.bytes < kLeastKept || block.bytes > limit_) return std::free(block.address);
    const std::lock_guard lock(mutex);
    while (blocks_.size() == kMostKeptBlocks || bytes_ + block.bytes > limit_) drop_oldest();
    blocks_.insert(blocks_.begin(), block);
    bytes_ += block.bytes;
  }

  void clear() {
    const std::lock_guard lock(mutex);
    while (!blocks_.empty()) drop_oldest();
  }

  std::mutex mutex;

 private:
  void drop_oldest() {
    std::free(blocks_.back().address);
    bytes_ -= blocks_.back().bytes;
    blocks_.pop_back();
  }

  std::vector<Block> blocks_;  // the newest first
  int64_t bytes_ = 0;
  int64_t limit_ = std::min<int64_t>(
      kMostKeptBytes, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / kKeptShareOfMemory);
};

// Never destroyed, since buffers may outlive static objects. A fork must not copy it in mid-change.
SpareBlocks& spare_blocks() {
  static SpareBlocks* const kSpares = [] {
    const auto unlock = [] { spare_blocks().mutex.unlock(); };
    pthread_atfork([] { spare_blocks().mutex.lock(); }, unlock, unlock);
    return new SpareBlocks;
  }();
  return *kSpares;
}

std::atomic<int64_t> bytes_in_use = 0;

// With swap. The system may promise more, and then kill the process that uses it.
int64_t machine_bytes() {
  struct sysinfo machine {};
  sysinfo(&machine);
  return static_cast<int64_t>((machine.totalram + machine.totalswap) * machine.mem_unit);
}

class HostBuffer : public Buffer {
 public:
  HostBuffer(const Block& block, int64_t bytes)
      : Buffer(block.address), capacity_(block.bytes), bytes_(bytes) {
    stats.count_bytes(bytes);
    bytes_in_use += bytes;
  }

  ~HostBuffer() override {
    spare_blocks().give({data, capacity_});
    stats.count_bytes(-bytes_);
    bytes_in_use -= bytes_;
  }

 private:
  int64_t capacity_, bytes_;
};

int64_t alignment_for(int64_t bytes) { return bytes > kHugePage ? kHugePage : kCacheLine; }

void* fresh_block(int64_t bytes) {
  void* address = std::aligned_alloc(alignment_for(bytes), bytes);
  // Fewer page faults, and fewer misses in the TLB.
  if (address != nullptr && bytes > kHugePage) madvise(address, bytes, MADV_HUGEPAGE);
  return address;
}

}  // namespace

std::shared_ptr<Buffer> allocate_on_host(int64_t bytes) {
  static const int64_t kMachineBytes = machine_bytes();
  if (bytes_in_use + bytes > kMachineBytes) {
    fail(ErrorKind::Memory, "cpu: cannot allocate {} bytes; arrays hold {} of this machine's {}",
         bytes, bytes_in_use.load(), kMachineBytes);
  }
  const int64_t wanted = std::max<int64_t>(bytes, 1);
  const int64_t step = std::max(alignment_for(wanted), ceil_pow2(wanted) / (2 * kSizesPerOctave));
  const int64_t capacity = round_up(wanted, step);
  void* address = capacity < kLeastKept ? nullptr : spare_blocks().take(capacity);
  if (address == nullptr) address = fresh_block(capacity);
  if (address == nullptr) {
    spare_blocks().clear();
    address = fresh_block(capacity);
  }
  if (address == nullptr) fail(ErrorKind::Memory, "cpu: cannot allocate {} bytes", bytes);
  return std::make_shared<HostBuffer>(Block{address, capacity}, bytes);
}

}  // namespace vj
