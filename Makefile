# Run `make help` for the targets. Each sets up what it needs; docs/contributing.md says more.

NODES ?= 3
PKGS ?= ./...
TESTFLAGS ?=
BENCH ?= $(filter-out apiserver report,$(notdir $(patsubst %/,%,$(wildcard test/bench/*/))))
BENCHFLAGS ?=
IMAGE ?= waybill:dev

export CGO_ENABLED := 0

PROGRAMS := $(notdir $(wildcard cmd/*))
SANDBOX := bin/sandbox
STRIP := -ldflags='-s -w'
# Tests mostly wait for servers, so more of them run at once than there are cores.
GO_TEST := go test -vet=off -count=1 -timeout=15m -p 3 -parallel 4
# The relay benchmark is a module of its own, which keeps the peers out of go.mod.
PEERS_MODULE := test/bench/relay
GENERATED := api config charts docs

.PHONY: help build $(SANDBOX) modules test test-packages test-e2e lint vet generate verify image demo sandbox-up sandbox-down bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-14s%s\n", $$1, $$2}' $(MAKEFILE_LIST)

$(SANDBOX):
	@command -v go >/dev/null || { echo 'go is not on PATH: get it from https://go.dev/dl/' >&2; exit 1; }
	go build $(STRIP) -o $@ ./hack/cmd/sandbox

# The sandbox's network has no route out, so modules are fetched before it is entered.
modules:
	@go list -deps -test ./... >/dev/null

build: $(SANDBOX) ## Build every program into bin/
	go build $(STRIP) -o bin/ $(addprefix ./cmd/,$(PROGRAMS))

test: build modules ## Run the tests in a new sandbox (PKGS, TESTFLAGS)
	$(SANDBOX) run --kubernetes=false -- $(MAKE) --no-print-directory test-packages test-e2e

# These two run inside a sandbox, one after the other.
.NOTPARALLEL:
test-packages:
	@packages=$$(go list $(PKGS)) && packages=$$(echo "$$packages" | sed '\|/test/e2e$$|d') && \
		if [ -n "$$packages" ]; then $(GO_TEST) $(TESTFLAGS) $$packages; fi

test-e2e:
	@if go list $(PKGS) | grep -q '/test/e2e$$'; then $(GO_TEST) $(TESTFLAGS) ./test/e2e; fi

lint: $(SANDBOX) ## Check style and likely faults (PKGS)
	$(SANDBOX) tool golangci-lint run $(PKGS)
ifeq ($(PKGS),./...)
	cd $(PEERS_MODULE) && $(CURDIR)/$(SANDBOX) tool golangci-lint run ./...
endif

vet: ## Run go vet
	go vet ./...
	go vet -C $(PEERS_MODULE) ./...

generate: $(SANDBOX) ## Write the deep copies, CRDs, RBAC and API reference from the Go source
	$(SANDBOX) tool controller-gen object crd rbac:roleName=waybill-manager \
		paths='{./api/...,./controllers/...,./internal/observe/...}' \
		output:crd:artifacts:config=config/crd/bases output:rbac:artifacts:config=config/rbac
	cp config/crd/bases/*.yaml config/rbac/*.yaml charts/waybill/generated/
	go run ./hack/cmd/reference config/crd/bases/*.yaml >docs/reference.md

verify: ## Fail if `make generate` changes anything
	@before=$$(mktemp -d) && trap 'rm -r "$$before"' EXIT && cp -R $(GENERATED) "$$before" && \
		$(MAKE) --no-print-directory generate && \
		for dir in $(GENERATED); do \
			diff -ru "$$before/$$dir" "$$dir" || { echo 'Generated files were out of date: commit what changed.' >&2; exit 1; }; \
		done

image: build ## Write the container image to bin/waybill-image.tar, with no daemon (IMAGE)
	$(SANDBOX) image $(IMAGE) bin/waybill-image.tar

sandbox-up: build ## Start the sandbox with the chart installed, and leave it running (NODES)
	$(SANDBOX) up --nodes=$(NODES)
	$(SANDBOX) install

sandbox-down: $(SANDBOX) ## Stop the sandbox and remove its data
	$(SANDBOX) down

demo: build ## Run the order flow through both brokers, with faults
	go build $(STRIP) -o bin/ ./hack/demo/shop ./hack/demo/driver
	$(SANDBOX) run -- bin/driver

bench: build ## Run benchmarks, each in a new sandbox (BENCH, BENCHFLAGS)
	@for name in $(BENCH); do \
		test -f test/bench/$$name/main.go || { echo "There is no benchmark test/bench/$$name." >&2; exit 1; }; \
		go build -C test/bench/$$name -o $(CURDIR)/bin/bench-$$name . && \
		$(SANDBOX) run --nodes=1 --full-speed --kubernetes=false -- bin/bench-$$name $(BENCHFLAGS) || exit; \
	done

include test/recipes/recipes.mk
include hack/dist.mk
include test/chaos/chaos.mk
