NAME := pgcontext_rerank
VERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" extension/$(NAME).control)
PG_CONFIG ?= pg_config
PYTHON ?= python3
VENV ?= .venv
SCIFACT ?= scifact

SCRIPT := build/$(NAME)--$(VERSION).sql
RELEASES := $(shell ls sql/upgrades | sed 's/--.*//')
UPGRADES := $(RELEASES:%=build/$(NAME)--%--$(VERSION).sql)
EXTENSION = extension/$(NAME)
DATA_built = $(SCRIPT) $(UPGRADES)

# `make demo` and `make test` install PostgreSQL, so it may not be there yet.
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs 2>/dev/null))
ifdef PGXS
include $(PGXS)
else
all: $(DATA_built)
install:
	@echo "$(PG_CONFIG) or PGXS is missing: install postgresql-server-dev-NN, or set PG_CONFIG." >&2
	@exit 1
endif

$(SCRIPT): $(shell find engine extension sql -name '*.py' -o -name '*.sql')
	$(PYTHON) extension/build.py build
$(UPGRADES): $(SCRIPT)

.PHONY: demo test test-all test-17 test-18 test-image test-promise test-fuzz test-torch lint soak soak-http bench

demo:
	@tools/setup.sh $(VENV) $(if $(CONSOLE),server)
	@$(VENV)/bin/python -m demo $(if $(CONSOLE),--console)

# More processes than cores, because many tests mostly wait.
# The tests start hundreds of processes, which may be unable to write bytecode themselves.
test: SELECTION := -m 'not slow'
test test-all:
	@tools/setup.sh $(VENV) test
	@$(MAKE) --no-print-directory lint
	@$(VENV)/bin/python -m compileall -q engine python worker
	$(VENV)/bin/pytest -n 3 --dist worksteal $(SELECTION) $(PYTEST_ARGS)

# With pgvector, and with an older server for pg_upgrade to start from.
test-17:
	tools/in-debian.sh trixie 'make test-all PYTEST_ARGS="$(PYTEST_ARGS)"' \
	    postgresql-plpython3-17 postgresql-17-pgvector postgresql-plpython3-15/bookworm

test-18:
	tools/in-debian.sh forky 'make test-all PYTEST_ARGS="$(PYTEST_ARGS)"' \
	    postgresql-plpython3-18 postgresql-18-pgvector

test-image:
	@$(MAKE) --no-print-directory test-all PYTEST_ARGS=--image

test-promise:
	@tools/setup.sh $(VENV) test
	PROMISE_STEPS=100000 INDEX_STEPS=5000 $(VENV)/bin/pytest -n 2 --dist worksteal -rP \
	    tests/trust/test_promise.py tests/trust/test_index_steps.py

test-fuzz:
	@tools/setup.sh $(VENV) test
	FUZZ_EXAMPLES=1000 $(VENV)/bin/pytest -n 2 --dist worksteal tests/trust/test_fuzzing*.py
	$(VENV)/bin/python -m bench.hostile_text

soak:
	@tools/setup.sh $(VENV) test
	$(VENV)/bin/python -m bench.soak

soak-http:
	@tools/setup.sh $(VENV) test
	$(VENV)/bin/python -m bench.front_soak
	$(VENV)/bin/python -m bench.front_soak --no-extension

# These two need PyTorch, which is too large for the usual environment.
test-torch:
	@tools/setup.sh $(VENV)-torch test,torch
	$(VENV)-torch/bin/pytest tests/worker/test_torch.py

bench:
	@test -d "$(SCIFACT)" || { echo "Usage: make bench SCIFACT=path/to/scifact" >&2; exit 1; }
	@tools/setup.sh $(VENV)-torch bench
	$(VENV)-torch/bin/python -m bench.speed "$(SCIFACT)" --chart docs/speed.svg
	$(VENV)-torch/bin/python -m bench.quality "$(SCIFACT)"
	$(VENV)-torch/bin/python -m bench.search "$(SCIFACT)" --peer --chart docs/search.svg
	$(VENV)-torch/bin/python -m bench.embedding "$(SCIFACT)"
	$(VENV)-torch/bin/python -m bench.start_up
	$(VENV)-torch/bin/python -m bench.index "$(SCIFACT)"
	$(VENV)-torch/bin/python -m bench.scale "$(SCIFACT)" --chart docs/scale.svg
	$(VENV)-torch/bin/python -m bench.without_extension "$(SCIFACT)"
	$(VENV)-torch/bin/python -m bench.overhead

lint:
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
