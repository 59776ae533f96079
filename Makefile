# The CUDA builds. Everything else needs only `go`. See docs/cuda.md.

# CUDA_HOME is a CUDA 12 or 13 toolkit. Only its cuda.h and its stub of libcuda are used.
TOOLS ?= $(HOME)/.cache/sluice
TOOLKITS := $(or $(CUDA_HOME),$(CUDA_PATH) /usr/local/cuda /opt/cuda $(CONDA_PREFIX) \
	$(patsubst %/bin/nvcc,%,$(shell command -v nvcc)) $(TOOLS)/cuda12 $(TOOLS)/cuda13 /usr)
CUDA_H := $(firstword $(wildcard $(foreach d,$(TOOLKITS),$d/include/cuda.h $d/targets/*/include/cuda.h)))
TOOLKIT = $(or $(CUDA_H:/include/cuda.h=),$(error no cuda.h under $(strip $(TOOLKITS)); set CUDA_HOME, or run `make cuda12`))
STUB = $(or $(firstword $(wildcard $(addprefix $(TOOLKIT)/,$(addsuffix /stubs/libcuda.so,lib64 lib lib/*)))),\
	$(error no stubs/libcuda.so under $(TOOLKIT)))

CUDA := streams/cuda
SOURCES := $(CUDA)/internal/kernels/src
PTX := $(CUDA)/internal/kernels/kernels.ptx
USER_PTX := $(CUDA)/testdata/user.ptx
SIM := build/sim
KIT := build/gpu-kit
CGO = CGO_ENABLED=1 CGO_CFLAGS="-O2 -I$(CURDIR)/$(CUDA)/cuda13 -I$(TOOLKIT)/include" CGO_LDFLAGS="-L$(dir $(STUB))"

.PHONY: cuda sim sim-driver sim-test cuda-env gpu-kit ptx ptx-check cuda12 cuda13
.DELETE_ON_ERROR:

cuda:
	$(CGO) go build -tags cuda -o build/demo-cuda ./cmd/demo

# Prints the variables for other commands: eval "$(make -s cuda-env)"
cuda-env:
	@echo 'export $(CGO)'

# An RPATH, unlike a RUNPATH, goes ahead of a real driver on LD_LIBRARY_PATH.
sim: sim-driver
	$(CGO) go build -tags cuda -ldflags '-extldflags=-Wl,--disable-new-dtags,-rpath,$$ORIGIN/sim' -o build/demo-sim ./cmd/demo

# make sim-test PKGS=./actors FLAGS='-race -run Stress' SEED=3
PKGS ?= ./$(CUDA)/...
SEED ?= 1
sim-test: sim-driver
	$(CGO) LD_LIBRARY_PATH=$(abspath $(SIM)) SIMCUDA_SEED=$(SEED) go test -tags cuda -count=1 $(PKGS) $(FLAGS)

sim-driver: $(SIM)/libcuda.so.1

DRIVER := internal/simcuda/driver
SIMFLAGS = -std=c++17 -O2 -g1 -fPIC -Wall -Wno-unknown-pragmas -U_FORTIFY_SOURCE -fcf-protection=none \
	-ffp-contract=off -fno-strict-aliasing -I$(TOOLKIT)/include -I$(SIM) -I$(CUDA)/include -I$(SOURCES) -I$(CUDA)/testdata

$(SIM)/libcuda.so.1: $(patsubst $(DRIVER)/%.cc,$(SIM)/%.o,$(wildcard $(DRIVER)/*.cc))
	$(CXX) -shared -pthread -Wl,-Bsymbolic,-soname,libcuda.so.1 -o $@ $^

$(SIM)/%.o: $(DRIVER)/%.cc $(wildcard $(DRIVER)/*.h) | $(SIM)
	$(CXX) $(SIMFLAGS) -c -o $@ $<

$(SIM)/kernels.o: $(SIM)/entries.inc $(wildcard $(SOURCES)/* $(CUDA)/include/* $(CUDA)/testdata/*.cu)
$(SIM)/unsupported.o: $(SIM)/exports.inc

$(SIM)/entries.inc: $(PTX) $(USER_PTX) | $(SIM)
	sed -n 's/.*\.entry \([A-Za-z0-9_]*\).*/KERNEL(\1)/p' $^ > $@

$(SIM)/exports.inc: | $(SIM)
	nm -D --defined-only $(STUB) | sed -n 's/.* T \(cu[A-Za-z0-9_]*\)$$/UNSUPPORTED(\1)/p' > $@

$(SIM):
	mkdir -p $@

gpu-kit:
	rm -rf $(KIT) && mkdir -p $(KIT)
	$(CGO) $(CUDA)/kit/build $(KIT)

NVRTC := $(TOOLS)/nvrtc
PTXGEN = CGO_ENABLED=1 CGO_LDFLAGS="-L$(NVRTC)/lib -Wl,-rpath,$(NVRTC)/lib" go -C $(CUDA)/internal/ptxgen run .
NVRTCFLAGS := -arch=compute_80 -std=c++17 -I../../include -I../kernels/src

ptx: | $(NVRTC)
	$(PTXGEN) ../kernels/src/kernels.cu $(CURDIR)/$(PTX) $(NVRTCFLAGS)
	$(PTXGEN) ../../testdata/user.cu $(CURDIR)/$(USER_PTX) $(NVRTCFLAGS)

ptx-check: | $(NVRTC) $(TOOLS)/nvdisasm
	$(CUDA)/internal/kernels/check-ptx $(NVRTC)/bin/ptxas $(TOOLS)/nvdisasm/bin/nvdisasm $(PTX)

# Tools and headers, none of which needs a GPU.
INSTALL = micromamba create -q -y -p $@ -c conda-forge --no-deps
cuda12 cuda13: %: $(TOOLS)/%
$(TOOLS)/cuda12:
	$(INSTALL) cuda-cudart-dev_linux-64=12.9 cuda-driver-dev_linux-64=12.9
$(TOOLS)/cuda13:
	$(INSTALL) cuda-cudart-dev_linux-64=13.0 cuda-driver-dev_linux-64=13.0
$(NVRTC):
	$(INSTALL) cuda-nvrtc=12.0 cuda-nvcc-tools=12.0
$(TOOLS)/nvdisasm:
	$(INSTALL) cuda-nvdisasm=12.9
