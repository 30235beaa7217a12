#pragma once

#include "filters/filter.hpp"
#include "model/start.hpp"

namespace driftwell {

/// The regularised bootstrap filter. Its one extra result is the effective sample size after each row. It starts from a
/// prior and a seed.
FilterPlan<Start, std::uint64_t> particle_plan(const FilterSetup& setup, Index size);

}  // namespace driftwell
