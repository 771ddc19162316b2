// The whole engine without Python, so that the sanitizers see its threads and its failures.
#include <gtest/gtest.h>

#include <cmath>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include "backend/cpu/process.h"
#include "base/hash.h"
#include "cache/kernels.h"
#include "debug/profile.h"
#include "graph/var.h"
#include "ops/debug/check_nan.h"
#include "ops/ops.h"
#include "runtime/evaluate.h"
#include "runtime/plan_cache.h"

namespace vj {
namespace {

constexpr int kThreads = 8;
constexpr int64_t kSide = 600;  // enough for the thread pool

std::mutex host_lock;

// It has no SHA-256, but any digest that tells these tests' bytes apart will do.
const Host kPlainHost = host = {.sha256 = [](std::string_view data) {
  return strf("{:064x}", std::hash<std::string_view>()(data));
}};

struct Interrupt : std::exception {};

// A host with a lock, as Python is, and an empty cache.
class Engine : public testing::Test {
 protected:
  Engine() {
    host.unlock = []() -> void* { return host_lock.unlock(), nullptr; };
    host.relock = [](void*) { host_lock.lock(); };
    host.locate = [](const std::string& name) {
      return name == "include" ? "" : "lib" + name + ".so";
    };
    disk_cache = {folder_ / "cache", int64_t{1} << 30};
    nan_checker = check_for_nans;
  }

  ~Engine() override {
    EXPECT_EQ(stats.live_nodes, 0);
    EXPECT_EQ(stats.live_bytes, 0);
    host = kPlainHost;
    flags.check_nan = false;
    plan_limits = {};
  }

  static void in_threads(const std::function<void(int)>& work) {
    const Unlocked unlocked;
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] {
        const std::lock_guard lock(host_lock);
        work(i);
      });
    }
  }

  static Expr filled(const Shape& shape, double value) {
    const std::vector<double> elements(element_count(shape), value);
    return upload(DType::Float64, shape, {}, elements.data());
  }

  static double total(const Expr& x) {
    const Expr result = sum(x, {});
    double value = 0;
    evaluate_checked(result);
    download(*result, &value);
    return value;
  }

 private:
  TemporaryFolder folder_;
  std::lock_guard<std::mutex> lock_{host_lock};
};

TEST_F(Engine, ThreadsShareGraphsWhileTheyAreProfiledAndKernelsAreUnloaded) {
  plan_limits.kernels = 3;
  const auto profile = std::make_shared<Profile>();
  profile->start();
  const int64_t launches = stats.launches;
  Var x(filled({kSide, kSide}, 1));
  x.set_marked(true);
  std::vector<Var> rounds;
  for (int round = 1; round <= 6; ++round)
    rounds.emplace_back(cumsum(x.expr() * filled({}, round), 1));
  in_threads([&](int thread) {
    for (int round = 1; round <= 6; ++round) {
      const Expr y = rounds[round - 1].expr() * filled({}, thread);
      const Expr seed = full_like(y, 1.0);
      const auto expected = static_cast<double>(thread * round * kSide * kSide * (kSide + 1)) / 2;
      EXPECT_EQ(total(grad({&y, 1}, {&seed, 1}, {&x.expr(), 1}).front()), expected);
      EXPECT_EQ(total(y), expected);
    }
  });
  profile->stop();
  const auto is_launch = [](const Profile::Span& span) { return span.launch != Profile::kOnHost; };
  EXPECT_EQ(std::ranges::count_if(profile->spans, is_launch), stats.launches - launches);
}

TEST_F(Engine, AGraphSurvivesAnInterruptAtEachPoll) {
  static int left = 0;
  for (int polls = 0; left <= 0; ++polls) {
    left = polls + 1;
    host.poll = [] {
      if (--left == 0) throw Interrupt();
    };
    const int64_t length = 200 + polls;  // so that it is planned anew
    const Expr y = cumsum(cumsum(filled({3, length}, 1), 1), 0);
    try {
      evaluate(y);
      EXPECT_GT(polls, 2);
    } catch (const Interrupt&) {
      EXPECT_FALSE(y->evaluated());
    }
    host.poll = [] {};
    EXPECT_EQ(total(y), 3 * length * (length + 1));
  }
}

TEST_F(Engine, AGraphSurvivesErrors) {
  const Expr x = filled({4}, -1), root = unary("sqrt", x);
  root->is_result = true;
  EXPECT_THROW(evaluate(broadcast_to(x, {int64_t{1} << 44, 4}) + x), Error);
  flags.check_nan = true;
  EXPECT_THROW(evaluate(root), Error);
  flags.check_nan = false;
  EXPECT_TRUE(std::isnan(total(root)));
}

TEST_F(Engine, RandomGraphsAndTheirGradientsArePlannedInOrder) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const int64_t side = std::array{4, 33, 512}[trial % 3];
    Var x(filled({side, side}, 1));
    x.set_marked(true);
    std::vector<Expr> made{x.expr()};
    for (int step = 0; step < 10; ++step) {
      const Expr a = made.back(), b = made[random() % made.size()];
      const int64_t axis = random() % 2;
      const std::vector<Expr> choices{a * b,
                                      a - mean(b, along(axis)),
                                      cumsum(a, axis, random() % 2 == 0),
                                      softmax(a, axis),
                                      permute(a, {1, 0}),
                                      matmul(a, b),
                                      sort(a, axis, false),
                                      sinkhorn(a, 2, 1e-6),
                                      rms_norm(a, {}, 1e-5)};
      made.push_back(choices[random() % choices.size()]);
    }
    const Expr y = made.back() + x.expr(), seed = full_like(y, 1.0);
    const std::vector<Expr> roots{y, grad({&y, 1}, {&seed, 1}, {&x.expr(), 1}).front()};
    for (const char* target : {"cpu", "sm_90"}) {
      const Explanation explanation = explain(roots, parse_target(target));
      std::set<int> done;
      for (const Step& step : explanation.plan().steps) {
        for (const Boundary& boundary : step.boundaries) {
          EXPECT_NE(describe(boundary, explanation.graph), "");
          EXPECT_TRUE(explanation.graph[boundary.array].is_input || done.contains(boundary.array));
        }
        for (const Step::Output& output : step.outputs) done.insert(output.node);
      }
    }
  }
}

CacheEntry entry_of(char digit) {
  return {std::string(kKeyLength, digit),
          {"name", "text", "row", {"add", "sum"}},
          "cpu",
          "compiler",
          "templates",
          0.5,
          {std::string(300, digit), Resources{1, 2, 3}}};
}

TEST(CacheEntry, NoCutOrChangedByteIsMisread) {
  const CacheEntry entry = entry_of('a');
  const std::string bytes = encode(entry);
  EXPECT_EQ(encode(std::get<CacheEntry>(decode(entry.key, bytes))), bytes);
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] ^= 1;
    const std::string cut =
        bytes.substr(kKeyLength, at / 2 % 90);  // in the fields, but well summed
    for (const std::string& bad : {changed, bytes.substr(0, at), sha256(cut) + cut})
      EXPECT_TRUE(std::holds_alternative<Miss>(decode(entry.key, bad))) << at;
  }
}

TEST(CacheFolder, AReaderNeverSeesPartOfAnEntry) {
  const TemporaryFolder home;
  const auto capacity = 3 * std::ssize(encode(entry_of('0')));
  const CacheFolder folder(home / "cache", CacheFolder::IfAbsent::Create);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      KnownSizes sizes;
      for (int step = 0; step < 100; ++step) {
        const CacheEntry entry = entry_of(static_cast<char>('0' + (thread + step) % 5));
        EXPECT_EQ(folder.write(entry), "");
        const Lookup found = folder.read(entry.key);
        const Miss* miss = std::get_if<Miss>(&found);
        EXPECT_TRUE(miss ? *miss == Miss::Absent
                         : encode(std::get<CacheEntry>(found)) == encode(entry));
        folder.trim(capacity, sizes);
      }
    });
  }
  threads.clear();
  KnownSizes sizes;
  EXPECT_LE(folder.total_bytes(sizes), capacity);
}

}  // namespace
}  // namespace vj
