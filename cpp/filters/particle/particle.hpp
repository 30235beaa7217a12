#pragma once

#include "filters/gaussian/kalman.hpp"
#include "model/start.hpp"

namespace driftwell {

/// The regularised bootstrap filter. Its one extra result is the effective sample size after each row.
std::unique_ptr<Filter> particle_filter(const FilterSetup& setup, const Start& prior, Index size, std::uint64_t seed);

}  // namespace driftwell
