# Each target makes its own virtual environment when it needs one.
PYTHON ?= python3
OLDEST ?= python3.10
NEWEST ?= python3.14
LEROBOT_PYTHON ?= python3.12
# Compiling every module of these frameworks takes minutes, so only those that get imported are compiled.
INSTALL := pip install -q --no-compile
UV_INSTALL := .venv/bin/uv pip install -q --python .venv/bin/python -c constraints.txt
unexport PYTHONDONTWRITEBYTECODE
NATIVE := $(shell find native -name '*.?pp')
INPUTS := pyproject.toml constraints.txt CMakeLists.txt $(NATIVE)

# Each suite has a process of its own, since forking one that has imported every framework is slow. The longest go first.
FIRST := $(addprefix tests/,crashes ray integrations scenarios conformance doctor collect store)
SUITES := $(FIRST) $(filter-out $(FIRST) tests/packaging tests/with_%,$(patsubst %/,%,$(sort $(dir $(wildcard tests/*/test_*.py)))))
# These never wait on a clock, so they run beside the rest, in the time that those leave idle.
PATIENT := lint $(addprefix tests/,model sampling exchange compatibility)
JOBS ?= 3
SYSTEM := PYTHONPATH=tests $(PYTHON) -m support.system

.PHONY: demo test system-packages patient lint docs $(SUITES) long stress threads platforms older packages site bench leaks tianshou rllib lerobot bench-lerobot dreamerv3 bench-dreamerv3 clean

demo: .venv-demo/.installed
	.venv-demo/bin/python examples/demo.py

# BLAS's idle threads spin, in each of the hundreds of processes that the tests start.
test: export OMP_NUM_THREADS = 1
test:
	$(MAKE) --jobs 2 --no-print-directory system-packages .venv/.installed
	$(MAKE) --jobs $(JOBS) --keep-going --output-sync=recurse --no-print-directory patient $(filter-out $(PATIENT),$(SUITES)) docs
	@$(SYSTEM) report

# Gets libosmesa6 and chromium, as root or by sudo without a password. Otherwise their tests are left out.
system-packages:
	$(SYSTEM) install

patient:
	MAKEFLAGS= nice -n 19 $(MAKE) --keep-going --no-print-directory $(PATIENT)

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/clang-format --dry-run -Werror $(NATIVE)
	.venv/bin/mypy
	.venv/bin/lint-imports

$(SUITES): .venv/.installed
	.venv/bin/pytest -q -m "not long" $@

long: system-packages .venv/.installed
	OMP_NUM_THREADS=1 .venv/bin/pytest -q -m long $(SUITES)

docs: .venv/.installed
	.venv/bin/pytest -q --doctest-modules src tests/test_docs.py

# The crash tests take most of the time, so each of their files is a job of its own. The longest goes first.
LONGEST := tests/crashes/test_interrupts.py
STRESS_JOBS := $(LONGEST) $(filter-out tests/crashes $(LONGEST),$(SUITES) $(wildcard tests/crashes/test_*.py))
STRESSED := $(addprefix stress/,$(or $(ONLY),$(STRESS_JOBS)))
.PHONY: $(STRESSED)

stress: export OMP_NUM_THREADS = 1
# A job that had to wait for the sanitized build would lose its place in the order.
stress: system-packages .venv/.installed $(if $(filter stress/tests/crashes%,$(STRESSED)),build/sanitized/.installed)
	$(MAKE) --jobs 2 --keep-going --output-sync=target --no-print-directory $(STRESSED) $(if $(ONLY),,platforms threads older)

$(filter stress/tests/crashes%,$(STRESSED)): build/sanitized/.installed
$(STRESSED): stress/%:
	STEPWELL_STRESS=1 STEPWELL_SANITIZED=build/sanitized .venv/bin/pytest -q -s $*

threads: .venv/.installed build/threads/.installed
	STEPWELL_THREAD_SANITIZED=build/threads .venv/bin/pytest -q -s -m threads tests/crashes

platforms: .venv/.installed
	$(UV_INSTALL) nanobind ziglang
	.venv/bin/pytest -q -s tests/packaging/test_platforms.py

older: .venv/.installed
	.venv/bin/pytest -q tests/packaging/test_older_release.py

# Installs each extra alone, at its floors and at the newest releases. The builds of torch take about 15 GB in uv's cache.
packages: .venv/.installed
	OLDEST=$(OLDEST) NEWEST=$(NEWEST) .venv/bin/pytest -q -s tests/packaging/test_installs.py $(if $(ONLY),-k '$(ONLY)')

bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks $(ONLY)

# Scores the doctor on jobs whose right answers were fixed beforehand.
leaks: .venv/.installed
	.venv/bin/python -m benchmarks.leaks $(or $(ONLY),held_out)

site: .venv-site/.installed
	.venv-site/bin/mkdocs build --strict --site-dir build/site

tianshou rllib: .venv/.installed
	OMP_NUM_THREADS=1 .venv/bin/pytest -q tests/with_$@

lerobot: .venv-lerobot/.installed
	OMP_NUM_THREADS=1 .venv-lerobot/bin/pytest -q tests/with_lerobot

bench-lerobot: .venv-lerobot/.installed
	.venv-lerobot/bin/python -m benchmarks.lerobot_loader

# These two need DreamerV3's repository, in the folder that DREAMERV3 names.
dreamerv3: .venv-dreamerv3/.installed
	.venv-dreamerv3/bin/pytest -q $(or $(ONLY),tests/with_dreamerv3)

bench-dreamerv3: .venv-dreamerv3/.installed
	.venv-dreamerv3/bin/python -m benchmarks.dreamerv3

clean:
	rm -rf .venv .venv-* build

.venv/bin/pip .venv-site/bin/pip .venv-demo/bin/pip .venv-bench/bin/pip .venv-dreamerv3/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv-site/.installed: requirements/site.txt | .venv-site/bin/pip
	.venv-site/bin/$(INSTALL) -r requirements/site.txt
	touch $@

.venv-demo/.installed: $(INPUTS) | .venv-demo/bin/pip
	.venv-demo/bin/$(INSTALL) -c constraints.txt -e '.[atari]' vizdoom
	touch $@

# uv is three times as fast as pip here. Torch still comes through pip, whose settings may point to a small CPU build.
.venv/.installed: $(INPUTS) requirements/test.txt requirements/no-deps.txt | .venv/bin/pip
	.venv/bin/$(INSTALL) -c constraints.txt torch uv
	$(UV_INSTALL) -r requirements/test.txt -e '.[atari,hdf5,jax,lerobot,minari,resize,torch,zarr]' --reinstall-package stepwell \
		--config-settings-package stepwell:cmake.define.STEPWELL_WERROR=ON
	$(UV_INSTALL) -r requirements/no-deps.txt --no-deps
	touch $@

.venv-bench/.installed: $(INPUTS) requirements/bench.txt | .venv-bench/bin/pip
	grep -v '^torch==' constraints.txt > .venv-bench/constraints.txt
	.venv-bench/bin/$(INSTALL) -c .venv-bench/constraints.txt -r requirements/bench.txt -e '.[atari]'
	.venv-bench/bin/$(INSTALL) -c .venv-bench/constraints.txt --no-deps sheeprl
	touch $@

# LeRobot needs a newer Python and an older PyAV than the other tests run with, so constraints.txt doesn't apply.
.venv-lerobot/.installed: $(INPUTS) requirements/lerobot.txt | .venv-lerobot/bin/uv
	.venv-lerobot/bin/uv pip install -q --python .venv-lerobot/bin/python -r requirements/lerobot.txt -e '.[lerobot]' \
		--reinstall-package stepwell
	touch $@

.venv-lerobot/bin/uv:
	$(LEROBOT_PYTHON) -m venv .venv-lerobot
	.venv-lerobot/bin/$(INSTALL) uv

# DreamerV3 needs NumPy 1 and an old JAX.
.venv-dreamerv3/.installed: $(INPUTS) requirements/dreamerv3.txt | .venv-dreamerv3/bin/pip
	.venv-dreamerv3/bin/$(INSTALL) -r requirements/dreamerv3.txt -e .
	touch $@

build/sanitized/.installed: $(INPUTS) | .venv/bin/pip
	.venv/bin/$(INSTALL) --no-deps --upgrade --target $(@D) -Ccmake.define.STEPWELL_SANITIZE=ON -Cinstall.strip=false .
	touch $@

build/threads/.installed: $(INPUTS) | .venv/bin/pip
	.venv/bin/$(INSTALL) --no-deps --upgrade --target $(@D) -Ccmake.define.STEPWELL_SANITIZE_THREADS=ON -Cinstall.strip=false .
	touch $@
