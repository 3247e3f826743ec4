# Both start their own three-node brokers, so they need no sandbox. docs/chaos.md has the method.

SEED ?= 1
SOAK ?= 30m
CHAOS_TEST = go test -vet=off -count=1 -timeout=0 -v -run '^TestPromisesHoldUnderFaults$$' ./test/chaos -seed=$(SEED)

.PHONY: chaos soak

chaos: build ## Send a million messages through 200 faults, and write bin/chaos.json (SEED)
	$(CHAOS_TEST) -plan=full $(CHAOSFLAGS)

soak: build ## Check that memory, goroutines and connections stay flat, and write bin/soak.json (SOAK, SEED)
	$(CHAOS_TEST) -plan=soak -duration=$(SOAK) $(CHAOSFLAGS)
