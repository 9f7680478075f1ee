# The linters of .ci/run, from the active environment:  pip install ".[lint]" && pre-commit install
repos:
  - repo: local
    hooks:
      - { id: ruff-check, name: ruff check, entry: ruff check --fix --force-exclude, language: system, types: [python] }
      - { id: ruff-format, name: ruff format, entry: ruff format --force-exclude, language: system, types: [python] }
      - { id: mypy, name: mypy, entry: mypy, language: system, files: ^(abg_fast|kernels)/, pass_filenames: false }
      - { id: clang-format, name: clang-format, entry: clang-format -i, language: system, files: '\.(c|cpp|cu|cuh|h)$' }
