SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DEFAULT_GOAL := build
.NOTPARALLEL:

VERSION ?= $(shell git describe --tags --dirty 2>/dev/null || echo devel)
COMMIT ?= $(shell git describe --always --dirty --exclude '*' --abbrev=12 2>/dev/null)

BINARY := bin/fabricprobe

PACKAGE_LISTS := $(basename $(notdir $(wildcard .ci/packages/*.txt)))

# $(call tests,GO TEST ARGUMENTS[,TALLY FLAGS]) runs tests on the binary just built, and fails on an unexpected skip.
tests = FABRICPROBE_BIN=$(CURDIR)/$(BINARY) go test -json -count=1 $(1) | go run ./test/cmd/tally $(2) .ci/skips/*.txt

# $(call tagged,TAG,FOLDER) lists the packages that have a file with that build tag.
tagged = $(or $(sort $(dir $(shell grep -rlE --include='*_test.go' '^//go:build.*\b$(1)\b' $(2)))),$(error no $(1) tests in $(2)))

.PHONY: build run check test soak bench test-gpu lint clean help

build: ## build bin/fabricprobe
	@.ci/install build
	go build -ldflags='-X main.version=$(VERSION) -X main.commit=$(COMMIT)' -o $(BINARY) ./cmd/fabricprobe

run: build ## probe this machine, then run a pair test: on a local RDMA port, else between two lab guests
	$(BINARY) node || [ $$? = 1 ]
	@if grep -qsx '4: ACTIVE' /sys/class/infiniband/*/ports/*/state; then \
		echo '$(BINARY) pair --self' && $(BINARY) pair --self; \
	else \
		.ci/install lab && go run ./test/cmd/demo $(BINARY); \
	fi

check: build ## the quick tests
	@.ci/install $(filter-out lab lab-% generate,$(PACKAGE_LISTS))
	@$(call tests,-timeout 5m ./...)

# One package at a time, since a lab takes every core.
test: build ## every test, the lab's too
	@.ci/install $(filter-out generate,$(PACKAGE_LISTS))
	@go build ./...
	@$(call tests,-tags lab -p 1 -timeout 20m ./...)

soak: build ## long repeats
	@.ci/install $(filter-out generate,$(PACKAGE_LISTS))
	@$(call tests,-tags soak -p 1 -timeout 3h $(call tagged,soak,.))

bench: build ## speed and memory beside the peers; AREA=NAME picks one folder of test/bench
	@.ci/install $(filter-out generate,$(PACKAGE_LISTS))
	@$(call tests,-tags bench -p 1 -timeout 1h $(call tagged,bench,./test/bench/$(AREA)),-v)

# The test binary is kept, so that it can be copied with bin/fabricprobe to a GPU machine that has no Go.
test-gpu: build ## the tests that need an NVIDIA GPU
	@.ci/install simdev
	go test -c -tags gpu -o bin/gpu.test ./test/e2e/gpu
	FABRICPROBE_BIN=$(BINARY) bin/gpu.test -test.v -test.run '^TestCard' -test.timeout 10m

lint: ## linters, and that go.mod and the generated files are current
	@.ci/install $(filter build generate,$(PACKAGE_LISTS))
	go mod tidy -diff
	go vet -tags lab,soak,bench,gpu ./...
	go tool -modfile=.ci/tools/go.mod golangci-lint run
	.ci/check-generated

clean: ## remove what was built; the lab's kernels stay in ~/.cache/fabricprobe-lab
	rm -rf bin dist

help: ## this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
