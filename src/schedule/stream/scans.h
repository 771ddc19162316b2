// Lets streams take running sums of their pairs, as stick-breaking attention does along its keys.
//
// Each scan gets a sink, its *prefixes*: for each line, the sum of all that comes before each group
// of kScanGroup pairs. The stream that has this sink goes through its tiles in the scan's
// direction. Any other loads the prefixes, and scans only within its tiles. So it may go the other
// way, or have the lines as its columns, as a gradient's streams must.
#pragma once

#include "schedule/stream/divide.h"

namespace vj {

// Gives each scan its prefixes as a second input.
void add_prefixes(GraphEditor& editor, Pairs& pairs);

// Leaves out the stores of those that no stream loads. Gives the bytes of the others.
int64_t choose_stored_prefixes(Graph& graph, const Pairs& pairs, std::vector<TimedStream>& streams);

}  // namespace vj
