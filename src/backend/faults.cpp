#include "backend/faults.h"

#include <algorithm>
#include <utility>

#include "backend/backend.h"

namespace vj {
namespace {

// A program that never reads is made to wait this often, which bounds every buffer's list.
constexpr size_t kMaxWatched = 128;

}  // namespace

void inherit(FaultSlots& slots, const FaultSlots& from) {
  for (const auto& slot : from) {
    const auto covers = [&](const auto& other) { return other == slot || !other->open(); };
    if (!slot->clean() && std::none_of(slots.begin(), slots.end(), covers)) slots.push_back(slot);
  }
}

std::shared_ptr<FaultSlot> FaultBoard::open(std::shared_ptr<const Fault> fault) {
  if (watched_.size() >= kMaxWatched) settle();
  if (spare_.empty()) {
    FaultRecord* records = backend_.allocate_records(kMaxWatched);
    for (size_t i = 0; i < kMaxWatched; ++i) spare_.push_back(records + i);
  }
  auto slot = std::make_shared<FaultSlot>(FaultSlot{std::move(fault), spare_.back()});
  spare_.pop_back();
  return slot;
}

void FaultBoard::watch(std::shared_ptr<FaultSlot> slot) {
  slot->launch = ++launches_;
  watched_.push_back(std::move(slot));
}

void FaultBoard::settle() {
  const uint64_t queued = launches_;  // other threads may add more during the wait
  backend_.wait();
  for (; !watched_.empty() && watched_.front()->launch <= queued; watched_.pop_front()) {
    FaultSlot& slot = *watched_.front();
    slot.outcome = std::exchange(*slot.record, {});
    spare_.push_back(std::exchange(slot.record, nullptr));
  }
}

void FaultBoard::test(const FaultSlots& slots) {
  if (std::any_of(slots.begin(), slots.end(), [](const auto& slot) { return slot->open(); }))
    settle();
  for (const auto& slot : slots) {
    if (slot->outcome.raised != 0)
      fail(slot->fault->kind, slot->fault->pattern, slot->outcome.value);
  }
}

}  // namespace vj
