VERSION := $(shell sed -n 's/^appVersion: //p' charts/waybill/Chart.yaml)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
DIST ?= dist

# A registry's port has a colon too, so the tag is looked for after the last slash.
IMAGE_TAG = $(word 2,$(subst :, ,$(notdir $(IMAGE))))
IMAGE_REPOSITORY = $(IMAGE:%:$(IMAGE_TAG)=%)
PACKAGES = waybill-image-$(VERSION).tar waybill-$(VERSION).tgz install.yaml kubectl-waybill-$(VERSION)-*

.PHONY: dist
dist: build ## Write the image, chart, install.yaml and plugin archives to dist/ (IMAGE, PLATFORMS, DIST)
	$(if $(IMAGE_TAG),,$(error IMAGE needs a tag, as in $(IMAGE):$(VERSION)))
	$(if $(filter windows/%,$(PLATFORMS)),@command -v zip >/dev/null || { echo 'The plugin for Windows needs zip: install it.' >&2; exit 1; })
	mkdir -p '$(DIST)' && cd '$(DIST)' && rm -f $(PACKAGES) SHA256SUMS
	$(SANDBOX) image $(IMAGE) '$(DIST)/waybill-image-$(VERSION).tar'
	$(SANDBOX) tool helm package charts/waybill --destination '$(DIST)'
	printf 'apiVersion: v1\nkind: Namespace\nmetadata:\n  name: waybill-system\n' >'$(DIST)/install.yaml'
	$(SANDBOX) tool helm template waybill charts/waybill --namespace waybill-system \
		--set-string image.repository=$(IMAGE_REPOSITORY),image.tag=$(IMAGE_TAG) >>'$(DIST)/install.yaml'
	@set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; dir=bin/dist/$$os-$$arch; \
		archive='$(DIST)'/kubectl-waybill-$(VERSION)-$$os-$$arch; \
		echo "building the plugin for $$platform"; \
		GOOS=$$os GOARCH=$$arch go build $(STRIP) -o $$dir/ ./cmd/kubectl-waybill; \
		if [ $$os = windows ]; then zip -qjX "$$archive.zip" $$dir/kubectl-waybill.exe; \
		else tar -czf "$$archive.tar.gz" --owner=0 --group=0 --mode=755 -C $$dir kubectl-waybill; fi; \
	done
	cd '$(DIST)' && sha256sum $(PACKAGES) >SHA256SUMS
