#include "paths/recorders.hpp"

namespace driftwell {

PathWriter::PathWriter(Index size, Index times, Index width)
    : size_(size), length_(size * times), width_(width), tile_(std::min(ceil_div(32, size), times) * size * width) {}

void PathWriter::gather(const double* rows) {
  std::copy_n(rows, size_ * width_, &tile_[gathered_ * width_]);
  gathered_ += size_;
  if (gathered_ * width_ < std::ssize(tile_) && written_ + gathered_ < length_) return;
  for (Index i = 0; i < live_; ++i) {
    double* path = paths_ + i * length_ + written_;
    for (Index k = 0; k < gathered_; ++k) path[k] = tile_[k * width_ + i];
  }
  written_ += std::exchange(gathered_, 0);
}

Tape Observer::tape(const System& system) {
  Terms terms(system);
  const Exprs errors =
      terms.graph.variables(system.draw_row ? system.draw_row->count(Arg::draws) : system.obs_noises());
  const Expr scale = terms.graph.variable();
  if (system.draw_row)
    return Tape(terms.function(terms.call(*system.draw_row, terms.x, terms.t, {.draws = errors}),
                               {.step = {scale}, .draws = errors}));
  const Exprs seen = terms.call(system.observe, terms.x, terms.t) +
                     scale * terms.call(system.obs_noise, terms.x, terms.t, {.draws = errors});
  return Tape(terms.function(seen, {.step = {scale}, .draws = errors}));
}

Observer::Observer(const System& system, const Tape& tape, const Ensemble& ensemble, Index width)
    : system_(system),
      ensemble_(ensemble),
      machine_(tape, width),
      normals_(width),
      uniforms_(width),
      errors_(ensemble.errors, width),
      writer_(system.outputs(), ensemble.timeline.saved, width) {
  machine_.load(ensemble.params);
}

void Observer::restart(const Block& block, double* paths) {
  block_ = &block;
  previous_ = ensemble_.timeline.knots[0];
  machine_.set_live(block.live);
  normals_.restart(ensemble_.key(Purpose::observation), block.paths);
  if (system_.draw_row) uniforms_.restart(ensemble_.key(Purpose::observation), block.paths);
  errors_.restart(ensemble_.key(Purpose::coloured), block.paths, previous_, machine_.argument(Arg::draws));
  writer_.restart(paths, block.live);
}

void Observer::observe(Index knot, const double* states) {
  const double now = ensemble_.timeline.knots[knot], interval = now - std::exchange(previous_, now);
  std::copy_n(states, system_.dim() * machine_.width(), machine_.argument(Arg::state));
  if (system_.draw_row) {
    uniforms_.fill(machine_.argument(Arg::draws), machine_.count(Arg::draws), machine_.width());
  } else if (ensemble_.errors.terms.empty()) {
    normals_.fill(machine_.argument(Arg::draws), system_.obs_noises());
  } else {
    errors_.advance(now - interval, interval, nullptr, machine_.argument(Arg::draws));
  }
  machine_.set(Arg::time, now);
  machine_.set(Arg::step, !system_.obs_white ? 1 : interval > 0 ? 1 / std::sqrt(interval) : kNaN);
  hold(machine_, ensemble_.timeline, knot, *block_);
  machine_.run();
  writer_.append(machine_.result(0));
}

}  // namespace driftwell
