#include "jit/call_cache.h"

#include <algorithm>

#include "base/flags.h"
#include "runtime/evaluate.h"

namespace vj {

std::shared_ptr<CallCache::Entry> CallCache::find_or_add(std::vector<int64_t> key) {
  constexpr size_t kMaxEntries = 8;
  const auto at = std::ranges::find(entries_, key, &Entry::key);
  if (at != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, at);
    return entries_.front();
  }
  entries_.push_front(std::make_shared<Entry>(Entry{std::move(key)}));
  if (entries_.size() > kMaxEntries) entries_.pop_back();
  return nullptr;
}

CallCache::Call::Call(CallCache& cache, std::span<const Expr> sources,
                      std::span<const int> replaced) {
  if (sources.empty()) return;
  const Snapshot snapshot(sources);
  if (is_watched(snapshot)) return;
  const auto has_history = [](const Expr& node) {
    return node->tracked_inputs > 0 || (node->marks > 0 && !node->evaluated());
  };
  if (!snapshot.transfers().empty() || std::ranges::any_of(snapshot.nodes(), has_history)) return;
  const Snapshot::Key words = snapshot.key();
  std::vector<int64_t> key(words.begin(), words.end());
  key.push_back(flags.plan_word());
  for (const Expr& source : sources) key.push_back(int64_t{source->slot} << 32 | source->marks);
  entry_ = cache.find_or_add(std::move(key));
  if (!entry_) return;
  inputs_.nodes.assign(snapshot.nodes().begin(), snapshot.nodes().end());
  for (const int source : replaced) inputs_.replaced.push_back(sources[source]->slot);
}

std::optional<std::vector<Expr>> CallCache::Call::run_compiled() {
  if (!entry_ || !entry_->compiled) return std::nullopt;
  const std::shared_ptr<CompiledCall> compiled = std::exchange(entry_, nullptr)->compiled;
  return compiled->run(std::exchange(inputs_, {}));
}

void CallCache::Call::evaluate(std::span<const Expr> results) {
  const std::shared_ptr<Entry> entry = std::exchange(entry_, nullptr);
  const bool compiles = entry && !entry->has_tried;
  const auto compiled = compiles ? CompiledCall::compile(inputs_, results) : nullptr;
  inputs_ = {};  // which would keep the old state alive
  vj::evaluate(results);
  if (!compiles) return;
  entry->has_tried = true;
  if (std::ranges::all_of(results, [](const Expr& node) { return node->inputs.empty(); }))
    entry->compiled = compiled;
}

}  // namespace vj
