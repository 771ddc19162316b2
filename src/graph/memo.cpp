#include "graph/memo.h"

#include <set>
#include <unordered_map>

#include "base/hash.h"
#include "graph/reachable.h"

namespace vj {

// What nodes of the same value share. Whatever was derived from them goes with the last.
struct Identity : NonCopyable {
  ~Identity();

  std::set<const Dims*> keys;  // of the entries that it is a source of
};

namespace {

struct MemoEntry {
  Node* node;
  Expr owned;
  std::vector<Identity*> sources;
};

using MemoTable = std::unordered_map<Dims, MemoEntry, DimsHash>;

auto& memo_table = *new MemoTable;  // its buffers must not be freed after their devices

// The node that `node` only renames.
Node& original(Node& node) {
  Node* at = &node;
  while (!at->evaluated() && at->kind() == Kind::View && at->attributes.empty() &&
         at->inputs[0].input->shape == at->shape) {
    at = at->inputs[0].input.get();
  }
  return *at;
}

Dims key_of(const Op& op, std::span<const Expr> sources, const Attributes& attributes) {
  Dims key{reinterpret_cast<intptr_t>(&op), std::ssize(sources)};
  for (const Expr& source : sources) {
    identify(*source);
    key.push_back(reinterpret_cast<intptr_t>(source->identity.get()));
  }
  key.append(attributes.words().begin(), attributes.words().end());
  return key;
}

SmallVector<Expr, 2> sources_of(const Node& node) {
  SmallVector<Expr, 2> sources;
  for (size_t i = 0; i + 1 < node.inputs.size(); ++i) sources.push_back(node.inputs[i].input);
  return sources;
}

MemoTable::iterator entry_of(const Node& node) {
  if (node.inputs.empty()) return memo_table.end();
  const auto found = memo_table.find(key_of(*node.op, sources_of(node), node.attributes));
  return found != memo_table.end() && found->second.node == &node ? found : memo_table.end();
}

// Letting go of a value may erase other entries, so that comes last.
void erase_entry(MemoTable::iterator entry) {
  for (Identity* source : entry->second.sources) source->keys.erase(&entry->first);
  const auto extracted = memo_table.extract(entry);
}

}  // namespace

Identity::~Identity() {
  while (!keys.empty()) erase_entry(memo_table.find(**keys.begin()));
}

void identify(Node& node) {
  if (node.identity) return;
  Node& base = original(node);
  if (!base.identity) base.identity = std::make_shared<Identity>();
  node.identity = base.identity;
}

Expr recall(const Op& op, std::span<const Expr> sources, const Attributes& attributes) {
  if (std::ranges::any_of(sources, is_shared)) return {};
  const auto found = memo_table.find(key_of(op, sources, attributes));
  return Expr(found == memo_table.end() ? nullptr : found->second.node);
}

void remember(Node& node) {
  const SmallVector<Expr, 2> sources = sources_of(node);
  if (std::ranges::any_of(sources, is_shared)) return;
  const auto [entry, is_new] =
      memo_table.try_emplace(key_of(*node.op, sources, node.attributes), MemoEntry{&node, {}, {}});
  if (!is_new) return;
  for (const Expr& source : sources) {
    entry->second.sources.push_back(source->identity.get());
    source->identity->keys.insert(&entry->first);
  }
}

void hold_memoised(Node& node) {
  if (const auto entry = entry_of(node); entry != memo_table.end())
    entry->second.owned = Expr(&node);
}

void forget_memoised(const Node& node) {
  if (const auto entry = entry_of(node); entry != memo_table.end()) erase_entry(entry);
}

bool is_settled(const Expr& node) {
  const Node& base = original(*node);
  if (base.evaluated()) return !base.value.buffer->shared;
  return base.kind() == Kind::Data || base.kind() == Kind::Transfer;
}

bool is_shared(const Expr& node) {
  const Node* source = evaluated_source(*node, std::mem_fn(&Node::is_view));
  return source != nullptr && source->value.buffer->shared;
}

}  // namespace vj
