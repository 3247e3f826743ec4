# The recipes are copied to bin/ and built there, so that docs/ stays free of their dependencies.

.PHONY: recipes recipes-build

recipes: $(SANDBOX) modules recipes-build ## Run the Spring Boot, Node and Python recipes on both brokers
	$(SANDBOX) run --nodes=1 --kubernetes=false -- $(GO_TEST) -tags recipes -v $(TESTFLAGS) ./test/recipes

recipes-build:
	@for tool in python3 npm mvn; do \
		command -v $$tool >/dev/null || { echo "$$tool is not on PATH: the recipes need Python 3.10, Node 20, JDK 17 and Maven." >&2; exit 1; }; \
	done
	mkdir -p bin && cp -Rp docs/recipes bin/
	cd bin/recipes/python && python3 -m venv venv && venv/bin/pip install --quiet --disable-pip-version-check -r requirements.txt
	cd bin/recipes/node && npm install --no-audit --no-fund --ignore-scripts
	cd bin/recipes/spring && mvn --batch-mode --quiet package -Dmaven.test.skip
