name: driftwell
channels:
  - conda-forge
dependencies:
  - python>=3.15
  - pip
  - cxx-compiler
  - cmake>=3.26
  - ninja
  - eigen
  - xsimd>=14
  - pybind11>=3.1
  - scikit-build-core>=1.2
  - numpy>=2.5
  - scipy>=1.18
  - llvmlite>=0.50
  - cloudpickle
  - psutil
  - tqdm
  - matplotlib-base
