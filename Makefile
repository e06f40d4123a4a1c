SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DEFAULT_GOAL := all
.NOTPARALLEL:

VERSION ?= $(shell deploy/package/describe version)
COMMIT ?= $(shell deploy/package/describe commit)
STAMP = -X main.version=$(VERSION) -X main.commit=$(COMMIT)
# Files are dated by the commit, so that two builds of it are the same.
export SOURCE_DATE_EPOCH ?= $(shell deploy/package/describe time)

# go-nvml wraps functions that its own header deprecates.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

PREFIX ?= /usr/local
ARCHS ?= amd64 arm64
DIST ?= dist
export MAINTAINER ?= The fabricprobe project

BINARY := bin/fabricprobe
STAGE := bin/stage
SOURCES := go.mod README.md affinity bpf cmd cuda deploy docs internal pcie probe verbs
# A folder may be relative or hold spaces, and not every shell expands the tilde of PREFIX=~/.local.
absolute = $(if $(1),$(shell folder="$(1)"; realpath -ms "$${folder/#\~/$$HOME}"))
ROOT = $(call absolute,$(DESTDIR))$(call absolute,$(or $(PREFIX),/))

PACKAGE_LISTS := $(basename $(notdir $(wildcard .ci/packages/*.txt)))

# Tests run on the binary just built, and tally fails on an unexpected skip.
GO_TEST = FABRICPROBE_BIN=$(CURDIR)/$(BINARY) go test -json -count=1 -vet=off
tally = go run ./test/cmd/tally $(1) .ci/skips/*.txt
# $(call tests,GO TEST ARGUMENTS[,TALLY FLAGS])
tests = $(GO_TEST) $(1) | $(call tally,$(2))

packages = $(shell go list -tags lab $(addprefix ./,$(1)))
# These keep every core busy and judge rates, so they run one at a time, after the rest.
ALONE = $(call packages,test/e2e/fleet test/e2e/manual test/inlab/pair)
# The rest run side by side. These take longest, and so start first.
LONGEST = $(call packages,test/e2e/pair test/e2e/why test/e2e/gpu)
TOGETHER = $(LONGEST) $(filter-out $(LONGEST) $(ALONE) $(LAB_TOGETHER) $(LAB_ALONE),$(call packages,...))
# Emulated guests are slow, so all but pair's have a target of their own.
LAB_TOGETHER = $(call packages,test/inlab/general test/inlab/bind test/inlab/pcie)
LAB_ALONE = $(call packages,test/inlab/slurm)
# One more than there are cores, since at any time some test is only waiting.
JOBS = $(shell echo $$(($$(nproc) + 1)))
# $(call groups,PACKAGES SIDE BY SIDE,PACKAGES ONE AT A TIME)
groups = group() { $(GO_TEST) -tags lab -timeout 30m "$$@"; }; { group -p $(JOBS) $(1) && group -p 1 $(2); } | $(call tally)

# $(call tagged,TAG,FOLDER) lists the packages that have a file with that build tag.
tagged = $(or $(sort $(dir $(shell grep -rlE --include='*_test.go' '^//go:build.*\b$(1)\b' $(2)))),$(error no $(1) tests in $(2)))

.PHONY: all compiler build stage install uninstall dist image run check test test-lab test-release soak bench test-gpu lint clean help

all: build stage ## the binary, man pages and all else that install copies

# On a cluster, gcc and the headers may come from modules, and sudo is not ours to try.
compiler:
	@echo '#include <infiniband/verbs.h>' | $$(go env CC) $$(go env CGO_CPPFLAGS CGO_CFLAGS) -E - >/dev/null 2>&1 || .ci/install build

build: compiler ## only bin/fabricprobe
	go build -buildvcs=false -ldflags='$(STAMP)' -o $(BINARY) ./cmd/fabricprobe

stage: compiler
	deploy/package/stage $(STAGE) '$(STAMP)'

# Under sudo it builds nothing: Go is seldom on root's PATH, and root's files do not belong in the checkout.
install: $(if $(SUDO_USER),,all) ## install under PREFIX, /usr/local by default; DESTDIR goes before it
	@for built in $(BINARY) $(STAGE); do \
		[ -e $$built ] && [ -z "$$SUDO_USER" -o -z "$$(find $(SOURCES) -type f -newer $$built -print -quit 2>/dev/null)" ] || \
			{ echo "$$built is missing, or older than the source. Run make first, without sudo." >&2; exit 1; }; \
	done
	install -D -m 755 $(BINARY) "$(ROOT)/bin/fabricprobe"
	@cd $(STAGE) && find . -type f -printf '%m %P\n' | while read -r mode file; do \
		install -D -m $$mode $$file "$(ROOT)/$$file" || exit; \
	done

uninstall: LIST := share/fabricprobe/installed-files
uninstall: ## remove what install put under PREFIX
	@[ -e "$(ROOT)/$(LIST)" ] || { echo "$(ROOT)/$(LIST) is missing. Give the PREFIX that install was given; over an install without that list, run make install first." >&2; exit 1; }
	cd "$(ROOT)/" && xargs -d '\n' rm -f -- <$(LIST) && rm -rf share/doc/fabricprobe share/fabricprobe

dist: stage ## a tarball, a .deb and an .rpm in dist/ for each of ARCHS; needs micromamba
	deploy/package/dist $(STAGE) "$(call absolute,$(DIST))" '$(VERSION)' '$(STAMP)' $(ARCHS)

image: compiler ## an OCI archive in dist/ for each of ARCHS; needs micromamba
	@.ci/install image
	deploy/package/image "$(call absolute,$(DIST))" '$(VERSION)' '$(STAMP)' $(ARCHS)

run: build ## explain a sample log, probe this machine, and run a pair test: on a local RDMA port, else between two lab guests
	$(BINARY) why docs/slurm-4242.out || [ $$? = 1 ]
	$(BINARY) node || [ $$? = 1 ]
	@if grep -qsx '4: ACTIVE' /sys/class/infiniband/*/ports/*/state; then \
		echo '$(BINARY) pair --self' && $(BINARY) pair --self; \
	else \
		.ci/install lab && go run ./test/cmd/demo $(BINARY); \
	fi

check: build ## the quick tests
	@.ci/install $(filter-out lab lab-% release image generate,$(PACKAGE_LISTS))
	@$(call tests,-timeout 10m -p $(JOBS) $(LONGEST) ./test/e2e/fleet ./...)

test: build ## those and the slow ones, with pair between two lab guests
	@.ci/install $(filter-out release image generate,$(PACKAGE_LISTS))
	@$(call groups,$(TOGETHER),$(ALONE))

test-lab: build ## the lab's other tests: real kernels, UCX and Slurm
	@.ci/install $(filter-out release image generate,$(PACKAGE_LISTS))
	@$(call groups,$(LAB_TOGETHER),$(LAB_ALONE))

test-release: build ## build the releases, and install and use them in each way that the manual gives
	@.ci/install lab release image
	@$(call tests,-tags release -timeout 30m ./test/release)

soak: build ## long repeats
	@.ci/install $(filter-out release image generate,$(PACKAGE_LISTS))
	@$(call tests,-tags soak -p 1 -timeout 3h $(call tagged,soak,.))

bench: build ## speed and memory beside the peers; AREA=NAME picks one folder of test/bench
	@.ci/install $(filter-out release image generate,$(PACKAGE_LISTS))
	@$(call tests,-tags bench -p 1 -timeout 1h $(call tagged,bench,./test/bench/$(AREA)),-v)
	@if [ -z "$(AREA)" ] && nvidia-smi -L >/dev/null 2>&1; then $(MAKE) test-gpu CARD=Copies; fi

# The test binary is kept, so that it can be copied with bin/fabricprobe to a GPU machine that has no Go.
test-gpu: build ## the tests that need an NVIDIA GPU
	@.ci/install simdev
	go test -c -tags gpu -o bin/gpu.test ./test/e2e/gpu
	FABRICPROBE_BIN=$(BINARY) bin/gpu.test -test.v -test.run '^TestCard$(CARD)' -test.parallel 4 -test.timeout 20m

lint: compiler ## linters, and that go.mod and the generated files are current
	go mod tidy -diff
	go vet -tags lab,release,soak,bench,gpu,manual ./...
	go tool -modfile=.ci/tools/go.mod golangci-lint run
	.ci/check-generated

clean: ## remove what was built; the lab's kernels and the release compilers stay in ~/.cache
	rm -rf bin dist

help: ## this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
