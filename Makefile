# `make demo` trains a model and `make test` runs the tests. Both first set up what they need in .venv.
PYTHON ?= python3
TORCH ?= torch==2.11.0
BIN := $(CURDIR)/.venv/bin
INSTALL := $(BIN)/uv pip install --python $(BIN)/python
export PATH := $(BIN):$(PATH)
export CMAKE_GENERATOR := Ninja
# Many tests start Python again, and each would compile torch's modules anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow install

demo: install
	$(INSTALL) -r pyproject.toml --extra train
	$(BIN)/kmlip train

# Threads that spin would take the cores that the other tests need.
test: export OMP_WAIT_POLICY := passive
test: install
	$(INSTALL) -r pyproject.toml --extra test
	cmake --preset openmp -DKMLIP_TORCH=ON -DKMLIP_DEVICE=none -DPython_EXECUTABLE=$(BIN)/python
	cmake --build --preset openmp --target kmlip_tests
	ctest --preset openmp --parallel 2
	gpu=$$(python -c 'import kmlip, torch; print(torch.cuda.is_available() and kmlip.build_info()["device_backend"] or "")') && \
	if [ -n "$$gpu" ]; then cmake --preset $$gpu && cmake --build --preset $$gpu --target kmlip_tests && ctest --preset $$gpu; fi
	python -m pytest --require-peers --numprocesses logical --maxprocesses 4 --dist worksteal

# What is too slow or too large for CI.
test-slow: install
	$(INSTALL) -r pyproject.toml --extra test
	python -m pytest -m slow

install: .venv/ready
	$(BIN)/python -m pip install --no-build-isolation --no-deps --force-reinstall --verbose .

.venv/ready:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install uv
	$(INSTALL) '$(TORCH)' scikit-build-core 'cmake>=3.25' ninja
	touch $@
