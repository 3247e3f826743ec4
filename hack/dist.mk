VERSION := $(shell sed -n 's/^appVersion: //p' charts/waybill/Chart.yaml)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

.PHONY: dist
dist: build ## Write the image, chart, install.yaml and plugin archives to dist/ (IMAGE, PLATFORMS)
	rm -rf dist && mkdir dist
	$(SANDBOX) image $(IMAGE) dist/waybill-image-$(VERSION).tar
	$(SANDBOX) tool helm package charts/waybill --destination dist
	printf 'apiVersion: v1\nkind: Namespace\nmetadata:\n  name: waybill-system\n' >dist/install.yaml
	image='$(IMAGE)' && $(SANDBOX) tool helm template waybill charts/waybill --namespace waybill-system \
		--set-string "image.repository=$${image%:*},image.tag=$${image##*:}" >>dist/install.yaml
	@set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; dir=bin/dist/$$os-$$arch; \
		echo "building the plugin for $$platform"; \
		GOOS=$$os GOARCH=$$arch go build $(STRIP) -o $$dir/ ./cmd/kubectl-waybill; \
		tar -czf dist/kubectl-waybill-$(VERSION)-$$os-$$arch.tar.gz --owner=0 --group=0 -C $$dir $$(ls $$dir); \
	done
	cd dist && sha256sum * >SHA256SUMS
