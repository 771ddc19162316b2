// Puts launches on a device's stream: one by one, or a long plan that repeats as one CUDA graph.
//
// While such a plan runs, its launches are held back. They are sent before anything else touches
// the stream, so the rest of varjit sees one queue that runs everything in order. A loop with a
// condition is always part of a graph, if need be of one that serves once.
#pragma once

#include <algorithm>

#include "backend/backend.h"
#include "backend/cuda/driver.h"

namespace vj {

class CudaLaunchable;

// Launches with their arguments, in order.
class LaunchList {
 public:
  struct Item {
    const CudaLaunchable* launchable;
    const Launch* launch;
    size_t first_word;
    LoopEdge edge;
  };

  void add(const CudaLaunchable& launchable, const Launch& launch, std::span<const int64_t> words) {
    items_.push_back({&launchable, &launch, words_.size(), edge_of(launch, words)});
    words_.insert(words_.end(), words.begin(), words.end());
  }

  static LoopEdge edge_of(const Launch& launch, std::span<const int64_t> words) {
    return launch.edge != LoopEdge::None && words.back() != kNoCondition ? launch.edge
                                                                         : LoopEdge::None;
  }

  bool has_loops() const { return std::ranges::count(items_, LoopEdge::Opens, &Item::edge) > 0; }

  void clear() {
    items_.clear();
    words_.clear();
  }

  const std::vector<Item>& items() const { return items_; }
  const std::vector<int64_t>& words() const { return words_; }

  std::span<const int64_t> words(const Item& item) const {
    return std::span(words_).subspan(item.first_word, item.launch->arguments.size());
  }

 private:
  std::vector<Item> items_;
  std::vector<int64_t> words_;
};

class Launcher {
 public:
  explicit Launcher(const Queue& queue) : queue_(queue) {}

  void submit(const CudaLaunchable& launchable, const Launch& launch,
              std::span<const int64_t> words);

  // Sends what is held back, one by one, and holds no more.
  void flush();
  // Likewise, for destructors. These launches have worked before, so an error is one that the
  // context keeps and the next wait reports.
  void flush_quietly() noexcept;

  // Null for a plan that is too short to gain from a graph.
  std::unique_ptr<GraphCache> make_graph_cache(int64_t launches, bool has_conditions);

 private:
  class Graphs;

  std::vector<CUstream>& capture_streams();
  void send(const LaunchList& list);

  const Queue& queue_;
  std::vector<CUstream> capture_streams_;
  const GraphCache* holder_ = nullptr;  // whose launches are being held back
  LaunchList held_;
  LaunchList loop_;     // with a condition, until it has been given whole
  int open_loops_ = 0;  // in that
};

class CudaLaunchable : public Launchable {
 public:
  explicit CudaLaunchable(Launcher& launcher) : launcher_(launcher) {}

  void run(const Launch& launch, std::span<const int64_t> words) const final {
    launcher_.submit(*this, launch, words);
  }

  // The device's context is current.
  virtual void enqueue(const Launch& launch, std::span<const int64_t> words,
                       CUstream stream) const = 0;

  // Before a run is timed, pays what only a first run would. It may write the outputs.
  virtual void warm_up(const Launch& /*launch*/, std::span<const int64_t> /*words*/,
                       CUstream /*stream*/) const {}

  // Whether it becomes one graph node, whose only parameter is `words`.
  virtual bool is_patchable() const { return false; }

 protected:
  Launcher& launcher() const { return launcher_; }

 private:
  Launcher& launcher_;
};

}  // namespace vj
