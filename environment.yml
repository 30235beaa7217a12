name: driftwell
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - pip
  - cxx-compiler
  - cmake>=3.26
  - ninja
  - eigen
  - xsimd>=14
  - pybind11>=3
  - scikit-build-core>=0.11
  - numpy>=2
  - scipy
  - cloudpickle
  - psutil
  - tqdm
  - matplotlib-base
