#pragma once

#include "filters/filter.hpp"
#include "model/start.hpp"

namespace driftwell {

/// Sequential importance resampling. Its one extra result is the effective sample size after each row. It starts from a
/// prior and a seed. `jitter` is the bandwidth of its kernels, zero for none, or NaN for Silverman's if the model has
/// no noise at all.
FilterPlan<Start, std::uint64_t> particle_plan(const FilterSetup& setup, Index size, double jitter);

}  // namespace driftwell
