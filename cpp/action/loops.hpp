/// Agents that each sense and move a world of their own.
#pragma once

#include "action/agent.hpp"
#include "filters/cloud.hpp"

namespace driftwell {

/// The world's state is the model's, the actions, then whatever carries its causes and coloured noise. An agent's
/// memory begins with the actions.
class ClosedLoops {
 public:
  /// `reflex` takes the first of the world's states and parameters. An agent senses a row, then its results.
  ClosedLoops(const FilterSetup& world, const Function& reflex, const AgentEquations& agent, Index actions,
              Index paths);

  /// Each has the axes (path, time, entry).
  struct Records {
    double *x, *y, *memory;
    /// How many of the memory's first entries to keep.
    Index kept;
  };
  void run(Params params, const Start& start, const Vector& memory, std::uint64_t seed, const Timeline& timeline,
           const Records& records, Index threads, Monitor& monitor);

  Index paths() const { return cloud_.size(); }
  Index dim() const { return dim_; }
  const System& system() const { return *system_; }
  Index memory_size() const { return members_[0].agent.count(Arg::state); }

 private:
  /// What one thread needs.
  struct Member {
    Agent agent;
    Machine senses;
  };
  void take_row(Index row, Index rows, double time, double interval, const double* inputs, const Records& records,
                Team& team);

  std::shared_ptr<const System> system_;
  Index dim_, actions_;
  Cloud cloud_;
  std::optional<Breakpoints> breakpoints_;
  std::vector<Member> members_;
  Matrix memories_;
};

}  // namespace driftwell
