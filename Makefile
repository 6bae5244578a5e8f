PYTHON ?= python3
BIN := .venv/bin
MACHINE := systemd systemd-sysv dbus dbus-user-session libpam-systemd polkitd udev \
	linux-image-cloud-amd64 python3-venv bubblewrap git make tmux procps

.PHONY: demo test test-collector test-gitea test-harnesses test-pythons test-systemd test-t3 test-toolchains test-web soak bench lint format docs picture pin clean

demo: .venv/ready
	$(BIN)/busctl demo

# More workers than processors, since many tests wait. Without bytecode, each would compile them all.
test: .venv/ready
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 4 --dist worksteal

test-collector: .venv/ready .tools/collector
	PATH="$(CURDIR)/.tools/collector/bin:$$PATH" $(BIN)/pytest -m collector

test-gitea: .venv/ready .tools/gitea .tools/github.json
	PATH="$(CURDIR)/.tools/gitea/bin:$$PATH" $(BIN)/pytest -m gitea -n 3 --dist worksteal $(ONLY)

test-harnesses: .venv/ready .tools/node/ready
	$(BIN)/python -m tests.support.ordinary -m pytest -pno:cacheprovider -m harnesses -n 3 $(ONLY)

test-t3: .venv/ready .tools/node/t3
	$(BIN)/python -m tests.support.ordinary -m pytest -pno:cacheprovider -m t3 $(ONLY)

test-toolchains: .tools/toolchains/ready
	$(BIN)/python -m tests.support.ordinary --toolchains -m pytest -pno:cacheprovider \
		-m toolchains -n 2 --dist worksteal tests/toolchains $(ONLY)

test-web: .venv/ready .tools/oidc/ready .tools/github.json
	$(BIN)/pytest -n 2 -m web $(ONLY)

test-pythons: .tools/lowest/ready .tools/conda/ready
	.tools/conda/bin/busctl demo
	.tools/lowest/bin/busctl demo
	.tools/lowest/bin/pytest -n 3 tests/tui/test_watch.py tests/client/test_mcp.py \
		tests/integrations/test_notifications.py tests/commands/test_classify.py

test-systemd: .venv/ready .tools/machine/ready
	$(BIN)/python -m tests.systemd.machine

soak: .venv/ready .tools/github.json
	SOAK=1 $(BIN)/pytest -n 3 --dist worksteal -rP tests/faults

bench: .venv/ready .tools/node/ready .tools/toolchains/ready
	$(BIN)/python -m tests.bench $(ONLY)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/ready
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: .venv/ready
	$(BIN)/python -m tests.manual.reference

picture: .venv/ready
	$(BIN)/python -m tests.manual.picture
	$(BIN)/python -m tests.manual.desk_pictures

# Records the versions that are installed now, for everyone's development and for CI.
pin:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf .venv .tools dist

.tools/collector:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge otel-tui=0.7

.tools/gitea:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge gitea

# GitHub's own description of its API, to which the stand-in is held.
.tools/github.json: | .tools/node
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm pack --silent --pack-destination .tools \
		@octokit/openapi@24.0.0
	tar -xzOf .tools/octokit-openapi-24.0.0.tgz package/generated/api.github.com.json > $@.part
	mv $@.part $@ && rm .tools/octokit-openapi-24.0.0.tgz

.tools/node:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge 'nodejs>=22.19,<25'

.tools/node/ready: tests/harnesses/pins.txt | .tools/node
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm install --global --prefix $(CURDIR)/.tools/node \
		--silent $$(cat $<)
	touch $@

.tools/node/t3: .tools/node/ready
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm install --global --prefix $(CURDIR)/.tools/node \
		--silent @t3code/t3-linux-x64@0.0.42
	ln -sf lib/node_modules/@t3code/t3-linux-x64/t3 $@ && touch $@

.tools/toolchains/ready: tests/toolchains/fetch.py .venv/ready .tools/node/ready
	$(BIN)/python -m tests.toolchains.fetch $(@D)
	touch $@

.tools/oidc/ready: | .tools/node
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm install --prefix $(CURDIR)/$(@D) --silent \
		oidc-provider@9.16.1
	touch $@

.tools/machine/ready:
	rm -rf $(@D) && mkdir -p $(@D)
	debootstrap --variant=minbase --include=$$(echo $(MACHINE) | tr ' ' ,) bookworm $(@D)
	touch $@

.tools/conda/ready: pyproject.toml constraints.txt
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python pip
	$(@D)/bin/pip install --quiet --constraint constraints.txt --editable .
	touch $@

# Each dependency at the lower bound that pyproject.toml gives it.
.tools/lowest/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	sed -nE 's/^    "([a-z0-9-]+)(\[[a-z]+\])?>=([0-9.]+).*/\1==\3/p' $< > $(@D)/lowest.txt
	$(@D)/bin/pip install --quiet --constraint $(@D)/lowest.txt --editable '.[dev]'
	touch $@

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
