#include "runtime/plan_cache.h"

#include <list>
#include <unordered_map>

#include "base/flags.h"
#include "base/hash.h"
#include "cache/kernels.h"
#include "simplify/simplify.h"

namespace vj {
namespace {

class PlanCache {
 public:
  std::shared_ptr<Executable> find(std::span<const int64_t> key) {
    const auto at = entries_.find(key);
    if (at == entries_.end()) return nullptr;
    recent_.splice(recent_.begin(), recent_, at->second.place);
    return at->second.executable;
  }

  void add(std::span<const int64_t> key, std::shared_ptr<Executable> executable) {
    const auto [at, is_new] =
        entries_.try_emplace(Dims(key.begin(), key.end()), Entry{std::move(executable), {}});
    if (!is_new) return;
    at->second.place = recent_.insert(recent_.begin(), &at->first);
    words_ += at->first.size();
    while (size() > 1 && (size() > plan_limits.plans || words_ > plan_limits.key_words))
      drop_oldest();
    if (loaded_kernel_count() <= plan_limits.kernels) return;
    for (unload_idle_kernels(); size() > 1 && loaded_kernel_count() > plan_limits.kernels;
         unload_idle_kernels())
      drop_oldest();
  }

  size_t size() const { return entries_.size(); }

 private:
  void drop_oldest() {
    words_ -= recent_.back()->size();
    entries_.erase(entries_.find(*recent_.back()));
    recent_.pop_back();
  }

  struct Entry {
    std::shared_ptr<Executable> executable;
    std::list<const Dims*>::iterator place;
  };

  struct SameWords {
    using is_transparent = void;

    bool operator()(std::span<const int64_t> a, std::span<const int64_t> b) const {
      return std::equal(a.data(), a.data() + a.size(), b.data(), b.data() + b.size());
    }
  };

  std::unordered_map<Dims, Entry, DimsHash, SameWords> entries_;
  std::list<const Dims*> recent_;
  size_t words_ = 0;
};

auto& plan_cache = *new PlanCache;

}  // namespace

size_t cached_plan_count() { return plan_cache.size(); }

std::shared_ptr<Executable> find_executable(const Snapshot& snapshot, Backend& backend) {
  Snapshot::Key key = snapshot.key();
  key.push_back(reinterpret_cast<intptr_t>(&backend));
  key.push_back(flags.plan_word());
  if (auto executable = plan_cache.find(key)) {
    ++stats.plan_hits;
    return executable;
  }
  ++stats.plans;
  auto executable =
      std::make_shared<Executable>(Executable::compile(simplify(snapshot.graph()), backend));
  plan_cache.add(key, executable);
  return executable;
}

}  // namespace vj
