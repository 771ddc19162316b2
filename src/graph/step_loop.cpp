#include "graph/step_loop.h"

#include <unordered_map>

#include "base/hash.h"

namespace vj {

// A loop that has been forgotten is only planned again.
int64_t number_of_loop(Dims key) {
  constexpr size_t kMaxKeptWords = 1 << 21;
  static auto& numbers = *new std::unordered_map<Dims, int64_t, DimsHash>;
  static size_t words = 0;
  static int64_t last = 0;
  if (const auto known = numbers.find(key); known != numbers.end()) return known->second;
  if (words > kMaxKeptWords) numbers.clear(), words = 0;
  words += key.size();
  return numbers[std::move(key)] = ++last;
}

StepLoop pruned(StepLoop loop, const std::vector<bool>& wanted, bool tests_items) {
  std::vector<bool> is_needed(loop.body.size());
  std::vector<bool> is_carried(wanted.begin(), wanted.begin() + std::ssize(loop.carries));
  if (const auto& condition = loop.condition) {
    is_carried[condition->position] =
        std::find(wanted.begin() + std::ssize(loop.carries), wanted.end(), true) != wanted.end() ||
        std::ranges::any_of(loop.reads, &StepLoop::Read::is_sliced);
    is_carried[tests_items ? condition->active : condition->goes_on] = true;
  }
  std::vector<int> carry_of(loop.body.size(), -1), left;
  for (int c = 0; c < std::ssize(loop.carries); ++c) {
    const auto [before, after] = loop.carries[c];
    if (before >= 0) carry_of[before] = c;
    if (is_carried[c]) left.push_back(after);
  }
  for (size_t r = 0; r < loop.rows.size(); ++r) {
    if (!wanted[loop.carries.size() + r]) loop.rows[r] = -1;
    left.push_back(loop.rows[r]);
  }
  while (!left.empty()) {
    const int n = left.back();
    left.pop_back();
    if (n < 0 || is_needed[n]) continue;
    is_needed[n] = true;
    std::ranges::copy(loop.body[n].inputs, std::back_inserter(left));
    if (carry_of[n] < 0) continue;
    is_carried[carry_of[n]] = true;
    left.push_back(loop.carries[carry_of[n]].after);
  }

  const auto keep_if_needed = [&](int& n) { n = n >= 0 && is_needed[n] ? n : -1; };
  for (size_t c = 0; c < loop.carries.size(); ++c) {
    keep_if_needed(loop.carries[c].before);
    if (!is_carried[c]) loop.carries[c].after = -1;
  }
  for (StepLoop::Read& read : loop.reads) keep_if_needed(read.node);
  for (int& check : loop.checks) keep_if_needed(check);
  for (size_t n = 0; n < loop.body.size(); ++n) {
    if (!is_needed[n]) loop.body[n] = removed_node();
  }
  return loop;
}

}  // namespace vj
