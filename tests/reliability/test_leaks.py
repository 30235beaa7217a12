"""Many small calls leave nothing behind: no memory, objects, threads or files."""

import pytest

from reliability.calls import run_script

pytestmark = pytest.mark.any_isa


def test_a_hundred_thousand_small_calls_leak_nothing():
    output = run_script("""
        import contextlib, gc, itertools, psutil
        process, clock = psutil.Process(), itertools.count(1)
        online = dw.OnlineFilter(WHITE, prior=PRIOR, t0=0)

        def refused():
            with contextlib.suppress(dw.NumericalError):
                dw.simulate(WHITE, 1e308, [0, 90], dt=9)

        def new_model():
            model = dw.Model(dw.callback(lambda x, k=next(clock): -x), dim=1, noise=SMOOTH.noise)
            dw.simulate(model, 0, [0, 0.1], dt=0.1, method="rk4")

        mix = [
            (6000, lambda: online.update(next(clock), Y[0])),
            (2700, lambda: WHITE.jacobian(Y[0])),
            (600, lambda: dw.simulate(WHITE, 0, TIMES, dt=0.1)),
            (500, lambda: dw.filter(WHITE, TIMES, Y, prior=PRIOR)),
            (100, refused),
            (30, lambda: WHITE.with_params(rate=next(clock)).drift(Y[0])),
            (30, new_model),
            *((1, lambda call=call: run(call)) for call in CALLS),
        ]

        def usage_after(rounds):
            for _, (count, call) in itertools.product(range(rounds), mix):
                for _ in range(count):
                    call()
            gc.collect()
            sys._clear_type_cache()  # which holds on to the names of attributes
            return np.array([process.memory_info().rss, sys.getallocatedblocks(), process.num_threads()])

        start = usage_after(2)
        print(10 * sum(count for count, _ in mix), *(usage_after(10) - start))
    """)
    calls, memory, objects, threads = map(int, output.split())
    assert calls >= 100_000
    assert memory < 16 * calls  # less than the smallest allocation, for each call
    assert objects < 300  # less than one for each call of the rarest kinds
    assert threads == 0
