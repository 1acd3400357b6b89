# The hooks use the tools in .venv, so they check exactly what CI does.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and the import layers
        entry: make lint
        language: system
        types_or: [python, jupyter, toml]
        pass_filenames: false
      - id: notebook-outputs
        name: notebooks have no outputs
        entry: '"output_type":'
        language: pygrep
        types: [jupyter]
