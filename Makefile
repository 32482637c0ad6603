# Each target makes its own virtual environment when it needs one.
PYTHON ?= python3
NATIVE := CMakeLists.txt $(wildcard native/*.?pp native/python/*.?pp)

.PHONY: demo test stress bench clean

demo: .venv-demo/.installed
	.venv-demo/bin/python examples/demo.py

test: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/pytest -q

stress: .venv/.installed
	STEPWELL_STRESS=1 .venv/bin/pytest -q -s tests/crashes tests/doctor tests/model tests/store/test_ram_budget.py

bench: .venv/.bench
	.venv/bin/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .venv-demo build

.venv/bin/pip .venv-demo/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv-demo/.installed: pyproject.toml constraints.txt $(NATIVE) | .venv-demo/bin/pip
	.venv-demo/bin/pip install -q -c constraints.txt -e '.[atari]'
	touch $@

.venv/.installed: pyproject.toml constraints.txt $(NATIVE) | .venv/bin/pip
	.venv/bin/pip install -q -c constraints.txt -e '.[test]'
	.venv/bin/pip install -q -c constraints.txt --no-deps flatland-rl
	touch $@

.venv/.bench: .venv/.installed
	.venv/bin/pip install -q -c constraints.txt -e '.[bench]'
	touch $@
