package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox/stack"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
	"github.com/waybill-operator/waybill/test/testenv"
)

// The port's colon must not be taken for the start of the tag.
const repository, packagedTag = "registry.test:5000/waybill", "packaged"

// packages is a folder that `make dist` has filled.
type packages string

func makePackages(t *testing.T) packages {
	dir := t.TempDir()
	run(t, testenv.Root(t), "make", "dist", "DIST="+dir, "IMAGE="+repository+":"+packagedTag, "PLATFORMS=linux/"+runtime.GOARCH)
	run(t, dir, "sha256sum", "--check", "--strict", "SHA256SUMS")
	return packages(dir)
}

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func (p packages) file(t *testing.T, pattern string) string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(string(p), pattern))
	require.NoError(t, err)
	require.Len(t, files, 1, pattern)
	return files[0]
}

func (p packages) chart(t *testing.T) string { return p.file(t, "waybill-*.tgz") }

func (c *cluster) packagedPluginAudits(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, "tar", "-xzf", c.packages.file(t, "kubectl-waybill-*.tar.gz"))
	require.FileExists(t, filepath.Join(dir, "kubectl-waybill"))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	kubectl := testenv.Tool(t, tools.Kubernetes, "kubectl")
	testenv.Eventually(t, func(collect *assert.CollectT) {
		page, err := exec.CommandContext(t.Context(), kubectl, "waybill", "audit", "--namespace="+demo, "dpol/inventory").CombinedOutput()
		require.NoError(collect, err, "%s", page)
		assert.Regexp(collect, `(?s)^PASS .*Publish +Verified +relay orders .*Storage +Verified .*Retry +Verified .*DeadLetter +Verified .*Effect +Declared`, string(page))
	})
}

func (c *cluster) installWithoutHelm(t *testing.T) {
	// The last manager lost its rights before it could give up its lease, which would take 15 s to run out.
	c.kubectl(t, stack.ReleaseNamespace, "delete", "leases", "--all")
	c.kubectl(t, stack.ReleaseNamespace, "apply", "--filename="+c.packages.file(t, "install.yaml"))
	c.addLedger(t, "refunds", "invoice.refunded")
	assert.Equal(t, repository+":"+packagedTag,
		c.kubectl(t, stack.ReleaseNamespace, "get", "deployment/waybill-manager", "--output=jsonpath={..image}"))
}
