#include "action/loops.hpp"
#include "bindings/common.hpp"

namespace driftwell {

void bind_action(py::module_& module) {
  local_class<AgentEquations>(module, "AgentEquations")
      .def(py::init([](const Function& field, std::vector<std::pair<Index, Index>> places, const Function& finish) {
        const Index size = finish.count(Arg::draws);
        expect(field.results() == size + std::ssize(places) && finish.results() == finish.count(Arg::state),
               "a flow with its slopes, and a memory");
        for (const Arg group : {Arg::state, Arg::data, Arg::inputs, Arg::params})
          expect(field.count(group) == finish.count(group), "two functions of the same arguments");
        for (const auto& [row, column] : places)
          expect(std::min(row, column) >= 0 && std::max(row, column) < size, "places in the Jacobian");
        return AgentEquations{field, std::move(places), finish};
      }));

  local_class<Agent>(module, "Agent")
      .def(py::init([](const AgentEquations& equations, const Array& params) {
        expect(params.size() == equations.field.count(Arg::params), "a value for each parameter");
        Agent agent(equations, 1);
        agent.load(to_span(params));
        return agent;
      }))
      .def("update",
           [](Agent& agent, py::handle memory, const Array& data, double time, double interval, const Array& inputs) {
             const Index size = agent.count(Arg::state), sensed = agent.count(Arg::data);
             Monitor idle;
             Pacer pacer(idle);
             return agent.update(Eigen::Map<Matrix>(output(memory, size), 1, size),
                                 Eigen::Map<const Matrix>(input(data, sensed), 1, sensed), time, interval,
                                 input(inputs, agent.count(Arg::inputs)), pacer);
           });

  local_class<ClosedLoops>(module, "ClosedLoops")
      .def(py::init([](const FilterSetup& world, const Function& reflex, const AgentEquations& agent, Index actions,
                       Index paths) {
        const System& system = *world.system;
        expect(paths > 0 && actions > 0 && world.dim + actions <= system.dim() &&
                   actions <= agent.field.count(Arg::state) && reflex.count(Arg::state) <= system.dim(),
               "actions among the states and the memory");
        expect(agent.field.count(Arg::data) == system.outputs() + reflex.results() &&
                   agent.field.count(Arg::inputs) == system.count(Arg::inputs) && agent.field.count(Arg::params) == 0 &&
                   reflex.count(Arg::params) <= system.count(Arg::params),
               "an agent for this world");
        return ClosedLoops(world, reflex, agent, actions, paths);
      }))
      .def("run", [](const ClosedLoops& plan, const Array& params, const Start& start, const Array& memory,
                     std::uint64_t seed, const Timeline& timeline, py::handle x, py::handle y, py::handle memories,
                     Index kept, Index threads, const py::object& progress) {
        const System& system = plan.system();
        expect(start.dim() == system.dim() && memory.size() == plan.memory_size() && 0 <= kept &&
                   kept <= memory.size() && timeline.inputs.cols() == system.count(Arg::inputs) &&
                   params.size() == system.count(Arg::params) && threads > 0,
               "a start and inputs for this world");
        const Index rows = plan.paths() * timeline.saved;
        const ClosedLoops::Records records{output(x, rows * plan.dim()), output(y, rows * system.outputs()),
                                           output(memories, rows * kept), kept};
        const Vector first = to_column(memory);
        run_released(progress, [&](Monitor& monitor) {
          ClosedLoops(plan).run(to_span(params), start, first, seed, timeline, records, threads, monitor);
        });
      });
}

}  // namespace driftwell
