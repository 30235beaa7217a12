#!/usr/bin/env bash
# Runs tests under GCC's sanitizers on Linux, in an environment that has the test extra installed:
#   tools/sanitize.sh address [pytest arguments]   AddressSanitizer and UndefinedBehaviorSanitizer
#   tools/sanitize.sh thread [pytest arguments]    ThreadSanitizer
set -euo pipefail
cd "$(dirname "$0")/.."

kind=${1:?Give address or thread}
case $kind in
  address) checks=address,undefined runtime=libasan.so ;;
  thread) checks=thread runtime=libtsan.so ;;
  *) echo "Give address or thread" >&2 && exit 2 ;;
esac
shift

target=$PWD/build/$kind/site
isa=$(python -c "import driftwell; print(driftwell.build_info()['isa'])")
python -m pip install --quiet --no-deps --upgrade --target "$target" . \
  -C cmake.define.DRIFTWELL_ISAS="$isa" -C cmake.define.DRIFTWELL_SANITIZE=$checks -C install.strip=false

# Python itself is not instrumented, so the runtime must be loaded first. It also never frees some memory, by design.
export PYTHONPATH=$target OPENBLAS_NUM_THREADS=1 ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1
python=$(python -c "import sys; print(sys.executable)")
preload="$(c++ -print-file-name=$runtime) $(c++ -print-file-name=libstdc++.so)"
exec setarch --addr-no-randomize env LD_PRELOAD="$preload" "$python" -m pytest --capture=sys "$@"
