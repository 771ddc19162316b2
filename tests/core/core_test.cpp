// The core's algorithms against brute force. Everything else is tested from Python.
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>

#include "backend/block_cache.h"
#include "ir/address.h"
#include "schedule/mergeable_dag.h"

namespace vj {
namespace {

class Random {
 public:
  int below(int64_t bound) { return static_cast<int>(engine_() % bound); }

 private:
  std::mt19937 engine_{1};
};

int64_t element_at(const Shape& shape, const Layout& layout, int64_t position) {
  int64_t at = layout.offset;
  for (size_t d = shape.size(); d-- > 0; position /= shape[d])
    at += position % shape[d] * layout.strides[d];
  return at;
}

TEST(Address, AComposedLayoutFindsTheSameElements) {
  Random random;
  int composed = 0;
  for (int trial = 0; trial < 50000; ++trial) {
    Shape shape, view_shape;
    Layout inner{random.below(5)}, view;
    for (int d = random.below(3); d >= 0; --d) {
      shape.push_back(1 + random.below(6));
      inner.strides.push_back(random.below(30) - 10);
    }
    view.offset = random.below(element_count(shape));
    for (int d = random.below(3); d >= 0; --d) {
      view_shape.push_back(1 + random.below(4));
      view.strides.push_back(random.below(13) - 4);
    }
    Dims positions;
    for (int64_t i = 0; i < element_count(view_shape); ++i)
      positions.push_back(element_at(view_shape, view, i));
    const auto [least, most] = std::minmax_element(positions.begin(), positions.end());
    if (*least < 0 || *most >= element_count(shape)) continue;

    const std::optional<Layout> layout = compose(view_shape, view, shape, inner);
    if (!layout) continue;
    ++composed;
    for (int64_t i = 0; i < std::ssize(positions); ++i) {
      ASSERT_EQ(element_at(view_shape, *layout, i), element_at(shape, inner, positions[i]))
          << trial;
    }
  }
  EXPECT_GT(composed, 5000);
}

TEST(MergeableDag, StaysInTopologicalOrder) {
  constexpr int kVertices = 14;
  Random random;
  int merged = 0, refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    MergeableDag dag(kVertices);
    std::vector<std::pair<int, int>> edges;
    for (int to = 1; to < kVertices; ++to) {
      for (int i = random.below(3); i > 0; --i)
        dag.connect(edges.emplace_back(random.below(to), to).first, to);
    }
    std::vector<int> owner(kVertices);
    std::iota(owner.begin(), owner.end(), 0);
    for (int attempt = 0; attempt < kVertices; ++attempt) {
      const int kept = owner[random.below(kVertices)], gone = owner[random.below(kVertices)];
      if (kept == gone) continue;
      const bool accepted = dag.merge(kept, gone);
      ++(accepted ? merged : refused);
      if (accepted) std::replace(owner.begin(), owner.end(), gone, kept);
      for (const auto& [from, to] : edges) {
        ASSERT_TRUE(owner[from] == owner[to] || dag.position(owner[from]) < dag.position(owner[to]))
            << trial;
      }
    }
  }
  EXPECT_GT(merged, 1000);
  EXPECT_GT(refused, 100);
}

template <class T, class Make>
void compare_with_vector(Make make) {
  Random random;
  SmallVector<T, 3> small;
  std::vector<T> plain;
  for (int step = 0; step < 20000; ++step) {
    const int choice = random.below(9), size = random.below(8);
    const int first = random.below(std::ssize(plain) + 1);
    const int last = first + random.below(std::ssize(plain) - first + 1);
    const auto change = [&](auto& items) {
      auto copy = items;
      if (choice == 0) items.push_back(items.empty() ? make(step) : items.front());
      if (choice == 1) items.insert(items.begin() + first, make(step));
      if (choice == 2) items.insert(items.begin() + last, copy.begin(), copy.begin() + first);
      if (choice == 3) items.erase(items.begin() + first, items.begin() + last);
      if (choice == 4) items.resize(size);
      if (choice == 5) items = decltype(copy)(size, make(step));
      if (choice == 6) items = {copy.begin() + first, copy.begin() + last};
      if (choice == 7) std::swap(items, copy);
      if (choice == 8) items = copy;
      return items <=> copy;
    };
    ASSERT_EQ(change(small), change(plain)) << step;
    ASSERT_EQ(std::vector<T>(small.begin(), small.end()), plain) << step;
  }
}

TEST(SmallVector, BehavesAsAVector) {
  compare_with_vector<int64_t>([](int n) { return int64_t{n}; });
  compare_with_vector<std::string>([](int n) { return std::string(n % 40, 'x'); });
}

TEST(BlockCache, ReusesBlocksWithinItsBound) {
  using Address = BlockCache::Address;
  Random random;
  std::map<Address, int64_t> from_driver, in_use;
  const auto total = [](const std::map<Address, int64_t>& blocks) {
    int64_t bytes = 0;
    for (const auto& [address, size] : blocks) bytes += size;
    return bytes;
  };
  BlockCache cache([&](Address address) {
    EXPECT_FALSE(in_use.contains(address));
    EXPECT_EQ(from_driver.erase(address), 1U);
  });
  Address allocations = 0;
  int64_t peak = 0, requests = 0;
  for (int step = 0; step < 20000; ++step) {
    if (random.below(12) < std::ssize(in_use)) {
      const auto block = in_use.extract(std::next(in_use.begin(), random.below(in_use.size())));
      cache.list_for(block.mapped())->give(block.key());
      continue;
    }
    const int64_t bytes = int64_t{3} << random.below(27);
    const Address address = cache.list_for(bytes)->take(
        [&](int64_t size) { return from_driver.emplace(++allocations, size).first->first; });
    const int64_t size = from_driver.at(address);
    ++requests;
    ASSERT_EQ(size % 16, 0);
    ASSERT_TRUE(bytes <= size && size < bytes + 512);
    ASSERT_TRUE(in_use.emplace(address, size).second);
    peak = std::max(peak, total(in_use));
    ASSERT_LE(total(from_driver), peak + BlockCache::kSlack);
  }
  EXPECT_LT(static_cast<int64_t>(allocations), requests / 2);
  cache.clear();
  EXPECT_EQ(from_driver, in_use);
}

TEST(BlockCache, AListKeepsItsBlocksToItselfUntilItDies) {
  std::vector<BlockCache::Address> released;
  BlockCache cache([&](BlockCache::Address address) { released.push_back(address); });
  BlockCache::Address next = 0;
  const auto allocate = [&](int64_t) { return next++; };
  {
    BlockCache::FreeList own(cache, 100);
    own.give(own.take(allocate));
    EXPECT_EQ(cache.list_for(100)->take(allocate), 1U);
    EXPECT_EQ(own.take(allocate), 0U);
    own.give(0);
  }
  EXPECT_EQ(released, std::vector<BlockCache::Address>{0});
}

}  // namespace
}  // namespace vj
