# docs/testing.md says what each target needs.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
TAG ?= dev
ARCH ?= $(shell go env GOARCH)
# RUN picks tests by name, BENCH benchmarks, SUITE one folder of test/e2e, and RACE= turns the race detector off.
RUN ?= .
SUITE ?= ...
RACE ?= -race

export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false
# Property tests are the same on every run, unless another seed is given.
export RAPID_SEED ?= 1
export PATH := $(shell hack/tools path):$(PATH)

programs := keyferry keyferry-agent
chart := charts/keyferry
go_test := $(if $(RACE),CGO_ENABLED=1) go test $(RACE) -run '$(RUN)'
in_cluster := -tags integration -count=1 -exec '$(CURDIR)/test/cluster/cluster with'
deepcopy := api/v1alpha1/zz_generated.deepcopy.go
crds := $(chart)/files/crds.yaml
generate = controller-gen $(1) paths=./api/... output:stdout
modes := self-issued cert-manager
# Takes the shell's variable mode.
manifests = helm template keyferry $(chart) --namespace keyferry --set crds.install=false --set certManager.enabled=$$([[ $$mode == cert-manager ]] && echo true || echo false)
outdated = { echo "run 'make generate'"; exit 1; }

.PHONY: build images push dist generate lint unit integration cert-manager e2e test upgrade-test tenants-test leases-test nodes-test oldest-test bench bench-unit fuzz soak demo clean

build: ## bin/keyferry and bin/keyferry-agent
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/ $(programs:%=./cmd/%)

# Images are for Linux, whatever builds them.
define pack
	GOOS=linux GOARCH=$(ARCH) go build -ldflags '-s -w -X main.version=$(VERSION)' -o dist/$(ARCH)/ $(programs:%=./cmd/%)
	for program in $(programs); do go run ./hack/image -program dist/$(ARCH)/$$program -arch $(ARCH) $(1); done
endef

images: ## dist/keyferry.tar and dist/keyferry-agent.tar
	$(call pack,-tag $$program:$(TAG) -out dist/$$program.tar)

push: ## both images, to REGISTRY
	$(if $(REGISTRY),,$(error say where to push, as in: make push REGISTRY=registry.example.com/team))
	$(call pack,-tag $(REGISTRY)/$$program:$(TAG) -push)

# Each platform is a full compile. The Linux ones get images too, under the tag that the packaged chart asks for.
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
release := dist/release

dist: ## the chart, images and command line of one VERSION, with checksums, in dist/release
	@hack/tools helm
	rm -rf $(release)
	version='$(VERSION)'; [[ $$version =~ ^v?[0-9]+\.[0-9]+\.[0-9]+(-|$$) ]] || version=0.0.0-g$$version; \
		helm package $(chart) --version "$${version#v}" --app-version '$(VERSION)' --destination $(release)
	for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; built=dist/$$os-$$arch suffix=$(VERSION)-$$os-$$arch; \
		if [[ $$os == linux ]]; then wanted='$(programs)'; else wanted=keyferry; fi; \
		GOOS=$$os GOARCH=$$arch go build -ldflags '-s -w -X main.version=$(VERSION)' -o $$built/ $$(printf './cmd/%s ' $$wanted); \
		exe=$$(GOOS=$$os go env GOEXE); cp $$built/keyferry$$exe $(release)/keyferry-$$suffix$$exe; \
		[[ $$os != linux ]] || for program in $$wanted; do \
			go run ./hack/image -program $$built/$$program -arch $$arch -tag $$program:$(VERSION) -out $(release)/$$program-image-$$suffix.tar; \
		done; \
	done
	cp LICENSE $(release)
	cd $(release) && sha256sum -- * >SHA256SUMS

generate: ## deep-copy methods and CRDs from api/, and deploy/ from the chart
	@hack/tools generate helm
	controller-gen object paths=./api/...
	mkdir -p $(dir $(crds))
	$(call generate,crd) >$(crds)
	cp $(crds) deploy/base/crds.yaml
	for mode in $(modes); do $(manifests) >deploy/$$mode/keyferry.yaml; done

# A cache shared between checkouts would replay findings under another one's paths, which no exclusion matches.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/dist/lint-cache
lint:
	@hack/tools generate lint helm
	go vet -tags integration ./...
	golangci-lint run
	helm lint --strict --quiet $(chart)
	$(call generate,object) | diff -u $(deepcopy) - || $(outdated)
	$(call generate,crd) | diff -u $(crds) - || $(outdated)
	diff -u deploy/base/crds.yaml $(crds) || $(outdated)
	for mode in $(modes); do $(manifests) | diff -u deploy/$$mode/keyferry.yaml - || $(outdated); done

unit: ## the tests that need only Go
	go test -run '$(RUN)' ./...

integration: ## those, and the ones that need Vault or another program but no cluster
	@hack/tools helm helm3 prometheus cluster node stores postgres engines keystores
	$(go_test) -tags integration $$(go list -tags integration ./... | grep -v -e /test/e2e/ -e /test/bench -e /test/soak -e /test/upgrade -e /test/nodes -e /test/tenants -e /test/leases)

cert-manager: ## its controllers and CRDs, for the install suite
	go -C test/certmanager build -ldflags '-s -w' -o $(CURDIR)/dist/cert-manager/
	install -m 644 "$$(go -C test/certmanager list -m -f '{{.Dir}}' github.com/cert-manager/cert-manager)"/deploy/crds/cert-manager.io_*.yaml dist/cert-manager

# Tests mostly wait for pods, so many run at once. The two longest suites run beside the others, unless LAB gives all one cluster.
suites = $(if $(filter ...,$(SUITE)),./test/e2e/rollout ./test/e2e/install) ./test/e2e/$(SUITE)
e2e: images $(if $(filter ... install,$(SUITE)),cert-manager) ## the tests on real pods
	@hack/tools stores helm3 prometheus postgres
	$(go_test) $(in_cluster) -p $(if $(LAB),1,3) -parallel 8 -timeout 20m $(TESTFLAGS) $(suites)

test: integration e2e

# The last release, built once by its own Makefile.
released := 0.1.0
released_commit := 27d0e92
released_images := dist/$(released)/dist/keyferry-agent.tar

$(released_images):
	@git cat-file -e $(released_commit) || { echo "this needs the commit $(released_commit): use a git clone, and run 'git fetch --unshallow' if it is shallow"; exit 1; }
	mkdir -p dist/$(released)
	git archive $(released_commit) | tar -x -C dist/$(released)
	$(MAKE) -C dist/$(released) images TAG=$(released) VERSION=$(released)

upgrade-test: images $(released_images) ## an upgrade from the last release, under running workloads
	$(go_test) $(in_cluster) -timeout 15m $(TESTFLAGS) ./test/upgrade

tenants-test: images ## one tenant at its worst, beside another
	go test $(in_cluster) -run '$(RUN)' -v -timeout 30m $(TESTFLAGS) ./test/tenants

leases-test: images ## issued values through whole lifetimes and crashes, with a real PostgreSQL
	@hack/tools postgres
	go test $(in_cluster) -run '$(RUN)' -v -parallel 6 -timeout 30m $(TESTFLAGS) ./test/leases

nodes-test: images ## a drain and a lost node, on three nodes
	NODES=3 go test $(in_cluster) -run '$(RUN)' -v -timeout 30m $(TESTFLAGS) ./test/nodes

# The oldest Kubernetes that the README names.
oldest-test: ## the suites inject, sync and rollout on it
	$(MAKE) e2e KUBERNETES=1.30.3 SUITE='{rollout,inject,sync}'

# Large benchmarks leave much behind, so each gets a cluster of its own.
BENCH ?= Admission Agent FifteenPodsStart OnePodStarts PodStartParts Install Recovery Rotation Sync/^1000-from-100$$ Sync/^1000-from-1000$$ \
	Sync/^10000-from-100$$ Sync/^10000-from-10000$$ ThousandNamespaces BesideASlowStore \
	Delivery/^100-pods$$ Delivery/1000-pods Delivery/1-MB Issue/^100-pods Issue/^1000-pods Fleet/^2000-pods Fleet/^20000-pods

bench: images
	@hack/tools postgres
	go test -tags integration -c -o dist/bench.test ./test/bench
	cd test/bench && for name in $(BENCH); do \
		../cluster/cluster with ../../dist/bench.test -test.bench "^Benchmark$$name" -test.benchtime 1x -test.timeout 30m $(TESTFLAGS) | grep -v '^[a-z]*: \|^PASS'; done

bench-unit: ## the benchmarks that need only Go
	go test -run '^$$' -bench . ./webhook ./cli/check

# Coverage guides the fuzzer only through keyferry's own code, which spares a rebuild of every library.
# By default Go would stop for up to a minute to shrink each input that reaches new code.
FUZZTIME ?= 2m
fuzz: ## each fuzz target that RUN picks, for FUZZTIME
	grep -rHo --exclude-dir=dist --include='*_test.go' '^func Fuzz\w*' . | grep -e '$(RUN)' | while IFS=': ' read -r file _ target; do \
		echo "$$target"; go test -c -gcflags='./...=-d=libfuzzer' -o dist/fuzz.test "$${file%/*}"; \
		(cd "$${file%/*}" && '$(CURDIR)/dist/fuzz.test' -test.run '^$$' -test.fuzz "^$$target$$" -test.fuzztime $(FUZZTIME) \
			-test.fuzzminimizetime 200x -test.fuzzcachedir '$(CURDIR)/dist/fuzz' $(TESTFLAGS) </dev/null | tail -n 20 | grep -v 'fuzz: elapsed.*gathering'); done

soak: images ## random faults for DURATION, from SEED
	@hack/tools postgres
	go test $(in_cluster) -v -timeout 0 ./test/soak $(DURATION:%=-duration=%) $(SEED:%=-seed=%)

demo: images
	@test/cluster/cluster with hack/demo

clean:
	rm -rf bin dist
