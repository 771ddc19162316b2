#include "backend/faults.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "backend/backend.h"
#include "base/host.h"

namespace vj {
namespace {

using SlotList = std::vector<std::shared_ptr<FaultSlot>>;

uint64_t opened_slots = 0;

// In a training loop, one list mostly extends the other.
bool covers(const SlotList& list, const SlotList& other) {
  if (other.size() <= list.size() && std::equal(other.begin(), other.end(), list.begin()))
    return true;
  auto at = list.begin();
  return std::ranges::all_of(other, [&](const auto& slot) {
    while (at != list.end() && (*at)->number < slot->number) ++at;
    return slot->clean() || (at != list.end() && *at == slot);
  });
}

bool is_clean(const std::shared_ptr<FaultSlot>& slot) { return slot->clean(); }

// A running kernel may be writing the record.
bool is_seen_raised(const std::shared_ptr<FaultSlot>& slot) {
  const volatile FaultRecord& record = slot->open() ? *slot->record : slot->outcome;
  return record.raised != 0;
}

// The faults that one step has kept out of its state, and that nothing has thrown.
struct Deferred {
  FaultBoard* board;
  uint64_t owner;
  SlotList slots;
  bool has_ended = false;
};

std::vector<Deferred> deferred_steps;  // oldest first
thread_local std::optional<Deferred> due_step;

// A read is throwing these. By fault and not by slot, since it may have run a check again.
void forget_deferred(const SlotList& thrown) {
  for (const auto& slot : thrown) {
    const auto is_alike = [&](const auto& other) {
      return other->fault == slot->fault && other->outcome.raised != 0;
    };
    if (slot->outcome.raised == 0) continue;
    std::erase_if(deferred_steps,
                  [&](const Deferred& step) { return std::ranges::any_of(step.slots, is_alike); });
  }
}

}  // namespace

void inherit(FaultSlots& slots, const FaultSlots& from) {
  if (!from || from == slots) return;
  if (!slots || (from->size() > slots->size() && covers(*from, *slots))) {
    slots = from;
    return;
  }
  if (covers(*slots, *from)) return;
  SlotList both;
  std::ranges::set_union(*slots, *from, std::back_inserter(both), {}, &FaultSlot::number,
                         &FaultSlot::number);
  std::set<std::string_view> warnings;
  std::erase_if(both, [&](const auto& slot) {
    return slot->clean() ||
           (!slot->open() && slot->warns() && !warnings.insert(slot->fault->pattern).second);
  });
  const auto raised =
      std::ranges::find_if(both, [](const auto& slot) { return !slot->open() && !slot->warns(); });
  if (raised != both.end()) both.erase(raised + 1, both.end());
  slots = std::make_shared<const SlotList>(std::move(both));
}

void inherit(FaultSlots& slots, const std::shared_ptr<FaultSlot>& slot) {
  if (!slot->clean()) inherit(slots, std::make_shared<const SlotList>(1, slot));
}

void FaultBoard::keep_spare(size_t records) {
  while (spare_.size() < records) {
    FaultRecord* added = backend_.allocate_records(kMaxWatched);
    for (size_t i = 0; i < kMaxWatched; ++i) spare_.push_back(added + i);
  }
}

void FaultBoard::make_room(size_t slots) {
  if (slots > 0 && watched_.size() + slots > std::max(kMaxWatched, 2 * slots)) settle();
  keep_spare(std::min(slots, kMaxAtOnce));
}

std::shared_ptr<FaultSlot> FaultBoard::open(std::shared_ptr<const Fault> fault) {
  keep_spare(1);
  auto slot =
      std::make_shared<FaultSlot>(FaultSlot{std::move(fault), spare_.back(), {}, ++opened_slots});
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
  close_until(queued);
}

void FaultBoard::close_until(uint64_t launch) {
  for (; !watched_.empty() && watched_.front()->launch <= launch; watched_.pop_front()) {
    FaultSlot& slot = *watched_.front();
    slot.outcome = *slot.record;
    closed_.push_back(std::exchange(slot.record, nullptr));
  }
  if (tests_in_launch_ > 0 || last_test_ > launch) return;
  for (FaultRecord* record : closed_) *spare_.emplace_back(record) = {};
  closed_.clear();
}

void FaultBoard::await(const FaultSlots& slots) {
  if (slots && std::ranges::any_of(*slots, &FaultSlot::open)) settle();
}

void FaultBoard::test(const FaultSlots& slots) {
  if (!slots) return;
  await(slots);
  std::set<std::string> warnings;
  for (const auto& slot : *slots) {
    if (slot->outcome.raised == 0 || slot->warns()) continue;
    forget_deferred(*slots);
    fail(slot->fault->kind, slot->fault->pattern, slot->outcome.value);
  }
  for (const auto& slot : *slots) {
    if (std::exchange(slot->outcome.raised, 0) != 0) warnings.insert(slot->fault->pattern);
  }
  for (const std::string& warning : warnings) host.warn(warning);
}

FaultTest::FaultTest(FaultBoard& board, std::span<const FaultSlots> lists) : board_(board) {
  for (const FaultSlots& list : lists) {
    if (list) std::ranges::remove_copy_if(*list, std::back_inserter(slots_), is_clean);
  }
  std::erase_if(slots_, std::mem_fn(&FaultSlot::warns));
  std::ranges::sort(slots_, {}, &FaultSlot::number);
  slots_.erase(std::unique(slots_.begin(), slots_.end()), slots_.end());
  if (std::cmp_greater_equal(std::ranges::count_if(slots_, &FaultSlot::open), kWords)) {
    board_.backend_.drain();
    board_.close_until(board_.launches_);
  }
  size_t next = 1;
  for (const auto& slot : slots_) {
    if (slot->open()) words_.at(next++) = reinterpret_cast<intptr_t>(slot->record);
    words_[0] |= slot->outcome.raised;
  }
  ++board_.tests_in_launch_;
}

FaultTest::~FaultTest() {
  --board_.tests_in_launch_;
  board_.last_test_ = ++board_.launches_;
}

void FaultTest::defer(uint64_t owner, bool ends_step) const {
  Deferred current{&board_, owner, {}};
  for (Deferred& step : deferred_steps) {
    std::erase_if(step.slots, is_clean);
    if (step.owner != owner) continue;
    if (!step.has_ended) {
      current.slots = std::exchange(step.slots, {});
    } else if (ends_step && !due_step && std::ranges::any_of(step.slots, is_seen_raised)) {
      due_step = Deferred{step.board, owner, std::exchange(step.slots, {})};
    }
  }
  current.slots.insert(current.slots.end(), slots_.begin(), slots_.end());
  current.has_ended = ends_step;
  deferred_steps.push_back(std::move(current));
  std::erase_if(deferred_steps, [](const Deferred& step) { return step.slots.empty(); });
}

void raise_due_fault() {
  if (!due_step) return;
  const Deferred step = std::move(*due_step);
  due_step.reset();
  step.board->settle();  // a record's value is certain only once its kernel has ended
  const FaultSlot& slot = **std::ranges::find_if(step.slots, is_seen_raised);
  fail(slot.fault->kind, slot.fault->pattern + ". That was in an earlier step, which was skipped",
       slot.outcome.value);
}

}  // namespace vj
