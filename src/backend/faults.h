// Errors that only a running kernel can see.
//
// A checked kernel is given a record in host memory. Every buffer derived from its output carries
// the record's slot, and a read tests the slots of the buffer it reads. Nothing waits until then.
//
// State that is updated step by step must not take on a fault, or it could never be read again. So
// a kernel can test the records too (FaultTest), and the update keeps the old state if one has been
// raised (Op::faults). The fault is then deferred: unless a read throws it, a later step does.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "common/fault_record.h"

namespace vj {

class Backend;

class FaultSlot {
 public:
  std::shared_ptr<const Fault> fault;
  FaultRecord* record = nullptr;  // while the kernel may still be running
  FaultRecord outcome{};          // afterwards
  uint64_t number = 0;            // in the order of opening
  uint64_t launch = 0;

  bool open() const { return record != nullptr; }
  bool clean() const { return !open() && outcome.raised == 0; }
  bool warns() const { return fault->kind == ErrorKind::Warning; }
};

// Adds the slots that may matter, in the order that they were opened. One that has raised is
// enough, and so is one of each warning.
void inherit(FaultSlots& slots, const FaultSlots& from);
void inherit(FaultSlots& slots, const std::shared_ptr<FaultSlot>& slot);

class FaultBoard {
 public:
  // A program that never reads is made to wait this often, which bounds every buffer's list.
  static constexpr size_t kMaxWatched = 128;
  // A run makes room for up to this many before it starts. A longer one waits on its way.
  static constexpr size_t kMaxAtOnce = 1024;

  explicit FaultBoard(Backend& backend) : backend_(backend) {}

  // Waits if this many more would pass kMaxWatched, unless only as many are being watched. Up to
  // kMaxAtOnce can then be opened with no failure.
  void make_room(size_t slots);
  // Never waits.
  std::shared_ptr<FaultSlot> open(std::shared_ptr<const Fault> fault);
  // Once the slot's kernel is queued.
  void watch(std::shared_ptr<FaultSlot> slot);
  // Waits for the device, and closes the slots that were being watched.
  void settle();
  // Settles only if one of these is still open.
  void await(const FaultSlots& slots);
  // Throws the first fault that was raised, after await.
  void test(const FaultSlots& slots);

 private:
  friend class FaultTest;

  void keep_spare(size_t records);
  void close_until(uint64_t launch);

  Backend& backend_;
  std::vector<FaultRecord*> spare_;
  std::deque<std::shared_ptr<FaultSlot>> watched_;
  uint64_t launches_ = 0;
  // The records of closed slots are left as they are while a FaultTest's kernel may read them.
  std::vector<FaultRecord*> closed_;
  int tests_in_launch_ = 0;
  uint64_t last_test_ = 0;  // among launches_
};

// The arguments of a kernel that finds whether any of some slots has raised. It must live until
// that is queued, behind the kernels that write the records.
class FaultTest : NonCopyable {
 public:
  // Word 0 is nonzero if the host knows of a fault. The addresses of the open slots' records
  // follow, and then zeros.
  static constexpr size_t kWords = 1 + FaultBoard::kMaxWatched;

  // Never gives up the host's lock, and waits only if more slots are open than there are words.
  FaultTest(FaultBoard& board, std::span<const FaultSlots> lists);
  ~FaultTest();

  int64_t word(int64_t number) const { return words_[number]; }

  // Makes these faults part of the current step of `owner`. If that ends here, the first of its
  // earlier steps that is seen to have raised, with no wait, becomes due in this thread.
  void defer(uint64_t owner, bool ends_step) const;

 private:
  FaultBoard& board_;
  std::vector<std::shared_ptr<FaultSlot>> slots_;
  std::array<int64_t, kWords> words_{};
};

// Throws the deferred fault that is due, if any. Call it once a step's updates are all in place.
void raise_due_fault();

}  // namespace vj
