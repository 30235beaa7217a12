#include "paths/block_stepper.hpp"

namespace driftwell {
namespace {

/// Keeps a short loop from becoming a call to memmove, or a vector that the scalar kernels cannot forward to.
void put_one(volatile double* to, double value) { *to = value; }

}  // namespace

void BlockStepper::run(double from, Index first, Index count, Normals& normals) {
  if (machine.width() > 1 || count == 1) {
    for (Index i = first; i < first + count; ++i) {
      feed(from + double(i) * h_, normals);
      machine.advance();
    }
    return;
  }
  ahead_.resize(std::max<std::size_t>(ahead_.size(), count * draws_));
  normals.fill(ahead_.data(), count * draws_, deviation_);
  double *const draws = machine.argument(Arg::draws), *const time = machine.argument(Arg::time);
  machine.advance(count, [=, ahead = ahead_.data(), size = draws_, h = h_](Index i) {
    for (Index k = 0; k < size; ++k) put_one(draws + k, ahead[i * size + k]);
    *time = from + double(first + i) * h;
  });
}

void BlockStepper::advance(double from, double to, Index steps, Normals& normals, Pacer& pacer) {
  if (steps > 0) set_step((to - from) / double(steps));
  for (Index done = 0, count; done < steps; done += count) {
    count = steps == 1 ? 1 : std::min(stride(), steps - done);
    run(from, done, count, normals);
    pacer.tick(double(count * machine.width()) * cost_);
  }
}

void BlockStepper::run_through(std::span<const double> times, Normals& normals, double* states) {
  const Index count = std::ssize(times) - 1, dim = machine.count(Arg::state);
  ahead_.resize(std::max<std::size_t>(ahead_.size(), count * draws_));
  normals.fill(ahead_.data(), count * draws_);
  double *const draws = machine.argument(Arg::draws), *const time = machine.argument(Arg::time);
  double* const step = machine.argument(Arg::step);
  const std::array<const double*, 2> sides{state(), machine.result(0)};
  machine.advance(count, [=, this, ahead = ahead_.data(), size = draws_](Index i) {
    const double h = times[i + 1] - times[i], deviation = std::sqrt(h);
    for (Index k = 0; k < dim; ++k) put_one(states + i * dim + k, sides[i % 2][k]);
    for (Index k = 0; k < size; ++k) put_one(draws + k, deviation * ahead[i * size + k]);
    *time = times[i];
    *step = h;
    machine.prepare();
  });
  std::copy_n(state(), dim, states + count * dim);
  forget_step();
}

}  // namespace driftwell
