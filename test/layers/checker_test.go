package layers

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheFaultSuitesCheckerSharesNoCodeWithTheProduct(t *testing.T) {
	dependencies := list(t, "Deps")["test/chaos/checker"]
	require.NotEmpty(t, dependencies)
	for _, path := range dependencies {
		assert.False(t, strings.HasPrefix(path, module), "the checker links %s", path)
	}
}
