CARGO ?= cargo
PYTHON ?= python3
P4CEP = target/release/p4cep
LINEAR_ROAD = target/release/linear-road

# For `make linear-road`: the engine (embedded, bmv2 or mininet), the expressways, the seconds of the trace,
# and the speed of the replay (1 for real time, a multiple, or max).
ON ?= embedded
L ?= 1
SECONDS ?= 10800
SPEED ?= max
TRACE = target/linear-road/$(L)x$(SECONDS)
# For `make fuzz`: more rounds for each search.
SEEDS ?= 5000
TOFINO_TESTS = $(CARGO) test --release --workspace --test tofino -- --include-ignored --nocapture

.PHONY: build test test-tofino test-tofino-model lint bench sweep soak fuzz linear-road

build:
	$(CARGO) build --release --workspace --bins --examples

# Optimised, because the property tests compile hundreds of queries to machine code.
test:
	$(CARGO) test --release --workspace

# Takes most of an hour, and needs p4c-barefoot and bfas.
test-tofino:
	P4CEP_REQUIRE_TOOLCHAIN=tofino,system $(TOFINO_TESTS) compiler::

# Also needs tofino_test_harness, of Intel's model. The cases for Tofino 2 run if jbay_test_harness is there too.
test-tofino-model:
	P4CEP_REQUIRE_TOOLCHAIN=tofino,tofino-model $(TOFINO_TESTS) model::

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --release --workspace --all-targets -- -D warnings
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

bench: build
	@$(PYTHON) bench/bench.py

sweep: build
	@$(PYTHON) bench/sweep.py
	@echo
	@$(PYTHON) bench/scale.py

soak:
	$(CARGO) test --release --workspace --test soak -- --ignored --nocapture

fuzz:
	P4CEP_MORE_SEEDS=$(SEEDS) $(CARGO) test --release --workspace --test fuzz

$(TRACE)/trace.dat: | build
	$(LINEAR_ROAD) generate -o $(TRACE) -L $(L) --seconds $(SECONDS) --askers-only $(if $(filter embedded,$(ON)),,--days 1)

linear-road: build $(TRACE)/trace.dat
	$(LINEAR_ROAD) run $(TRACE)/trace.dat --speed $(SPEED) -o $(TRACE)/answers.dat \
	  --toll-history $(TRACE)/toll-history.dat --segment-history $(TRACE)/segment-history.dat -- \
	  $(P4CEP) run workloads/linear-road/linear_road.cep - --on $(ON) --format jsonl \
	  toll_history=$(TRACE)/toll-history.dat segment_history=$(TRACE)/segment-history.dat \
	  --set expressways=$(L) --set vehicles=$$((375000 * $(L)))

include live.mk
