#include "density/propagators.hpp"

#include "core/transition.hpp"
#include "model/timeline.hpp"

namespace driftwell::density {
namespace {

constexpr Index kMostEntries = 600;
constexpr std::size_t kMostIntervals = 4;

Matrix dense_operator(Team& team, FokkerPlanckOperator& generator) {
  const Grid& grid = generator.grid;
  Matrix matrix = Matrix::Zero(grid.size, grid.size);
  Buffer unit(grid.size + kLanes), rate(unit.size());
  for (Index i = 0; i < grid.span; ++i) {
    if (i % grid.pitch >= grid.columns) continue;
    unit[i] = 1;
    generator.apply(team, unit.data(), Flux::central, {rate.data()});
    unit[i] = 0;
    matrix.col(i) = ConstVectorMap(rate.data(), grid.size);
  }
  return matrix;
}

}  // namespace

const Matrix* Propagators::find(Team& team, FokkerPlanckOperator& generator, double from, double to) {
  const double size = double(generator.grid.size);
  if (size > kMostEntries) return nullptr;
  if (std::exchange(changes_, generator.changes) != generator.changes) entries_.clear();
  const Index spent = generator.sweeps - std::exchange(sweeps_, generator.sweeps);
  if (!entries_.empty()) {
    entries_[current_].sweeps += double(spent);
    ++entries_[current_].legs;
  }

  auto entry = std::ranges::find_if(entries_, [&](const Entry& e) { return same_interval(to - from, e.interval, to); });
  if (entry == entries_.end()) {
    if (entries_.size() == kMostIntervals) entries_.erase(std::ranges::min_element(entries_, {}, &Entry::sweeps));
    entry = entries_.insert(entries_.end(), {to - from});
  }
  current_ = entry - entries_.begin();
  // In sweeps, the exponential costs about size^2 / 4, and a product with it size / 8.
  entry->is_worthwhile |= entry->sweeps > size * (size + entry->legs) / 4;
  if (entry->matrix.size() == 0 && entry->is_worthwhile) {
    Transition transition;
    transition.solve(dense_operator(team, generator), Matrix(), entry->interval, Transition::with_change);
    entry->matrix = std::move(transition.change);
    entry->matrix.diagonal().array() += 1;
    sweeps_ = generator.sweeps;
  }
  return entry->matrix.size() ? &entry->matrix : nullptr;
}

void Propagators::transfer(Archive archive, const FokkerPlanckOperator& generator) {
  if (std::exchange(changes_, generator.changes) != generator.changes) entries_.clear();
  Index spent = generator.sweeps - sweeps_;
  archive("spent", spent);
  sweeps_ = generator.sweeps - spent;
  archive.length("intervals", entries_, kMostIntervals);
  archive("current", current_);
  Archive::require(entries_.empty() || current_ < entries_.size(), "current");
  for (Index k = 0; Entry& entry : entries_) {
    const Archive own = archive.within("interval", k++);
    own("length", entry.interval);
    own("legs", entry.legs);
    own("sweeps", entry.sweeps);
    own("is_worthwhile", entry.is_worthwhile);
  }
}

}  // namespace driftwell::density
