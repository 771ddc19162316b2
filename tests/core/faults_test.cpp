// When the fault board waits for its device, which lets other threads in.
#include <gtest/gtest.h>

#include <functional>
#include <utility>

#include "backend/backend.h"

namespace vj {
namespace {

std::shared_ptr<const Fault> any_fault() {
  return std::make_shared<Fault>(Fault{ErrorKind::Index, "{}"});
}

class IdleBackend : public Backend {
 public:
  int waits = 0;
  std::function<void()> during_next_wait;

  void check(size_t count) {
    for (size_t i = 0; i < count; ++i) faults().watch(faults().open(any_fault()));
  }

  void wait() override {
    ++waits;
    if (const auto other_thread = std::exchange(during_next_wait, nullptr)) other_thread();
  }
  FaultRecord* allocate_records(int count) override { return records_.emplace_back(count).data(); }

  // The board uses none of these.
  const Target& target() const override { std::abort(); }
  std::string description() const override { std::abort(); }
  std::shared_ptr<Buffer> allocate(int64_t) override { std::abort(); }
  void upload(void*, const void*, int64_t) override { std::abort(); }
  void download(void*, const void*, int64_t) override { std::abort(); }
  void copy(void*, const void*, int64_t) override { std::abort(); }
  void collective(const Collective&) override { std::abort(); }
  std::shared_ptr<Launchable> load(const std::string&, const std::string&) override {
    std::abort();
  }
  std::shared_ptr<Launchable> prepare(const LibraryCall&) override { std::abort(); }
  Stopwatch& stopwatch() override { std::abort(); }
  void* counters(int64_t) override { std::abort(); }

 private:
  std::vector<std::vector<FaultRecord>> records_;
};

TEST(FaultBoard, WaitsOnlyWhenFull) {
  IdleBackend backend;
  backend.check(FaultBoard::kMaxWatched - 2);
  backend.faults().make_room(2);
  EXPECT_EQ(backend.waits, 0);
  backend.faults().make_room(3);
  EXPECT_EQ(backend.waits, 1);
}

TEST(FaultBoard, KeepsItsRoomThoughAnotherThreadFillsIt) {
  IdleBackend backend;
  backend.check(FaultBoard::kMaxWatched);
  backend.during_next_wait = [&] { backend.check(FaultBoard::kMaxWatched); };
  backend.faults().make_room(2);
  backend.check(2);
  EXPECT_EQ(backend.waits, 1);
}

TEST(FaultTest, ItsRecordOutlastsAWaitThatBeganBeforeIt) {
  IdleBackend backend;
  FaultSlots slots;
  const std::shared_ptr<FaultSlot> slot = backend.faults().open(any_fault());
  inherit(slots, slot);
  backend.faults().watch(slot);
  FaultRecord& record = *slot->record;
  record.raised = 1;
  backend.during_next_wait = [&] {
    const FaultTest test(backend.faults(), {&slots, 1});
    EXPECT_EQ(test.word(1), reinterpret_cast<intptr_t>(&record));
  };
  backend.faults().settle();
  EXPECT_EQ(record.raised, 1);
  backend.faults().settle();
  EXPECT_EQ(record.raised, 0);
  const FaultTest test(backend.faults(), {&slots, 1});
  EXPECT_EQ(test.word(0), 1);
  EXPECT_EQ(test.word(1), 0);
  EXPECT_EQ(backend.waits, 2);
}

}  // namespace
}  // namespace vj
