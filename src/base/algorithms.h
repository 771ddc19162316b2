// What C++20's ranges lack.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace vj {

// `f` of each item, in order.
template <class Items, class F>
auto map_to_vector(Items&& items, F f) {
  std::vector<std::decay_t<std::invoke_result_t<F, decltype(*std::begin(items))>>> results;
  results.reserve(std::size(items));
  for (auto&& item : items) results.push_back(std::invoke(f, item));
  return results;
}

// items[n] for each of the numbers.
template <class Items, class Numbers>
auto items_at(const Items& items, const Numbers& numbers) {
  return map_to_vector(numbers, [&](auto n) { return items[n]; });
}

template <class T>
void sort_unique(std::vector<T>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace vj
