# `make demo` trains a model and `make test` runs the tests. Both first set up what they need in .venv.
PYTHON ?= python3
TORCH ?= torch==2.11.0
BIN := $(CURDIR)/.venv/bin
INSTALL := $(BIN)/uv pip install --python $(BIN)/python
export PATH := $(BIN):$(PATH)
export CMAKE_GENERATOR := Ninja
# Many tests start Python again, and each would compile torch's modules anew.
unexport PYTHONDONTWRITEBYTECODE

MACE := .venv/mace
LAMMPS := build/lammps
FOR_LAMMPS := -DKMLIP_LAMMPS_SOURCE=$(LAMMPS)/headers -DKMLIP_LAMMPS_MPI=$(LAMMPS)/mpi

.PHONY: demo lammps-demo lammps-plugin test test-lammps test-lammps-kokkos test-slow install

demo: install
	$(INSTALL) -r pyproject.toml --extra train
	$(BIN)/kmlip train

# Trains the demo's model, and runs it in conda-forge's LAMMPS on two ranks. It needs micromamba.
lammps-demo: install lammps-plugin
	$(INSTALL) -r pyproject.toml --extra train
	$(BIN)/kmlip train --output runs/lammps-demo --overwrite
	$(BIN)/kmlip export runs/lammps-demo/model.pt runs/lammps-demo/model.safetensors --overwrite
	LAMMPS_PLUGIN_PATH=build/openmp/lib OMP_NUM_THREADS=1 $(LAMMPS)/program/bin/mpirun --allow-run-as-root --oversubscribe \
	  --mca pml ob1 --mca btl self,sm -np 2 $(LAMMPS)/program/bin/lmp -in examples/lammps/in.crystal \
	  -var model runs/lammps-demo/model.safetensors -log runs/lammps-demo/log.lammps

lammps-plugin: $(LAMMPS)/ready
	cmake --preset openmp $(FOR_LAMMPS) -DPython_EXECUTABLE=$(BIN)/python
	cmake --build --preset openmp --target kmlip_lammps

$(LAMMPS)/ready: | .venv/ready
	bindings/lammps/get-lammps $(LAMMPS)

# Threads that spin would take the cores that the other tests need.
test: export OMP_WAIT_POLICY := passive
test: install $(MACE)/ready
	$(INSTALL) -r pyproject.toml --extra test
	cmake --preset openmp -DKMLIP_TORCH=ON -DKMLIP_DEVICE=none -DPython_EXECUTABLE=$(BIN)/python
	cmake --build --preset openmp --target kmlip_tests
	ctest --preset openmp --parallel 2
	gpu=$$(python -c 'import kmlip, torch; print(torch.cuda.is_available() and kmlip.build_info()["device_backend"] or "")') && \
	if [ -n "$$gpu" ]; then cmake --preset $$gpu && cmake --build --preset $$gpu --target kmlip_tests && ctest --preset $$gpu; fi
	python -m pytest --require-peers --numprocesses logical --maxprocesses 4 --dist worksteal
	PYTHONPATH=$(MACE) python -m pytest -m mace tests/python/interop/equivariant

# MACE needs an older e3nn than the other peers, so the two have a folder of their own.
$(MACE)/ready: | .venv/ready
	$(INSTALL) --target $(MACE) --no-deps mace-torch==0.3.17 e3nn==0.4.4
	touch $@

# Run `make test` first, which installs the package and the tests' libraries.
test-lammps: export OMP_WAIT_POLICY := passive
test-lammps: lammps-plugin
	python -m pytest -m lammps --numprocesses 2 tests/python/pair_style

# The same for kmlip/kk. LAMMPS_BUILD names the build folder of a LAMMPS with KOKKOS, and BACKEND its backend.
BACKEND ?= openmp
test-lammps-kokkos: export OMP_WAIT_POLICY := passive
test-lammps-kokkos:
	$(if $(LAMMPS_BUILD),,$(error Set LAMMPS_BUILD to the build folder of a LAMMPS with the KOKKOS and PLUGIN packages))
	cmake --preset $(BACKEND) -B build/lammps-kokkos -DKMLIP_TESTS=OFF -DKMLIP_LAMMPS_BUILD=$(LAMMPS_BUILD)
	cmake --build build/lammps-kokkos --target kmlip_lammps
	KMLIP_LAMMPS_BUILD=$(abspath $(LAMMPS_BUILD)) KMLIP_LAMMPS_PLUGIN=$(CURDIR)/build/lammps-kokkos/lib/kmlipkkplugin.so \
	  python -m pytest -m lammps --numprocesses 2 tests/python/pair_style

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
