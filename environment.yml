# The conda route. Packages come from pyproject.toml, at the versions in requirements.lock.
name: circuit-audit
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint requirements.lock
      - --editable .[dev]
