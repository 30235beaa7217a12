#include "density/selection.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "density/separation.hpp"

namespace driftwell::density {

Selection::Selection(const Grid& grid, const System& system, const Function& fitness)
    : grid_(grid), held_(system.held()), timed_(fitness.uses(grid.dim)) {
  Terms terms(system);
  const Exprs z = terms.graph.variables(grid.dim);
  const Expr f = terms.call(fitness, terms.x, terms.t, z)[0];
  const auto field = [&](const Exprs& trait, Expr value) {
    return Field(grid, Function(join({trait, {terms.t}, terms.u}), {value}), "The fitness");
  };
  Expr local = terms.graph.zero();
  if (const auto sum = separate(f, terms.x, z)) {
    for (const auto& [own, other] : *sum) {
      if (other.constant()) {
        local += other * own;
      } else {
        products_.push_back({field(terms.x, own), field(z, other)});
      }
    }
  } else {
    kernel_.emplace(
        Kernel{Tape(Function(join({z, terms.x, {terms.t}, terms.u}), {f}), grid.dim + 1 + held_), {}, {}, {}});
    for (const Expr x : terms.x) kernel_->centres.push_back(field(terms.x, x));
  }
  local_.emplace(field(terms.x, local));
  if (!is_local()) rates_.resize(grid.span);
}

const double* Selection::rates(Team& team, double t, const double* held, const double* masses) {
  local_->update(team, t, held);
  if (is_local()) return local_->data();
  const double scale = 1 / total(team, masses, grid_.span);
  if (kernel_) apply_kernel(team, t, held, masses, scale);
  const double* so_far = local_->data();
  for (auto& [own, other] : products_) {
    own.update(team, t, held);
    other.update(team, t, held);
    add_scaled(team, rates_.data(), so_far, scale * dot(team, other.data(), masses, grid_.span), own.data(),
               grid_.span);
    so_far = rates_.data();
  }
  return rates_.data();
}

void Selection::apply_kernel(Team& team, double t, const double* held, const double* masses, double scale) {
  constexpr Index kMostStored = Index(1) << 25;
  auto& [tape, centres, matrix, made_with] = *kernel_;
  const Index span = grid_.span, dim = grid_.dim, width = std::min(span, tape.block_width());
  const bool stored = !matrix.empty() && std::ranges::equal(made_with, std::vector(held, held + held_));
  if (!timed_ && span <= kMostStored / span) matrix.resize(span * span);
  made_with.assign(held, held + held_);
  for (Field& centre : centres) centre.update(team, t, held);

  team.for_ranges(span, [&](Index begin, Index end, Index) {
    Team alone(1, team.monitor());
    Pacer pacer(team.monitor());
    std::optional<Machine> machine;
    if (!stored) machine.emplace(tape, width);
    Buffer spare(matrix.empty() ? span : 0);
    for (Index cell = begin; cell < end; ++cell) {
      double* row = matrix.empty() ? spare.data() : matrix.data() + cell * span;
      if (machine) {
        for (Index k = 0; k < dim; ++k) machine->set(dim + k, centres[k].data()[cell]);
        machine->set(2 * dim, t);
        machine->set(2 * dim + 1, held, held_);
        machine->prepare();
        for (Index first = 0; first < span; first += width) {
          const Index count = std::min(width, span - first);
          for (Index k = 0; k < dim; ++k) std::copy_n(centres[k].data() + first, count, machine->argument(k));
          machine->set_live(count);
          machine->run();
          std::copy_n(machine->result(0), count, row + first);
        }
        if (!std::isfinite(l1_norm(alone, row, span)))
          throw NumericalError(t, "the fitness is not finite for some pair of cells. Check it where z equals x.");
      }
      rates_[cell] = scale * dot(alone, row, masses, span);
      pacer.tick(double(span) * (stored ? 0.3 : tape.cost));
    }
  });
}

}  // namespace driftwell::density
