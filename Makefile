SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DEFAULT_GOAL := all
.NOTPARALLEL:

VERSION ?= $(shell deploy/package/version)
COMMIT ?= $(shell [ -e .git ] && git describe --always --dirty --exclude '*' --abbrev=12 2>/dev/null)
STAMP = -X main.version=$(VERSION) -X main.commit=$(COMMIT)
# Files are dated by the commit, so that two builds of it are the same.
export SOURCE_DATE_EPOCH ?= $(shell [ -e .git ] && git log -1 --format=%ct 2>/dev/null || date +%s)

# go-nvml wraps functions that its own header deprecates.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

PREFIX ?= /usr/local
ARCHS ?= amd64 arm64
DIST ?= dist
export MAINTAINER ?= The fabricprobe project

BINARY := bin/fabricprobe
STAGE := bin/stage
# PREFIX may be relative or hold spaces, and not every shell expands the tilde of PREFIX=~/.local.
ROOT = $(DESTDIR)$(shell prefix="$(PREFIX)"; realpath -ms "$${prefix/#\~/$$HOME}")

PACKAGE_LISTS := $(basename $(notdir $(wildcard .ci/packages/*.txt)))

# $(call tests,GO TEST ARGUMENTS[,TALLY FLAGS]) runs tests on the binary just built, and fails on an unexpected skip.
tests = FABRICPROBE_BIN=$(CURDIR)/$(BINARY) go test -json -count=1 $(1) | go run ./test/cmd/tally $(2) .ci/skips/*.txt

# $(call tagged,TAG,FOLDER) lists the packages that have a file with that build tag.
tagged = $(or $(sort $(dir $(shell grep -rlE --include='*_test.go' '^//go:build.*\b$(1)\b' $(2)))),$(error no $(1) tests in $(2)))

.PHONY: all build stage install uninstall dist run check test soak bench test-gpu lint clean help

all: build stage ## the binary, man pages and all else that install copies

build: ## only bin/fabricprobe
	@.ci/install build
	go build -ldflags='$(STAMP)' -o $(BINARY) ./cmd/fabricprobe

stage:
	@.ci/install build
	deploy/package/stage $(STAGE) '$(STAMP)'

# Under sudo it builds nothing: Go is seldom on root's PATH, and root's files do not belong in the checkout.
install: $(if $(SUDO_USER),,all) ## install under PREFIX, /usr/local by default; DESTDIR goes before it
	@[ -x $(BINARY) ] && [ -d $(STAGE) ] || { echo 'Nothing is built yet. Run make first, without sudo.' >&2; exit 1; }
	install -D -m 755 $(BINARY) "$(ROOT)/bin/fabricprobe"
	@cd $(STAGE) && find . -type f -printf '%m %P\n' | while read -r mode file; do \
		install -D -m $$mode $$file "$(ROOT)/$$file" || exit; \
	done

uninstall: ## remove what install put under PREFIX
	cd "$(ROOT)" && rm -rf bin/fabricprobe sbin/fabricprobe-health-check lib/systemd/system/fabricprobe-node.{service,timer} \
		share/{doc/fabricprobe,man/man1/fabricprobe{,-*}.1.gz} \
		share/{bash-completion/completions/fabricprobe,fish/vendor_completions.d/fabricprobe.fish,zsh/site-functions/_fabricprobe}

dist: stage ## a tarball, a .deb and an .rpm in dist/ for each of ARCHS; needs micromamba
	deploy/package/dist $(STAGE) "$(DIST)" '$(VERSION)' '$(STAMP)' $(ARCHS)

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
	@.ci/install build
	go mod tidy -diff
	go vet -tags lab,soak,bench,gpu,manual ./...
	go tool -modfile=.ci/tools/go.mod golangci-lint run
	.ci/check-generated

clean: ## remove what was built; the lab's kernels and the release compilers stay in ~/.cache
	rm -rf bin dist

help: ## this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
