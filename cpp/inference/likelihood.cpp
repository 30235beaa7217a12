#include "inference/likelihood.hpp"

namespace driftwell {
namespace {

/// Between two levels, and that relative to the log-likelihood. What extrapolation leaves is far less. Steps of order 4
/// are cheap to refine.
constexpr double kAgreement = 0.02, kRelativeAgreement = 1e-4, kFinerAtOrder4 = 0.05;
constexpr std::size_t kMostIdle = 16;
/// Many sets on many series are taken a few series at a time, so that memory does not grow with their product.
constexpr Index kLanesAtOnce = 1 << 16;

}  // namespace

std::unique_ptr<LaneFilter> LaneLikelihood::borrow(bool with_tangents, Index width) const {
  {
    const std::lock_guard lock(lock_);
    for (auto own = idle_.begin(); own != idle_.end(); ++own) {
      if ((*own)->width() != width || (*own)->has_tangents() != with_tangents) continue;
      std::unique_ptr<LaneFilter> found = std::move(*own);
      idle_.erase(own);
      return found;
    }
  }
  return std::make_unique<LaneFilter>(plan, params_, with_tangents, width);
}

void LaneLikelihood::run(std::span<Lane> lanes, bool with_tangents, double dt, Index pieces, Index threads,
                         Monitor& monitor) const {
  const LanePlan::Tapes& tapes = plan.tapes(with_tangents);
  const Index count = std::ssize(lanes), widest = tapes.row.width_for(count), blocks = ceil_div(count, widest);
  const Index width = tapes.row.width_for(ceil_div(count, blocks));
  const double each = tapes.row.cost + (tapes.flow ? tapes.flow->cost * double(pieces) : 0);
  const double cost = each * double(count * lanes[0].series->timeline->size());
  Team team(std::clamp<Index>(Index(cost / kThreadCost), 1, std::min(threads, blocks)), monitor);
  team.for_each(ceil_div(count, width), [&](Index block, Index) {
    std::unique_ptr<LaneFilter> filter = borrow(with_tangents, width);
    Pacer pacer(monitor);
    filter->run(lanes.subspan(block * width, std::min(width, count - block * width)), dt, pieces, pacer);
    if (blocks > 1) monitor.poll();
    const std::lock_guard lock(lock_);
    if (idle_.size() == kMostIdle) idle_.erase(idle_.begin());
    idle_.push_back(std::move(filter));
  });
}

int LaneLikelihood::evaluate(Sets sets, const Stepping& stepping, Index threads, Monitor& monitor) const {
  const Index count = sets.values.rows(), directions = sets.gradient.cols(), all = sets.series.empty() ? series() : 1;
  const Index at_once = std::clamp<Index>(kLanesAtOnce / std::max<Index>(count * (directions + 1), 1), 1, all);
  sets.log_likelihood.setZero();
  sets.gradient.setZero();
  int level = stepping.level;
  for (Index first = 0; first < all; first += at_once) {
    // Lanes of one series share their rows, so the sets come together.
    const Index each = std::min(at_once, all - first), items = count * each;
    std::vector<Index> series(items);
    RowMatrix swept(items, free() + own_.cols()), slopes(items, directions);
    Vector found(items);
    for (Index k = 0; k < items; ++k) {
      series[k] = sets.series.empty() ? first + k / count : sets.series[k];
      swept.row(k) << sets.values.row(k % count), own_.row(series[k]);
    }
    const Items asked{items, series.data(), swept.data(), directions, found.data(), slopes.data()};
    level = std::max(level, refine(asked, stepping, threads, monitor));
    for (Index k = 0; k < each; ++k) {
      sets.log_likelihood += found.segment(k * count, count);
      sets.gradient += slopes.middleRows(k * count, count);
    }
  }
  for (Index k = 0; k < count; ++k) {
    if (std::isfinite(sets.log_likelihood[k]) && sets.values.row(k).allFinite() && sets.gradient.row(k).allFinite())
      continue;
    sets.log_likelihood[k] = -kInfinity;
    sets.gradient.row(k).setZero();
  }
  return level;
}

int LaneLikelihood::refine(const Items& items, const Stepping& stepping, Index threads, Monitor& monitor) const {
  const Index each = std::max<Index>(items.directions, 1), swept = plan.system.count(Arg::swept);
  std::vector<Lane> lanes;
  std::vector<Index> pending;
  lanes.reserve(items.count * each);
  for (Index item = 0; item < items.count; ++item) {
    pending.push_back(item);
    for (Index k = 0; k < each; ++k) lanes.push_back({&series_[items.series[item]], items.swept + item * swept, k});
  }
  const auto run_at = [&](int level) {
    run(lanes, items.directions > 0, stepping.dt, Index(1) << level, threads, monitor);
  };
  const auto write = [&](Index item, const Lane* fine, const Lane* coarse, double weight) {
    items.log_likelihood[item] = fine->log_likelihood + weight * (fine->log_likelihood - coarse->log_likelihood);
    for (Index k = 0; k < items.directions; ++k)
      items.gradient[item * each + k] = fine[k].slope + weight * (fine[k].slope - coarse[k].slope);
  };
  int level = stepping.level, agreed = level;
  if (items.count > 0) run_at(level);
  for (const Index item : pending) write(item, &lanes[item * each], &lanes[item * each], 0);
  if (plan.order == 0 || !stepping.checked) return level;

  for (; !pending.empty() && level < stepping.most_level; ++level) {
    const std::vector<Lane> coarse = lanes;
    run_at(level + 1);
    std::size_t kept = 0;
    for (std::size_t k = 0; k < pending.size(); ++k) {
      const double value = lanes[k * each].log_likelihood, gap = std::abs(value - coarse[k * each].log_likelihood);
      if (gap < (kAgreement + kRelativeAgreement * std::abs(value)) * (plan.order == 4 ? kFinerAtOrder4 : 1)) {
        write(pending[k], &lanes[k * each], &coarse[k * each], 1 / double((1 << plan.order) - 1));
        agreed = level;
        continue;
      }
      if (kept < k) std::copy_n(&lanes[k * each], each, &lanes[kept * each]);
      pending[kept++] = pending[k];
    }
    pending.resize(kept);
    lanes.resize(kept * each);
  }
  for (const Index item : pending) items.log_likelihood[item] = kNaN;
  return agreed;
}

}  // namespace driftwell
