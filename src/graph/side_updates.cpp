#include "graph/side_updates.h"

#include <algorithm>

namespace vj {

const SideUpdateSet::Span* SideUpdateSet::find(uint64_t state) const {
  const auto at = std::ranges::lower_bound(spans_, state, {}, &Span::state);
  return at != spans_.end() && at->state() == state && !at->last->is_settled ? &*at : nullptr;
}

void SideUpdateSet::add(const Span& span) {
  if (span.last->is_settled) return;
  const auto at = std::ranges::lower_bound(spans_, span.state(), {}, &Span::state);
  if (at == spans_.end() || at->state() != span.state()) {
    spans_.insert(at, span);
    return;
  }
  if (at->last->is_settled || span.first->number < at->first->number) at->first = span.first;
  if (span.last->number > at->last->number) at->last = span.last;
}

void SideUpdateSet::drop_settled() {
  std::erase_if(spans_, [](const Span& span) { return span.last->is_settled; });
}

[[gnu::noinline]] void inherit(SideUpdates& updates, const SideUpdates& from) {
  if (!updates) updates = from;
  if (!from || updates == from) return;
  SideUpdateSet both = *updates;
  for (const SideUpdateSet::Span& span : from->spans()) both.add(span);
  if (both == *updates) return;
  both.drop_settled();
  updates = both == *from ? from : std::make_shared<SideUpdateSet>(std::move(both));
}

}  // namespace vj
